package diagnose

import (
	"fmt"
	"slices"
	"time"

	"verbstress/internal/diagnosis/findings"
	"verbstress/internal/diagnosis/suspects"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
)

// OtherLinks is what came of one end's traffic with further sides, in the step in which the case failed.
type OtherLinks struct {
	// Worked names the sides with which every request completed, and Failed those with which the link failed too.
	Worked []string `json:"worked,omitempty"`
	Failed []string `json:"failed,omitempty"`
	// Reaches and Misses say that one of Worked, or of Failed, is on a third node.
	Reaches bool `json:"reaches,omitempty"`
	Misses  bool `json:"misses,omitempty"`
}

func sideName(node string, side scenarios.Side) string {
	return fmt.Sprintf("%s (side %s)", node, side)
}

// otherLinks leaves out a link that was done before the failed one stopped, and one whose far end is gone or down,
// since neither says anything of this end.
func (p *projection) otherLinks(side, peer scenarios.Side, lastProgress time.Duration) (links OtherLinks) {
	for _, t := range p.Traffic {
		ends := t.Ends()
		at := slices.Index(ends[:], side)
		if at < 0 || ends[1-at] == peer || !suspects.RanDuring(t.Traffic, p.Failure.Step) {
			continue
		}
		far := ends[1-at]
		node, state := p.Nodes.Get(far), optional.Or(p.Evidence.Get(far), results.Evidence{})
		name, third := sideName(node, far), node != p.Nodes.Get(side) && node != p.Nodes.Get(peer)
		switch result := suspects.ResultOf(t.Traffic); {
		case slices.Contains(links.Worked, name) || slices.Contains(links.Failed, name):
		case result == suspects.Worked && max(t.Sides.Get(side).Elapsed, t.Sides.Get(far).Elapsed) >= lastProgress:
			links.Worked, links.Reaches = append(links.Worked, name), links.Reaches || third
		case result == suspects.Failed && !isGone(state) && !portIsDown(state):
			links.Failed, links.Misses = append(links.Failed, name), links.Misses || third
		}
	}
	return links
}

// suspicion is below zero for an end that works with a third node, and above for one that only fails with such.
func (l OtherLinks) suspicion() int {
	if l.Reaches {
		return -1
	}
	return count(l.Misses)
}

// likelierEnd is the end to name for trouble that lies between the two: the usual one, unless their other links
// point at its peer.
func (o *Observations) likelierEnd(usual scenarios.Side) scenarios.Side {
	if o.Case != nil && o.Case.OtherLinks.Get(usual.Other()).suspicion() > o.Case.OtherLinks.Get(usual).suspicion() {
		return usual.Other()
	}
	return usual
}

func (o *Observations) addOtherLinks(f *finding) {
	for _, side := range results.Sides() {
		links, name := o.Case.OtherLinks.Get(side), o.name(side)
		worked := "completed every request with " + findings.SomeOf(links.Worked)
		switch {
		case len(links.Worked) > 0 && side != f.side:
			f.rulingOut(name + " as a whole: in the same step it " + worked)
		case len(links.Worked) > 0:
			f.because("in the same step, " + name + " " + worked)
		}
		switch {
		case len(links.Failed) > 0 && len(links.Worked) > 0:
			f.because("in the same step, " + name + " also failed with " + findings.SomeOf(links.Failed))
		case len(links.Failed) > 0:
			f.because("no other link of " + name + " kept working: it also failed with " + findings.SomeOf(links.Failed))
		}
	}
}
