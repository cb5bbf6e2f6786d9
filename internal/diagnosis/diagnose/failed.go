package diagnose

import (
	"context"
	"io"
	"slices"

	"verbstress/internal/engine"
	"verbstress/internal/engine/plan"
	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// FromRecord is an engine.Diagnoser that runs no probe.
func FromRecord(
	ctx context.Context, p *engine.Testbed, failed results.CaseRecord,
) ([]results.CaseRecord, []results.Finding) {
	if len(failed.Seen) == 0 {
		return nil, checkUp(ctx, p)
	}
	return nil, Judge(&proberOfCase(p, failed).Observations)
}

// WithProbes is an engine.Diagnoser that probes the failed link's path, unless the record shows the cause by itself.
func WithProbes(
	ctx context.Context, p *engine.Testbed, failed results.CaseRecord,
) ([]results.CaseRecord, []results.Finding) {
	if len(failed.Seen) == 0 {
		return nil, checkUp(ctx, p)
	}
	r := proberOfCase(p, failed)
	if r.Case.Failure.Kind == scenarios.KindCall {
		r.lookAtWorkers(ctx)
	}
	switch cause, kind := Judge(&r.Observations)[0].Cause, r.Case.Failure.Kind; {
	case r.Case.Evidence.A.Process != results.Alive || r.Case.Evidence.B.Process != results.Alive:
	case kind == scenarios.KindSlow:
		r.lookAtHosts(ctx)
		r.probeLoopbacks(ctx, failed)
	case cause == results.CausePortDown:
		r.route(ctx)
	case cause == results.CauseUnknown && kind != scenarios.KindLeak && kind != scenarios.KindKernel:
		if route, ok := r.route(ctx); ok && eitherSide(gidGone)(&r.Observations) == nil {
			r.probePaths(ctx, route)
		}
		if len(r.Paths) > 0 && r.Paths[0].blocked() && r.Broken == nil {
			r.keepHosts(r.surveyAgain(ctx))
		}
	}
	return r.records, Judge(&r.Observations)
}

// proberOfCase starts from the failed link's attributes: what its connect step asked for, and the MTU and timers
// that its QP had. The record must hold a failure.
func proberOfCase(p *engine.Testbed, failed results.CaseRecord) *prober {
	view := newProjection(failed)
	c, connect := view.failedCase(), view.connect(view.Failure.ConnectStep)
	set := connect.For(view.Failure.Side)
	if qp := c.qp(c.Failure.Side); connected(qp) {
		set.MTU = new(scenarios.Bytes(qp.Attr.PathMTU))
		set.Timeout, set.RetryCount = new(int(qp.Attr.Timeout)), new(int(qp.Attr.RetryCount))
	}
	c.Objects = objectsFor(connect.QPs, optional.Or(set.MRs, 1))
	r := newProber(p, set, io.Discard)
	r.addressing.A, r.addressing.B = plan.Addressing(connect.For(view.ends[0])), plan.Addressing(connect.For(view.ends[1]))
	r.Case, r.Counters.A, r.Counters.B = c, c.Evidence.A.Counters, c.Evidence.B.Counters
	return r
}

// qp is the QP that failed, or the one that stands for it on the other side: its partner if that is shown, and
// otherwise the first of the link. Without a number, the failure can be placed only if there is one link.
// A QP that cannot be found has no state and no attributes.
func (c *FailedCase) qp(side scenarios.Side) results.QPView {
	shown := c.Evidence.Get(c.Failure.Side).QPs
	own, ok := find(shown, func(qp results.QPView) bool { return qp.QPN == c.Failure.QPN })
	severalLinks := slices.ContainsFunc(shown, func(qp results.QPView) bool { return qp.Link != shown[0].Link })
	if !ok && len(shown) > 0 && !severalLinks {
		own, ok = shown[0], true
	}
	if !ok || side == c.Failure.Side {
		return own
	}
	shown = c.Evidence.Get(side).QPs
	partner, ok := find(shown, func(qp results.QPView) bool { return connected(own) && qp.QPN == own.Attr.DestQPN })
	if !ok {
		partner, _ = find(shown, func(qp results.QPView) bool { return qp.Link == own.Link })
	}
	return partner
}

func (c *FailedCase) provider(side scenarios.Side) provider.Provider {
	return provider.Of(c.Endpoints.Get(side).Driver)
}

// connected is false for UD, and before RTR, where a driver reports a path MTU that means nothing.
func connected(qp results.QPView) bool { return qp.Attr != nil && qp.Attr.DestQPN != 0 }

func inState(qp results.QPView, states ...ibv.QPState) bool {
	return qp.State != nil && slices.Contains(states, *qp.State)
}
