package export

import (
	"verbstress/internal/calls"
	"verbstress/internal/engine/plan"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// canBeStraight says whether the case is only single calls on plain links. Its program then needs none of the
// machinery for traffic and faults, and spells out every call, those of connect too.
func (g *generator) canBeStraight() bool {
	var plain func(parent string, steps []scenarios.Step) bool
	plain = func(parent string, steps []scenarios.Step) bool {
		for i, step := range steps {
			path := stepPath(parent, i)
			switch {
			case step.Expect != nil && (step.Expect.Tries > 1 || g.goesPast(path)):
				return false
			case step.Connect != nil && isPlain(g.plans[step.Connect]):
			case step.Repeat != nil && step.Repeat.Duration == 0 && plain(path, step.Repeat.Steps):
			case step.Calls == nil && step.Disconnect == nil && step.Sleep == nil:
				return false
			}
		}
		return true
	}
	return g.has("calls") && !g.has("manySides") && plain("", g.Record.Scenario.Steps)
}

func isPlain(l *plan.Link) bool {
	isSpecial := func(end scenarios.Side) bool {
		spec, set := l.Specs.Of(end), l.Connect.For(end)
		return spec.Share != nil || spec.MRs > 1 || spec.HugePages || spec.Extended || spec.RelaxedOrdering ||
			spec.Memory.CUDA || spec.Memory.OnDemand || spec.Attr.PKeyIndex != 0 || l.Route.Of(end).GIDAsked ||
			spec.Attr.Address.TrafficClass != 0 || spec.Attr.Address.FlowLabel != 0 ||
			set.PKey != nil || set.Rail != nil || set.Inline != nil && *set.Inline == scenarios.InlineMax
	}
	return l.QPs == 1 && l.Connect.Via != scenarios.ViaCM && !isSpecial(scenarios.SideA) && !isSpecial(scenarios.SideB)
}

// connectStraight writes a connect step as the single calls that it stands for.
func (g *generator) connectStraight(l *plan.Link) {
	attrs := l.WithPSNs(g.random)
	// Where it cannot matter, the two ends are made alike, so that their calls are written once.
	if l.Connect.For(scenarios.SideA).PSN == nil && l.Connect.For(scenarios.SideB).PSN == nil {
		attrs.A.ReceivePSN, attrs.B.SendPSN = attrs.A.SendPSN, attrs.A.SendPSN
	}
	both := func(of func(end scenarios.Side) []scenarios.Call) {
		var step scenarios.Calls
		for _, end := range results.Sides() {
			list := of(end)
			for i := range list {
				list[i].Link = l.Connect.Link
			}
			step = step.With(l.Sides.Get(end), list)
		}
		_ = g.singleCalls("", &step) // These calls touch no memory, and their link is there.
	}
	setUp := g.failure == nil || scenarios.StepAt(g.Record.Scenario.Steps, g.failure.Step) == nil ||
		scenarios.StepAt(g.Record.Scenario.Steps, g.failure.Step).Connect == nil
	g.line("setting_up = %v;", setUp)
	both(func(end scenarios.Side) []scenarios.Call { return g.creations(l, end) })
	both(func(end scenarios.Side) []scenarios.Call {
		attr := attrs.Get(end)
		ready := scenarios.Call{Verb: "modify_qp", State: "rtr", ReceivePSN: new(int(attr.ReceivePSN))}
		var handle []scenarios.Call
		if l.Transport == ibv.UD {
			ready.ReceivePSN, handle = nil, []scenarios.Call{{Verb: "create_ah", Name: calls.LinksOwn}}
		}
		return append(handle, scenarios.Call{Verb: "modify_qp", State: "init"}, ready,
			scenarios.Call{Verb: "modify_qp", State: "rts", SendPSN: new(int(attr.SendPSN))})
	})
	g.line("setting_up = false;")
}

func (g *generator) creations(l *plan.Link, end scenarios.Side) []scenarios.Call {
	const own = calls.LinksOwn
	spec, other, receives := l.Specs.Of(end), l.Specs.Of(end.Other()), l.Specs.Of(end).Plan.Receives
	if l.Connect.For(end).RecvDepth == nil {
		receives.Depth = max(receives.Depth, other.Plan.Receives.Depth)
	}
	sends := max(spec.Sends, other.Sends)
	access := spec.Attr.Access | ibv.AccessLocalWrite
	if spec.BindsWindows || other.BindsWindows {
		access |= ibv.AccessBindWindow
	}
	region := scenarios.Call{Verb: "reg_mr", Name: own, Size: new(scenarios.Bytes(bufferBytes(l, end)))}
	for _, right := range calls.Bits("access", uint64(access)) {
		region.Access = append(region.Access, right.Word)
	}
	cq := scenarios.Call{Verb: "create_cq", Name: own, Entries: new(sends + receives.Depth)}
	qp := scenarios.Call{
		Verb: "create_qp", Name: own, Sends: &sends, Receives: new(receives.Depth),
		SGEs: new(max(spec.SendSGEs, receives.SGEs)), MaxInline: optional.UnlessZero(spec.Inline),
	}
	list := []scenarios.Call{{Verb: "alloc_pd", Name: own}, region}
	if g.awaitsCQEvents {
		cq.Channel, list = own, append(list, scenarios.Call{Verb: "create_comp_channel", Name: own})
	}
	if spec.SRQ {
		list = append(list, scenarios.Call{Verb: "create_srq", Name: own, Receives: qp.Receives, SGEs: new(receives.SGEs)})
		qp.SRQ, qp.Receives = own, new(0)
	}
	return append(list, cq, qp)
}
