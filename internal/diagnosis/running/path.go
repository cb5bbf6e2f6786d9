package running

import (
	"fmt"
	"net/netip"
	"slices"

	"verbstress/internal/diagnosis/findings"
	"verbstress/internal/engine/plan"
	"verbstress/internal/node/host"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// Path is how one QP reaches the peer, as far as that is known.
type Path struct {
	// About names the QP, and what is known of its settings.
	About    string
	Wants    results.Pair[plan.Want]
	Settings scenarios.Attributes
}

// PathToPeer is that of the QP in most trouble, among those that may lead to the peer that Judge was given.
func (p *Process) PathToPeer() (Path, error) {
	var elsewhere []string
	var unplaced *QP
	for _, q := range p.QPs {
		switch address := q.Peer(); {
		case q.far.on == p.peer && (unplaced == nil || unplaced.urgency() <= q.urgency()):
			return q.path(), nil
		case address == "" && q.far.on == nil && unplaced == nil && q.Port != 0:
			unplaced = q
		case address != "" && !slices.Contains(elsewhere, address):
			elsewhere = append(elsewhere, address)
		}
	}
	if unplaced != nil {
		return unplaced.path(), nil
	}
	why := "none of them is connected"
	if len(elsewhere) > 0 {
		why = "they lead to " + findings.SomeOf(elsewhere)
	}
	return Path{}, fmt.Errorf("nothing was probed, because no QP of %s leads to a port of %s: %s",
		findings.Printable(p.String()), findings.Printable(p.peer.Node), why)
}

func (q *QP) path() Path {
	path := Path{About: fmt.Sprintf("the ports of QP %#x, whose settings are not known", q.Number)}
	own, port := &path.Wants.A, q.on.port(&q.QP)
	own.Devices, own.Port = []string{q.Device}, port.Number
	gidType := host.GIDRoCEv2
	if attr := q.Settings; attr != nil {
		path.Settings = settingsOf(*attr, q.Type, port)
		path.About = fmt.Sprintf("the ports and settings of QP %#x: %s", q.Number, describeSettings(*attr, q.Type))
		if attr.Address.Global {
			own.GIDIndex = &attr.Address.SourceGID
			gidType = first(port.GIDs, func(gid host.GID) bool { return gid.Index == *own.GIDIndex }).Type
		}
	} else if !q.iWARP() {
		own.GIDIndex = gidIndex(port, q.Source.Addr(), gidType)
	}
	if q.far.on != nil {
		address, _ := q.peerAddress()
		path.Wants.B = plan.Want{Devices: []string{q.far.device}, Port: q.far.port.Number}
		if own.GIDIndex != nil {
			path.Wants.B.GIDIndex = gidIndex(q.far.port, address, gidType)
		}
	}
	return path
}

func gidIndex(port host.Port, address netip.Addr, gidType string) *int {
	for _, gid := range port.GIDs {
		if gid.Address.Unmap() == address && gid.Type == gidType {
			return &gid.Index
		}
	}
	return nil
}

// settingsOf leaves out a 0 that is the default anyway, or that stands for what the driver does not report.
func settingsOf(attr ibv.QPAttr, transport ibv.QPType, port host.Port) (set scenarios.Attributes) {
	set.SL, set.TrafficClass = optional.UnlessZero(attr.Address.SL), optional.UnlessZero(attr.Address.TrafficClass)
	set.HopLimit, set.FlowLabel = optional.UnlessZero(attr.Address.HopLimit), optional.UnlessZero(attr.Address.FlowLabel)
	if attr.PathMTU >= 256 && attr.PathMTU <= 4096 {
		set.MTU = new(scenarios.Bytes(attr.PathMTU))
	}
	if port.LinkLayer == host.LinkInfiniBand {
		inUse := first(port.PKeys, func(key host.PKey) bool { return key.Index == attr.PKeyIndex })
		set.PKey = optional.UnlessZero(inUse.Value)
	}
	if transport == ibv.RC && attr.Timeout != 0 {
		set.Timeout, set.RetryCount = new(int(attr.Timeout)), new(int(attr.RetryCount))
	}
	return set
}

func describeSettings(attr ibv.QPAttr, transport ibv.QPType) string {
	words := fmt.Sprintf("mtu %d, sl %d, P_Key index %d", attr.PathMTU, attr.Address.SL, attr.PKeyIndex)
	if to := attr.Address; to.Global {
		words += fmt.Sprintf(", GID %d, traffic_class %d, hop_limit %d", to.SourceGID, to.TrafficClass, to.HopLimit)
	}
	if transport == ibv.RC {
		words += fmt.Sprintf(", timeout %d, retry_cnt %d", attr.Timeout, attr.RetryCount)
	}
	return words
}
