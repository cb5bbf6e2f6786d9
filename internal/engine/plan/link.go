package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"verbstress/internal/node/protocol"
	"verbstress/internal/node/pump"
	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// mostLinkBytes bounds the memory of one end of a link.
const mostLinkBytes = 64 << 30

var transports = map[scenarios.Transport]ibv.QPType{
	"": ibv.RC, scenarios.RC: ibv.RC, scenarios.UC: ibv.UC, scenarios.UD: ibv.UD,
}

// Link is a connect step worked out for one route, with every traffic step that may use it. Within it,
// side a stands for the link's first end and side b for its second.
type Link struct {
	// Sides gives the case's own name for each end.
	Sides results.Pair[scenarios.Side]
	// Connect has been through TwoSided.
	Connect   scenarios.Connect
	Route     Route
	Transport ibv.QPType
	QPs       int
	// Specs lack the link's name and the seeds.
	Specs results.Pair[protocol.LinkSpec]
	Flows map[*scenarios.Step]results.Pair[pump.Flow]
}

// TwoSided rewrites a connect step so that its first end is side a and its second side b.
func TwoSided(connect scenarios.Connect) scenarios.Connect {
	ends := connect.Ends()
	connect.A, connect.B = connect.Overrides(ends[0]), connect.Overrides(ends[1])
	connect.Between, connect.Others = [2]scenarios.Side{}, nil
	return connect
}

// IWARP says whether the link runs over TCP.
func (l *Link) IWARP() bool { return l.Route.A.Device.IWARP }

// Transport is the kind of QP that a connect step makes.
func Transport(connect scenarios.Connect) ibv.QPType { return transports[connect.Transport] }

// Carries says why a route's devices cannot have the transport, if they are known not to.
func Carries(route Route, transport scenarios.Transport) error {
	for _, at := range []Choice{route.A, route.B} {
		if kind := transports[transport]; at.Provider().Lacks(kind) || at.Device.IWARP && !kind.Reliable() {
			return provider.Unsupportedf("%s has no %s QPs", at.Device.Name,
				strings.ToUpper(string(cmp.Or(transport, scenarios.RC))))
		}
	}
	return nil
}

// Performs says whether both of a route's devices have the operation.
func Performs(route Route, op scenarios.Op) bool {
	return route.A.performs(opcodes[op]) == nil && route.B.performs(opcodes[op]) == nil
}

func (c Choice) performs(op ibv.Opcode) error {
	switch {
	case (op == ibv.OpFetchAdd || op == ibv.OpCompareSwap) && !c.Device.Atomics:
		return provider.Unsupportedf("%s has no atomics", c.Device.Name)
	case (op == ibv.OpSendImm || op == ibv.OpWriteImm) && c.Device.IWARP:
		return provider.Unsupportedf("%s speaks iWARP, which has no immediate data", c.Device.Name)
	}
	return nil
}

// Plainest is the transport to try a route with: RC, unless a device has none.
func Plainest(route Route) scenarios.Transport {
	if Carries(route, scenarios.RC) != nil {
		return scenarios.UD
	}
	return scenarios.RC
}

// OneByte is a ping-pong that every link has room for, to see whether it works.
var OneByte = &scenarios.Step{Traffic: &scenarios.Traffic{
	Pattern: scenarios.PingPong, Size: &scenarios.Size{Bytes: 1}, Iters: 1, Verify: new(false),
}}

// Uses finds the traffic and calls steps that may run on each connect step's link.
func Uses(steps []scenarios.Step) map[*scenarios.Connect][]*scenarios.Step {
	uses := map[*scenarios.Connect][]*scenarios.Step{}
	current := map[string]*scenarios.Connect{}
	type use struct {
		connect *scenarios.Connect
		step    *scenarios.Step
	}
	known := map[use]bool{}
	visit := func(step *scenarios.Step) {
		if step.Connect != nil {
			current[step.Connect.Link] = step.Connect
		}
		var names []string
		if step.Traffic != nil {
			names = step.Traffic.AllLinks()
		} else if step.Calls != nil {
			names = slices.Collect(maps.Keys(current))
		}
		for _, name := range names {
			if connect := current[name]; !known[use{connect, step}] {
				uses[connect], known[use{connect, step}] = append(uses[connect], step), true
			}
		}
	}
	var walk func([]scenarios.Step)
	walk = func(steps []scenarios.Step) {
		for i := range steps {
			step := &steps[i]
			visit(step)
			walk(step.During)
			if repeat := step.Repeat; repeat != nil {
				walk(repeat.Steps)
				if repeat.Times > 1 || repeat.Duration > 0 {
					scenarios.Walk(repeat.Steps, visit) // A later pass meets the links that this one leaves.
				}
			}
		}
	}
	walk(steps)
	return uses
}

