package plan

import (
	"cmp"
	"slices"
	"strings"

	"verbstress/internal/calls"
	"verbstress/internal/optional"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// mostCallBytes bounds what a link's region grows to for one call. A longer request lies outside it.
const mostCallBytes = 1 << 30

func binds(c *scenarios.Call) bool { return c.Verb == "bind_mw" || c.Op == "bind_mw" }

func sendOp(c *scenarios.Call) calls.Constant { return calls.Lookup("send_ops", cmp.Or(c.Op, "send")) }

// needsWR tells the requests that exist only as ibv_wr_* calls.
func needsWR(op calls.Constant) bool { return op.Word == "flush" || op.Word == "atomic_write" }

func flushAccess(c *scenarios.Call) uint64 {
	return calls.Lookup("access", "flush_"+cmp.Or(c.Placement, "global")).Value
}

func isLinksOwn(name string) bool { return name == "" || name == calls.LinksOwn }

// makeRoomForCalls sizes an end for the calls that may use its own QPs and region.
func (l *Link) makeRoomForCalls(end scenarios.Side, steps []*scenarios.Step) {
	spec, device := l.Specs.Of(end), l.Route.Of(end).Device
	var ops []calls.Constant
	for _, step := range steps {
		EachCall(step, func(side scenarios.Side, c *scenarios.Call) {
			own, sges := side == l.Sides.Get(end), min(max(optional.Or(c.SGEs, 1), len(c.Pieces)), device.MaxSGE)
			spec.Plan.LeastBytes = max(spec.Plan.LeastBytes, calls.LinkBytes)
			if size := int(optional.Or(c.Size, 0)); c.Name == "" && size <= mostCallBytes &&
				(own && isLinksOwn(c.MR) || !own && isLinksOwn(c.Remote)) {
				spec.Plan.LeastBytes = max(spec.Plan.LeastBytes, size)
			}
			if c.Op == "flush" {
				spec.Attr.Access |= ibv.Access(flushAccess(c))
			}
			if own && strings.HasPrefix(c.Verb, "post_") || own && c.Verb == "bind_mw" {
				spec.Sends = max(spec.Sends, calls.LinkQueue) // This sizes the CQ too, which any QP may use.
			}
			switch receives := &spec.Plan.Receives; {
			case !own:
			case c.Verb == "post_recv" && isLinksOwn(c.QP) || c.Verb == "post_srq_recv" && isLinksOwn(c.SRQ):
				receives.SGEs = max(receives.SGEs, sges)
				receives.Depth = optional.Or(l.Connect.For(end).RecvDepth, max(receives.Depth, calls.LinkQueue))
			case (c.Verb == "post_send" || c.Verb == "bind_mw") && isLinksOwn(c.QP):
				spec.SendSGEs, ops = max(spec.SendSGEs, sges), append(ops, sendOp(c))
			}
			spec.BindsWindows = spec.BindsWindows || own && binds(c)
		})
	}
	if spec.Extended || slices.ContainsFunc(ops, needsWR) {
		spec.SendOps = calls.Either(ops...).Number
	}
}
