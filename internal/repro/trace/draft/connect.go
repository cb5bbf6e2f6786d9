package draft

import (
	"reflect"
	"strings"

	"verbstress/internal/optional"
	"verbstress/internal/repro/trace/job"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const (
	deepestQueue     = 32768
	defaultPartition = 0x7fff
	longestInline    = 4096
)

var transports = map[ibv.QPType]scenarios.Transport{ibv.RC: scenarios.RC, ibv.UC: scenarios.UC, ibv.UD: scenarios.UD}

func (d *draft) connect() scenarios.Connect {
	own := d.own
	c := scenarios.Connect{Transport: transports[own.Transport], Attributes: attributesOf(own)}
	if c.Transport == "" {
		c.Transport = scenarios.RC
		d.guess("The program's QP has type %d, which scenarios lack, so RC stands in for it.", own.Transport)
	}
	if c.Transport == scenarios.RC && (own.To.IsValid() || d.failedInCM()) {
		c.Via = scenarios.ViaCM
	}
	if qps := d.parallelQPs(); qps > 1 {
		c.QPs = qps
		d.guess("All %d QPs to this peer are taken to have the settings and traffic of QP %#x.", qps, own.QPN)
	}
	if d.peer == nil || d.peer.Ready.IsZero() {
		d.guess("The peer's settings are not known, and are taken to be the same.")
		return c
	}
	c.A, c.B = new(c.Attributes), new(attributesOf(d.peer))
	c.Attributes = takeShared(c.A, c.B)
	for _, side := range []**scenarios.Attributes{&c.A, &c.B} {
		if **side == (scenarios.Attributes{}) {
			*side = nil
		}
	}
	return c
}

func (d *draft) failedInCM() bool {
	f := d.process.Failure
	return f != nil && strings.HasPrefix(f.Call, "rdma_")
}

// parallelQPs counts the QPs that carried traffic to the same peer at the same time.
func (d *draft) parallelQPs() (count int) {
	own := d.own
	for _, qp := range d.process.Trace().QPs {
		together := (qp.Destroyed.IsZero() || qp.Destroyed.After(own.Created)) &&
			(own.Destroyed.IsZero() || own.Destroyed.After(qp.Created))
		if together && qp.Transport == own.Transport && qp.PeerAddress() == own.PeerAddress() &&
			qp.Sends.Posted+qp.Received > 0 {
			count++
		}
	}
	return count
}

func attributesOf(e *job.End) (set scenarios.Attributes) {
	attr, address := e.Attr, e.Attr.Address
	if e.SRQ && e.Transport != ibv.UC {
		set.SRQ = new(true)
	} else if e.Receives.Deepest > 0 {
		set.RecvDepth = new(int(min(e.Receives.Deepest, deepestQueue)))
	}
	if e.UsedWR {
		set.API = new(scenarios.PostWR)
	}
	if e.LongestInline > 0 {
		set.Inline = new(scenarios.Inline(min(e.LongestInline, longestInline)))
	}
	if e.Ready.IsZero() || e.Endpoint.GIDType == ibv.GIDIWARP {
		return set
	}
	set.SL, set.TrafficClass = optional.UnlessZero(address.SL), optional.UnlessZero(address.TrafficClass)
	if address.Global {
		set.HopLimit = new(int(address.HopLimit))
	}
	if !e.To.IsValid() { // librdmacm makes a flow label from each connection's ports.
		set.FlowLabel = optional.UnlessZero(address.FlowLabel)
	}
	if e.PKey&defaultPartition != defaultPartition {
		set.PKey = optional.UnlessZero(e.PKey)
	}
	if e.Transport != ibv.UD && attr.PathMTU > 0 {
		set.MTU = new(scenarios.Bytes(attr.PathMTU))
	}
	if e.Transport != ibv.RC {
		return set
	}
	set.MinRNRTimer, set.MaxDestRdAtomic = new(int(attr.MinRNRTimer)), new(int(attr.MaxDestRdAtomic))
	if e.State != ibv.QPReadyToReceive {
		set.Timeout, set.RetryCount = new(int(attr.Timeout)), new(int(attr.RetryCount))
		set.RNRRetry, set.MaxRdAtomic = new(int(attr.RNRRetry)), new(int(attr.MaxRdAtomic))
	}
	return set
}

// takeShared moves the settings that two ends agree on out of both.
func takeShared(a, b *scenarios.Attributes) (shared scenarios.Attributes) {
	x, y, both := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem(), reflect.ValueOf(&shared).Elem()
	for i := range both.NumField() {
		if reflect.DeepEqual(x.Field(i).Interface(), y.Field(i).Interface()) {
			both.Field(i).Set(x.Field(i))
			x.Field(i).SetZero()
			y.Field(i).SetZero()
		}
	}
	return shared
}
