package plan

import (
	"cmp"
	"time"

	"verbstress/internal/node/pump"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const (
	defaultSize  = 64
	defaultIters = 100

	// budget is what each of a checked flow's areas may take by default. All of them fit a memlock limit of 8 MiB.
	budget = 2 << 20
	// mostOutstanding keeps the default depth of many QPs within any device's CQ.
	mostOutstanding = 16384

	uncheckedDepth = 128
	checkedDepth   = 64
	pingPongDepth  = 4
	longestRound   = 4096
	// mostDatagramsAtOnce is a burst that no healthy path or receiver drops.
	mostDatagramsAtOnce = 256
	// A byte can number a message only within a window this short.
	shortMessageRound = 64

	// slowestWire, in bytes a second, lengthens the stall limit for the data between two completions.
	slowestWire = 2 << 20
)

var opcodes = map[scenarios.Op]ibv.Opcode{
	"": ibv.OpSend, scenarios.OpSend: ibv.OpSend, scenarios.OpSendImm: ibv.OpSendImm, scenarios.OpWrite: ibv.OpWrite,
	scenarios.OpWriteImm: ibv.OpWriteImm, scenarios.OpRead: ibv.OpRead, scenarios.OpFetchAdd: ibv.OpFetchAdd,
	scenarios.OpCompareSwap: ibv.OpCompareSwap, scenarios.OpSendInvalidate: ibv.OpSendInvalidate,
}

// Length resolves a size that may count from the link's MTU or inline limit.
func (l *Link) Length(size scenarios.Size) int {
	switch size.From {
	case scenarios.LimitMTU:
		size.Bytes += scenarios.Bytes(min(l.Specs.A.Attr.PathMTU, l.Specs.B.Attr.PathMTU))
	case scenarios.LimitInline:
		size.Bytes += scenarios.Bytes(min(l.Specs.A.Inline, l.Specs.B.Inline))
	}
	return max(int(size.Bytes), 0)
}

func (l *Link) shapes(traffic *scenarios.Traffic) []pump.Shape {
	mix := traffic.Mix
	if len(mix) == 0 {
		mix = []scenarios.Shape{{Op: traffic.Op, Size: traffic.Size, SGEs: traffic.SGEs}}
	}
	var shapes []pump.Shape
	for _, s := range mix {
		shape := pump.Shape{
			Op: opcodes[s.Op], Size: l.Length(optional.Or(s.Size, scenarios.Size{Bytes: defaultSize})), SGEs: max(s.SGEs, 1),
			Weight: max(s.Weight, 1), Fence: s.Fence || traffic.Fence,
		}
		shape.Solicited = (s.Solicited || traffic.Solicited) && shape.TakesReceive()
		if s.Op.IsAtomic() {
			shape.Size, shape.SGEs = 8, 1
		}
		if shape.Op == ibv.OpWrite && traffic.Pattern == scenarios.PingPong {
			shape.Size = max(shape.Size, 1) // The last byte signals the write.
		}
		shapes = append(shapes, shape)
	}
	return shapes
}

// flows plans a traffic step for both sides, but for its rounds.
func (l *Link) flows(step *scenarios.Step) results.Pair[pump.Flow] {
	traffic := step.Traffic
	shared := pump.Flow{
		Shapes: l.shapes(traffic), PingPong: traffic.Pattern == scenarios.PingPong, Iters: traffic.Iters,
		Duration: time.Duration(traffic.Duration), Rate: float64(traffic.Rate) / float64(l.QPs), Burst: traffic.Burst,
		Warmup: time.Duration(traffic.Warmup), Verify: optional.Or(traffic.Verify, true), Multicast: traffic.Multicast,
	}
	if shared.Duration > 0 {
		shared.Iters = 0
	} else if shared.Iters == 0 && len(step.During) == 0 {
		shared.Iters = defaultIters
	}
	var flows results.Pair[pump.Flow]
	for _, side := range results.Sides() {
		flow, both := shared, traffic.Pattern == scenarios.Bidirectional
		starter := l.Sides.Get(side) == cmp.Or(traffic.From, l.Sides.A)
		flow.Starts, flow.Serves = starter || both, !starter || both
		posting := traffic.For(l.Sides.Get(side))
		if both && flow.Has(ibv.OpRead) && l.Route.Of(side).Provider().WaitingReadsBlock {
			posting.Depth = cmp.Or(posting.Depth, min(int(l.Specs.Of(side).Attr.MaxRdAtomic), l.slotsInBudget(flow.Largest())+1))
		}
		l.fitPosting(&flow, posting)
		if l.Route.Of(side).Provider().SignalsAll {
			flow.SignalEvery = 1
		}
		flow.Confirms = l.IWARP() && flow.Starts && !flow.PingPong && flow.Has(ibv.OpSend, ibv.OpSendInvalidate, ibv.OpWrite)
		*flows.Of(side) = flow
	}
	// A side may be waiting for the other's retries as well as its own.
	between := max(flows.A.SignalEvery, flows.B.SignalEvery) * shared.Largest() * l.QPs
	stall := max(StallAfter(l.Route.A.Provider(), l.Specs.A.Attr, l.Specs.B.Attr),
		StallAfter(l.Route.B.Provider(), l.Specs.B.Attr, l.Specs.A.Attr))
	stall = cmp.Or(time.Duration(traffic.Stall), stall+time.Duration(float64(between)/slowestWire*float64(time.Second)))
	flows.A.Stall, flows.B.Stall = stall, stall
	return flows
}

func (l *Link) checks(flow pump.Flow) bool { return flow.Verify || !l.Transport.Reliable() }

// slotsInBudget is how many messages of this size each QP can have room for.
func (l *Link) slotsInBudget(size int) int { return budget / l.QPs / max(size, defaultSize) }

func clamp(value, least, most int) int { return max(min(value, most), least) }

func (l *Link) fitPosting(flow *pump.Flow, set scenarios.Posting) {
	depth := uncheckedDepth
	switch {
	case flow.PingPong:
		depth = clamp(l.slotsInBudget(flow.Largest()), 2, pingPongDepth)
	case l.checks(*flow):
		depth = clamp(l.slotsInBudget(flow.Largest()), 1, checkedDepth)
	}
	if flow.Iters > 0 {
		depth = int(min(int64(depth), max(flow.Iters, 2)))
	}
	depth = max(min(depth, max(mostOutstanding/l.QPs, 2)), set.PostList, set.SignalEvery)
	flow.Depth, flow.Wait = cmp.Or(set.Depth, depth), pump.Wait(set.Wait)
	if !flow.Sends() || flow.PingPong && !flow.Answered() {
		flow.Depth = 1
	}
	flow.PostList, flow.SignalEvery = clamp(set.PostList, 1, flow.Depth), clamp(set.SignalEvery, 1, flow.Depth)
	if flow.PingPong {
		flow.PostList = 1
	}
	// A full queue of long messages would take a slow link minutes to drain.
	first := max(l.slotsInBudget(flow.Largest()), flow.PostList)
	if set.Depth == 0 && !flow.PingPong && first < flow.Depth {
		flow.FirstDepth = first
	}
	// Neither a paced sender nor one that only answers knows that another request is coming to carry the signal.
	if flow.Rate > 0 || !flow.Starts {
		flow.SignalEvery = 1
	}
}

// receives sizes one side's receives for all of the link's flows.
func (l *Link) receives(side scenarios.Side) pump.Receives {
	r := pump.Receives{Size: 1, SGEs: 1, Depth: 2, Checked: !l.Transport.Reliable()}
	for _, flows := range l.Flows {
		flow, peer := *flows.Of(side), *flows.Of(side.Other())
		if !flow.Receives() || !flow.UsesReceives() {
			continue
		}
		r.Size = max(r.Size, flow.Largest(pump.Sends...))
		r.SGEs = max(r.SGEs, flow.MostSGEs(pump.Sends...))
		r.Checked = r.Checked || flow.Verify
		depth := 4 * peer.Depth
		switch {
		case !l.Transport.Reliable() && flow.PingPong:
			depth = 32 // Room for the pings that a sender gives up on while this side is not running.
		case !l.Transport.Reliable():
			depth = mostDatagramsAtOnce / l.QPs
		case flow.PingPong:
			depth = pingPongDepth
		case l.IWARP():
			depth = longestRound
		}
		if flow.Iters > 0 {
			depth = int(min(int64(depth), flow.Iters+1))
		}
		r.Depth = max(r.Depth, depth)
	}
	if r.Checked {
		r.Depth = min(r.Depth, l.slotsInBudget(r.Size))
	}
	device := l.Route.Of(side).Device
	r.Depth = max(min(r.Depth, mostOutstanding/l.QPs, device.MaxQPWR), 2)
	if l.Specs.Of(side).SRQ {
		r.Depth, r.SGEs = max(min(r.Depth, device.MaxSRQWR/l.QPs), 1), min(r.SGEs, max(device.MaxSRQSGE, 1))
	}
	r.Depth = optional.Or(l.Connect.For(side).RecvDepth, r.Depth)
	return r
}

// round is how many requests a stream may send before the peer must look: one-sided writes would overwrite
// each other unchecked, messages would outrun the receives on UC, UD and iWARP, which have no RNR, and a window
// would be invalidated before it is bound again.
func (l *Link) round(flows results.Pair[pump.Flow]) int64 {
	flow, unreliable := flows.A, !l.Transport.Reliable()
	outruns := (unreliable || l.IWARP()) && flow.UsesReceives()
	invalidates := flow.Has(ibv.OpSendInvalidate)
	if flow.PingPong || !unreliable && !outruns && !invalidates && (!flow.Verify || !flow.Writes()) {
		return 0
	}
	slots := l.slotsInBudget(flow.Largest(ibv.OpWrite, ibv.OpWriteImm))
	round := clamp(slots, max(flows.A.Depth, flows.B.Depth), longestRound)
	if invalidates {
		round = min(round, l.windowsInBudget())
	}
	if unreliable {
		packets := max(flow.Largest()/l.Specs.A.Attr.PathMTU, 1)
		round = clamp(mostDatagramsAtOnce/l.QPs/packets, 1, round)
		if flow.Largest() < 2 {
			round = min(round, shortMessageRound)
		}
	}
	for _, side := range results.Sides() {
		if outruns && flows.Of(side).Serves {
			round = min(round, l.Specs.Of(side).Plan.Receives.Depth)
		}
	}
	if flow.Iters > 0 {
		return min(int64(round), flow.Iters)
	}
	return int64(round)
}