// NewLink plans a link on a route from its first end to its second. mostInline is what both devices take, and
// matters only if the step asks for that.
func NewLink(connect scenarios.Connect, uses []*scenarios.Step, route Route, mostInline int) (*Link, error) {
	if connect.Via == scenarios.ViaCM && (route.A.Device.Modelled || route.B.Device.Modelled) {
		return nil, provider.Unsupported("via: cm needs librdmacm, whose kernel half is not modelled")
	}
	if err := Carries(route, connect.Transport); err != nil {
		return nil, err
	}
	if route.A.Device.IWARP {
		connect.Via = scenarios.ViaCM
	}
	l := &Link{
		Sides: results.Pair[scenarios.Side]{A: connect.Ends()[0], B: connect.Ends()[1]}, Connect: TwoSided(connect),
		Route: route, Transport: transports[connect.Transport], QPs: max(connect.QPs, 1),
		Flows: map[*scenarios.Step]results.Pair[pump.Flow]{},
	}
	for _, side := range results.Sides() {
		if err := l.describeEnd(side, mostInline); err != nil {
			return nil, err
		}
	}
	if l.IWARP() && l.Specs.A.Attr.PathMTU != l.Specs.B.Attr.PathMTU {
		return nil, provider.Unsupported("an iWARP QP has no path MTU of its own, so two cannot differ")
	}
	single := slices.DeleteFunc(slices.Clone(uses), func(step *scenarios.Step) bool { return step.Calls == nil })
	uses = slices.DeleteFunc(slices.Clone(uses), func(step *scenarios.Step) bool { return step.Calls != nil })
	uses = append(uses, OneByte)
	for _, step := range uses {
		l.Flows[step] = l.flows(step)
	}
	for _, side := range results.Sides() {
		l.Specs.Of(side).Plan.Receives = l.receives(side)
	}
	for _, step := range uses {
		flows := l.Flows[step]
		flows.A.Round = l.round(flows)
		flows.B.Round = flows.A.Round
		l.Flows[step] = flows
		for _, side := range results.Sides() {
			makeRoom(l.Specs.Of(side), flows.Get(side))
			if step != OneByte {
				l.provide(side, flows.Get(side))
			}
		}
	}
	for _, side := range results.Sides() {
		spec := l.Specs.Of(side)
		spec.Sends += roomForBinds(spec)
		l.makeRoomForCalls(side, single)
		safe := len(single) == 0 && !slices.ContainsFunc(spec.Plan.Flows, l.needsOrder)
		spec.RelaxedOrdering = optional.Or(l.Connect.For(side).RelaxedOrdering, safe)
		if err := l.fit(side); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *Link) describeEnd(side scenarios.Side, mostInline int) error {
	attr, err := attributes(l.Connect, l.Route, side)
	set, threads := l.Connect.For(side), max(l.Connect.Threads, 1)
	spec := protocol.LinkSpec{
		Device: l.Route.Of(side).Device.Name, Attr: attr, Plan: pump.Plan{Transport: l.Transport, NoRNR: l.IWARP()},
		SRQ: optional.Or(set.SRQ, false), HugePages: optional.Or(set.HugePages, false),
		Extended: optional.Or(set.API, "") == scenarios.PostWR, IWARP: l.IWARP(),
		Inline: int(optional.Or(set.Inline, 0)), MRs: optional.Or(set.MRs, 1), PinFromEnd: side == scenarios.SideB,
	}
	if spec.Inline == int(scenarios.InlineMax) {
		spec.Inline = mostInline
	}
	if optional.Or(set.Memory, "") == scenarios.CUDAMemory {
		// The CPU would copy an inline message.
		spec.Memory, spec.Inline = protocol.MemorySpec{CUDA: true, GPU: optional.Or(set.GPU, protocol.NearestGPU)}, 0
	}
	spec.Memory.OnDemand = optional.Or(set.Memory, "") == scenarios.OnDemandMemory
	for lane := range threads {
		spec.Lanes = append(spec.Lanes, (l.QPs+threads-1-lane)/threads)
	}
	*l.Specs.Of(side) = spec
	return err
}

// needsOrder says whether the CPU reads what the flow writes with no completion to say that all of it has landed.
func (l *Link) needsOrder(flow pump.Flow) bool {
	return flow.WatchesMemory() || flow.Writes() && l.checks(flow)
}

func makeRoom(spec *protocol.LinkSpec, flow pump.Flow) {
	spec.Plan.Flows = append(spec.Plan.Flows, flow)
	spec.Sends = max(spec.Sends, flow.Depth)
	spec.SendSGEs = max(spec.SendSGEs, 1)
	if flow.Sends() {
		spec.SendSGEs = max(spec.SendSGEs, flow.MostSGEs())
	}
}

// fit sizes the CQ, and refuses what the device has no room for.
func (l *Link) fit(side scenarios.Side) error {
	spec, device := l.Specs.Of(side), l.Route.Of(side).Device
	receives, laneQPs := spec.Plan.Receives, spec.Lanes[0]
	// A flush completes unsignalled requests too, so the CQ has room for them where the device allows.
	spec.Completions = max(min(spec.Sends+receives.Depth, device.MaxCQE/laneQPs), mostSignalled(spec)+receives.Depth)
	type need struct {
		what        string
		wanted, has int
	}
	needs := []need{
		{"QPs", l.QPs, device.MaxQP},
		{"requests in a send queue", spec.Sends, device.MaxQPWR},
		{"SGEs", spec.SendSGEs, device.MaxSGE},
		{"entries in a CQ", laneQPs * spec.Completions, device.MaxCQE},
		{"memory regions", spec.MRs * len(spec.Lanes), device.MaxMR},
	}
	if spec.SRQ {
		needs = append(needs, need{"receives in an SRQ", laneQPs * receives.Depth, min(device.MaxSRQ, 1) * device.MaxSRQWR})
	} else {
		needs = append(needs, need{"receives on a QP", receives.Depth, device.MaxQPWR},
			need{"SGEs", receives.SGEs, device.MaxSGE})
	}
	for _, n := range needs {
		if n.wanted > n.has {
			return provider.Unsupportedf("needs %d %s, and %s has room for %d", n.wanted, n.what, device.Name, n.has)
		}
	}
	if bytes := l.bytes(side); bytes > mostLinkBytes || bytes < 0 {
		return fmt.Errorf("the link needs more than %d GiB on side %s: lower size, depth or qps, or turn verify off",
			mostLinkBytes>>30, l.Sides.Get(side))
	}
	return nil
}

func (l *Link) bytes(side scenarios.Side) (sum int64) {
	spec := l.Specs.Of(side)
	for _, qps := range spec.Lanes {
		lane := spec.Plan
		lane.QPs = qps
		sum += int64(lane.Bytes())
	}
	return sum
}

// OrdinaryBytes is the memory that a side's buffers take, unless they come from the pool of huge pages.
func (l *Link) OrdinaryBytes(side scenarios.Side) int64 {
	spec := l.Specs.Of(side)
	if spec.HugePages {
		return sharedOrdinaryBytes(spec.Share)
	}
	return l.bytes(side) + sharedOrdinaryBytes(spec.Share)
}

// Supports refuses a traffic step that the ports cannot carry. A step that expects a failure may try too long a
// message.
func (l *Link) Supports(step *scenarios.Step) error {
	for _, side := range results.Sides() {
		flows, at := l.Flows[step], l.Route.Of(side)
		flow, mtu := *flows.Of(side), min(at.Port.ActiveMTU, l.Specs.Of(side).Attr.PathMTU)
		for _, shape := range flow.Shapes {
			if err := cmp.Or(at.performs(shape.Op), at.flags(shape)); err != nil {
				return err
			}
		}
		switch {
		case flow.Multicast && l.multicasts() != nil:
			return l.multicasts()
		case flow.Starts && flow.MostSGEs(ibv.OpRead) > max(at.Device.MaxReadSGE, 1):
			return provider.Unsupportedf("%s reads into at most %d SGEs", at.Device.Name, at.Device.MaxReadSGE)
		case flow.WatchesMemory() && l.Specs.Of(side).Memory.CUDA:
			return provider.Unsupported("in a write pingpong the CPU watches memory, which it cannot do on a GPU: use write_imm")
		case step.Expect != nil:
		case l.Transport == ibv.UD && flow.Largest() > mtu:
			return provider.Unsupportedf("a UD message of %d bytes does not fit the MTU of %d", flow.Largest(), mtu)
		case int64(flow.Largest()) > at.Port.MaxMessage:
			return provider.Unsupportedf("%s takes messages of up to %d bytes", at.Device.Name, at.Port.MaxMessage)
		}
	}
	return nil
}
