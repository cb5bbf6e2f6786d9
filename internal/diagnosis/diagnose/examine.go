package diagnose

import (
	"context"
	"slices"
	"time"

	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
)

const (
	smallSize = 64
	// A load of this many datagrams shows a loss of 1% in all but one try in 30,000.
	loadCount  = 1024
	smallCount = 64
	pacedRate  = 200
	// pacedCount is enough to expect ten losses at the least rate that may be put down to load.
	pacedCount      = 340
	leastLoadedLoss = 0.03
	// packetsPerMessage gives a large message first, middle and last packets.
	packetsPerMessage = 3

	// A patient QP gives up after 1.9 s, and a hasty one after 0.2 s, or 0.8 s on ConnectX.
	patientTimeout, patientRetries = 16, 6
	hastyTimeout, hastyRetries     = 14, 2
	// These are how long a datagram may be late.
	patientWait, hastyWait = time.Second, 200 * time.Millisecond
	// longestStall ends a probe whose timers would never give up.
	longestStall = 4 * time.Second
	mostHops     = 255
)

// mtu is the application's, as far as the ports allow: some drivers spin on a packet that they cannot send.
func (r *prober) mtu(on target) int {
	return min(int(optional.Or(r.Settings.MTU, scenarios.Bytes(on.activeMTU()))), on.activeMTU())
}

func (r *prober) newProbe(on target, test Test, from scenarios.Side, size int) probe {
	return probe{
		test: test,
		connect: scenarios.Connect{Attributes: scenarios.Attributes{
			MTU: new(scenarios.Bytes(r.mtu(on))), Timeout: new(patientTimeout), RetryCount: new(patientRetries),
		}, A: new(r.addressing.A), B: new(r.addressing.B)},
		traffic: scenarios.Traffic{
			From: from, Size: &scenarios.Size{Bytes: scenarios.Bytes(size)}, Iters: 4,
			Stall: scenarios.Duration(longestStall),
		},
	}
}

func (r *prober) datagrams(on target, test Test, from scenarios.Side, size int, count int64) probe {
	p := r.newProbe(on, test, from, size)
	p.connect.Transport = scenarios.UD
	p.traffic.Iters, p.traffic.MaxLoss, p.traffic.Stall = count, 1, scenarios.Duration(patientWait)
	return p
}

func (r *prober) pingPong(on target, test Test, size int) probe {
	p := r.newProbe(on, test, sideA, size)
	p.traffic.Pattern = scenarios.PingPong
	return p
}

func (r *prober) writes(on target, test Test, from scenarios.Side, size int) probe {
	p := r.newProbe(on, test, from, size)
	p.traffic.Op = scenarios.OpWrite
	return p
}

// examine changes one thing at a time, and goes on only while the path carries what has been tried so far.
func (r *prober) examine(ctx context.Context, on target) {
	stages := []func(context.Context, target){r.trySmall, r.tryLoad, r.tryLarge, r.tryOwnSettings}
	for _, stage := range stages {
		stage(ctx, on)
		if on.blocked() {
			r.tryWithout(ctx, on)
			break
		}
		if on.Edge != nil || on.losesLargeSegments() ||
			on.measure(LoadUD, sideA).failed() || on.measure(LoadUD, sideB).failed() {
			break
		}
	}
	if slices.ContainsFunc(on.Measures, func(m Measure) bool { return m.Test == Without && m.passed() }) {
		return
	}
	if r.tryOtherClass(ctx, on); on.Spared == nil && on.blocked() {
		r.tryOtherLengths(ctx, on)
	}
}

func (r *prober) trySmall(ctx context.Context, on target) {
	for _, from := range results.Sides() {
		m := r.try(ctx, on, r.datagrams(on, SmallUD, from, smallSize, smallCount))
		if m.failed() {
			r.lookAtNeighbours(ctx, on) // ARP may mend a wrong entry within seconds, and then nothing would show it.
		}
		if m.refused() {
			return // No link can be made, whichever way it is used.
		}
	}
	p := r.pingPong(on, SmallRC, smallSize)
	if on.troubled() {
		p.connect.RetryCount = new(hastyRetries) // It only has to agree.
	}
	r.try(ctx, on, p)
}

func (r *prober) tryLoad(ctx context.Context, on target) {
	for _, from := range results.Sides() {
		switch m := r.try(ctx, on, r.datagrams(on, LoadUD, from, r.mtu(on), loadCount)); {
		case m.cut() && on.Edge == nil && !m.refused():
			r.bisect(ctx, on, m, func(size int) probe { return r.datagrams(on, Bisect, from, size, 16) })
		case m.lossy() && m.lossRate() >= leastLoadedLoss:
			paced := r.datagrams(on, PacedUD, from, m.Size, pacedCount)
			paced.traffic.Rate = pacedRate
			if once := r.attempt(ctx, on, paced, Measure{}); once.Tries > 0 {
				on.Measures = append(on.Measures, once)
			}
		}
	}
}

