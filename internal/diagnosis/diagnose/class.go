package diagnose

import (
	"context"
	"fmt"
	"slices"

	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/verbs/ibv"
)

// usualClasses are those of DSCP 26, 24 and 40, in which sites most often put RoCE.
var usualClasses = []int{104, 96, 160}

const (
	// lossesToExpect is how many a probe must have escaped, for its class to count as spared.
	lossesToExpect = 10
	mostContrasted = 4 * loadCount
)

func dscp(class int) int { return class >> 2 }

func describeClass(class int) string {
	return fmt.Sprintf("traffic class %d (DSCP %d)", class, dscp(class))
}

// worstProbe is the failed probe that is worth trying in another class.
func (p *Path) worstProbe() (Measure, bool) {
	if m, ok := p.worstLoss(); ok && !p.blocked() {
		return m, true
	}
	return find(p.Measures, func(m Measure) bool {
		return m.failed() && !m.refused() && slices.Contains([]Test{SmallUD, SmallRC, LoadUD, LargeRC, OwnTimers}, m.Test)
	})
}

// tryOtherClass repeats a failed probe in another traffic class. If it passes there, it must fail once more in its own,
// or else the fault has only gone away.
func (r *prober) tryOtherClass(ctx context.Context, on target) {
	failed, ok := on.worstProbe()
	other := 0
	if own := max(optional.Or(r.addressing.A.TrafficClass, 0), optional.Or(r.addressing.B.TrafficClass, 0)); own == 0 {
		other, ok = usualClasses[0], ok && on.Endpoints.A.GIDType == ibv.GIDRoCEv2
	}
	if !ok || overTCP(on.Endpoints.A) {
		return
	}
	p := r.failedProbes[probeKey{on.Path, failed.Test, failed.From}]
	if failed.lossy() {
		if p.traffic.Iters = max(p.traffic.Iters, lossesToExpect*failed.Sent/failed.Lost); p.traffic.Iters > mostContrasted {
			return
		}
	}
	contrast := p
	contrast.class = &other
	spared := r.keep(r.attempt(ctx, on, contrast, Measure{}), &on.Asides)
	if spared.passed() && r.attempt(ctx, on, p, Measure{}).Misses > 0 {
		on.Spared = &spared
	}
}

// blameClass narrows a finding about the path to the application's traffic class, if another was spared.
func (o *Observations) blameClass(p *Path, f *finding) *finding {
	if p.Spared == nil {
		return f
	}
	class := "the application's traffic class"
	if set := o.Settings.TrafficClass; set != nil || *p.Spared.Class != 0 {
		class = describeClass(optional.Or(set, 0))
	}
	f.Summary += fmt.Sprintf(" That happens in %s, and not in %s.", class, describeClass(*p.Spared.Class))
	return f.rulingOut("the ports, the cables and the peer, which are the same in the class that passes").
		fix(advice("Correct the application's traffic_class, or see how switches and host filters treat %s.", class))
}

// tryUsualClasses is for an application whose class was not given, on a path that works in the default one.
func (r *prober) tryUsualClasses(ctx context.Context, on target) {
	if r.Settings.TrafficClass != nil || r.Case != nil || !on.works() || on.Endpoints.A.GIDType != ibv.GIDRoCEv2 ||
		r.node(sideA) == r.node(sideB) {
		return
	}
	for _, class := range usualClasses {
		p := r.pingPong(on, UsualClass, smallSize)
		p.class, p.connect.RetryCount = &class, new(hastyRetries)
		r.tryAside(ctx, on, p)
	}
}

// usualClassesBlocked gives only notes, since a site may well keep a class shut.
func (o *Observations) usualClassesBlocked(p *Path) (found []results.Finding) {
	for _, m := range p.Asides {
		if m.Test == UsualClass && m.unanswered() {
			found = append(found, o.blame(results.CausePathBlocked, sideB,
				"Nothing gets through in %s, though the default class works.", describeClass(*m.Class)).
				because("between "+o.ends(p), o.tell(m)).
				fix(advice("Nothing to do unless a program uses that class. If one does, diagnose again with "+
					"--set traffic_class=%d.", *m.Class)).asNote())
		}
	}
	return found
}
