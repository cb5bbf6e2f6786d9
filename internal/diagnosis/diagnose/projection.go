package diagnose

import (
	"slices"

	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// A projection cuts a case with any number of sides down to the two ends that its failure is about.
type projection struct {
	results.Case
	steps []scenarios.Step
	// ends become sides a and b.
	ends [2]scenarios.Side
}

func newProjection(record results.CaseRecord) *projection {
	judged := record.Judge()
	return &projection{judged, record.Scenario.Steps, judged.Ends()}
}

// connect is the connect step at a position. Where there is none, it joins the two ends and sets nothing.
func (p *projection) connect(position string) scenarios.Connect {
	if step := scenarios.StepAt(p.steps, position); step != nil && step.Connect != nil {
		return *step.Connect
	}
	return scenarios.Connect{Between: p.ends}
}

func (p *projection) joinsEnds(sides [2]scenarios.Side) bool {
	return sides == p.ends || sides == [2]scenarios.Side{p.ends[1], p.ends[0]}
}

// isOwn tells what an end saw of its link to the other, or of something that this link depends on.
func (p *projection) isOwn(seen results.Observation) bool {
	ofQueue := hasEvent(seen, ibv.EventCQError) || seen.Kind == scenarios.KindPoll
	ofSide := endsWorker(seen) || seen.Kind == scenarios.KindKernel ||
		seen.Kind == scenarios.KindAsync && seen.QPN == 0 && !ofQueue
	shareOf := func(o results.Observation) string {
		return optional.Or(p.connect(o.ConnectStep).For(seen.Side).Share, "")
	}
	shared := ofQueue && shareOf(seen) != "" && shareOf(seen) == shareOf(*p.Failure)
	return slices.Contains(p.ends[:], seen.Side) && (ofSide || shared || p.joinsEnds(p.connect(seen.ConnectStep).Ends()))
}

func (p *projection) renamed(seen results.Observation) results.Observation {
	seen.Side = results.Sides()[max(slices.Index(p.ends[:], seen.Side), 0)]
	return seen
}

func (p *projection) failedCase() *FailedCase {
	c := &FailedCase{Failure: p.renamed(*p.Failure)}
	for _, seen := range p.Timeline {
		// What an earlier step was expected to show is no part of this failure.
		earlier := seen.Step != p.Failure.Step && seen.Time.Before(p.Failure.Time) && !seen.Benign
		if !earlier && p.isOwn(seen) {
			c.Seen = append(c.Seen, p.renamed(seen))
		}
	}
	traffic, _ := find(p.Traffic, func(t results.StepResult) bool {
		return (t.Failed || p.Failure.Kind == scenarios.KindSlow) && t.Step == p.Failure.Step && p.joinsEnds(t.Ends())
	})
	lastProgress := traffic.Sides.Get(p.Failure.Side).Elapsed - p.Failure.After
	for i, end := range results.Sides() {
		side := p.ends[i]
		c.Endpoints.Set(end, p.Endpoints.Get(side))
		c.Evidence.Set(end, p.evidence(side))
		c.QPNumbers.Set(end, optional.Or(p.QPNumbers.Get(side), results.QPNumbers{}))
		c.Tallies.Set(end, traffic.Sides.Get(side))
		c.OtherLinks.Set(end, p.otherLinks(side, p.ends[1-i], lastProgress))
		if len(p.Sides) > 0 {
			c.Names.Set(end, side)
		}
	}
	c.Consoles = slices.DeleteFunc(slices.Clone(p.Consoles), func(console results.Console) bool {
		return console.Node != p.Nodes.Get(p.ends[0]) && console.Node != p.Nodes.Get(p.ends[1])
	})
	return c
}

// evidence leaves out an end's QPs to further sides, and their requests.
func (p *projection) evidence(side scenarios.Side) results.Evidence {
	e := optional.Or(p.Evidence.Get(side), results.Evidence{})
	if len(p.Sides) <= 2 {
		return e
	}
	own := map[string]bool{}
	scenarios.Walk(p.steps, func(step *scenarios.Step) {
		if step.Connect != nil && p.joinsEnds(step.Connect.Ends()) {
			own[step.Connect.Link] = true
		}
	})
	e.QPs = slices.DeleteFunc(slices.Clone(e.QPs), func(qp results.QPView) bool { return !own[qp.Link] })
	e.LastRequests = slices.DeleteFunc(slices.Clone(e.LastRequests), func(r results.Request) bool {
		return !slices.ContainsFunc(e.QPs, func(qp results.QPView) bool { return qp.QPN == r.QPN })
	})
	// The kernel's log and the counters are the whole node's, and some rules take their word alone.
	if p.hasOtherTrouble(p.Nodes.Get(side)) {
		known := provider.Of(p.Endpoints.Get(side).Driver)
		e.KernelLog, e.Counters = nil, slices.DeleteFunc(slices.Clone(e.Counters), func(c results.CounterChange) bool {
			return known.KindOf(c.Name) == provider.CounterNotReady
		})
	}
	return e
}

// hasOtherTrouble says whether another link to a node first failed in another step, or in another way.
func (p *projection) hasOtherTrouble(node string) bool {
	met := map[string]bool{}
	for _, seen := range p.Timeline {
		ends := p.connect(seen.ConnectStep).Ends()
		if met[seen.ConnectStep] || p.joinsEnds(ends) || p.Nodes.Get(ends[0]) != node && p.Nodes.Get(ends[1]) != node {
			continue
		}
		if seen.Step != p.Failure.Step || seen.Title() != p.Failure.Title() {
			return true
		}
		met[seen.ConnectStep] = true
	}
	return false
}