// tryLarge finds what datagrams cannot, since the first packet of a write has longer headers.
func (r *prober) tryLarge(ctx context.Context, on target) {
	for _, from := range results.Sides() {
		if m := r.try(ctx, on, r.writes(on, LargeRC, from, packetsPerMessage*r.mtu(on))); m.unanswered() {
			if !overTCP(on.Endpoints.A) { // TCP cuts its own segments, so no message size marks the edge.
				m.Size = r.mtu(on)
				r.bisect(ctx, on, m, func(size int) probe { return r.writes(on, Bisect, from, size) })
			}
			return
		}
	}
}

// bisect finds the largest message that passes, between the small size and one that failed.
func (r *prober) bisect(ctx context.Context, on target, failed Measure, ofSize func(int) probe) {
	if largest, ok := r.findEdge(ctx, on, smallSize, failed.Size, ofSize); ok {
		on.Edge = &Edge{Test: failed.Test, From: failed.From, Largest: largest}
	}
}

// findEdge searches in haste from a size that passed towards one that failed, for the last that passes. It then checks
// patiently that the next one fails.
func (r *prober) findEdge(ctx context.Context, on target, passed, failed int, ofSize func(int) probe) (int, bool) {
	roundTrip := on.measure(SmallRC, sideA).RoundTrip
	arrives := func(p probe) bool {
		m := r.attempt(ctx, on, p, Measure{})
		return m.Failure == nil && m.Lost < m.Sent
	}
	for _, hasty := range []bool{roundTrip < hastyWait/8, false} {
		passes, fails := passed, failed
		for max(fails-passes, passes-fails) > 1 && !r.stopped() {
			size := (passes + fails) / 2
			p := ofSize(size)
			if hasty && p.connect.Transport == scenarios.UD {
				p.traffic.Stall = scenarios.Duration(hastyWait)
			} else if hasty {
				p.connect.Timeout, p.connect.RetryCount = new(hastyTimeout), new(hastyRetries)
			}
			if arrives(p) {
				passes = size
			} else {
				fails = size
			}
		}
		if !arrives(ofSize(fails)) && !r.stopped() {
			return passes, true
		}
	}
	return 0, false
}

func (r *prober) tryOwnSettings(ctx context.Context, on target) {
	ends, set := on.Endpoints, r.Settings
	if set.MTU == nil && ends.A.ActiveMTU != ends.B.ActiveMTU {
		from := sideA
		if ends.A.ActiveMTU > ends.B.ActiveMTU {
			from = sideB // The smaller packets fit both ports, so only the peer's QP can object.
		}
		p := r.writes(on, OwnMTUs, from, packetsPerMessage*max(ends.A.ActiveMTU, ends.B.ActiveMTU))
		p.connect.A.MTU = new(scenarios.Bytes(ends.A.ActiveMTU))
		p.connect.B.MTU = new(scenarios.Bytes(ends.B.ActiveMTU))
		r.try(ctx, on, p)
	}
	p := r.newProbe(on, OwnTimers, sideA, packetsPerMessage*r.mtu(on))
	p.connect.Timeout, p.connect.RetryCount = set.Timeout, set.RetryCount
	p.connect.RNRRetry, p.connect.MinRNRTimer = set.RNRRetry, set.MinRNRTimer
	p.traffic.Op, p.traffic.Iters = scenarios.OpRead, 16
	r.try(ctx, on, p)
}

// tryWithout looks for the one setting that the path will not carry.
func (r *prober) tryWithout(ctx context.Context, on target) {
	for _, setting := range []struct {
		name    string
		field   func(*scenarios.Attributes) **int
		instead *int
	}{
		{"hop_limit", func(a *scenarios.Attributes) **int { return &a.HopLimit }, new(mostHops)},
		{"pkey", func(a *scenarios.Attributes) **int { return &a.PKey }, nil},
		{"sl", func(a *scenarios.Attributes) **int { return &a.SL }, nil},
	} {
		p := r.pingPong(on, Without, smallSize)
		a, b := setting.field(p.connect.A), setting.field(p.connect.B)
		if *a == nil && *b == nil || !on.measure(SmallRC, sideA).failed() {
			continue
		}
		*a, *b = setting.instead, setting.instead
		p.setting, p.connect.RetryCount = setting.name, new(hastyRetries)
		if r.try(ctx, on, p).passed() {
			return
		}
	}
}
