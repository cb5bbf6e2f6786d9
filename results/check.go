package results

import (
	"slices"
	"strings"

	"verbstress/scenarios"
)

// covered is the observations that a check speaks of.
func (c Check) covered(seen []Observation) []Observation {
	to := min(max(c.To, 0), len(seen))
	return seen[min(max(c.From, 0), to):to]
}

// Met says whether the case's observations hold what the step expected. The note tells of a quirk.
func (c Check) Met(seen []Observation) (met bool, note string) {
	seen = c.covered(seen)
	for _, quirk := range c.Quirks {
		if satisfies(seen, quirk.Expect) {
			return true, "quirk: " + quirk.Reason
		}
	}
	met = satisfies(seen, c.Expect)
	if met && len(c.Quirks) > 0 {
		note = "a quirk did not hold here: " + c.Quirks[0].Reason
	}
	return met, note
}

// wanted is the expectation in force.
func (c Check) wanted() scenarios.Expect {
	if len(c.Quirks) > 0 {
		return c.Quirks[0].Expect
	}
	return c.Expect
}

// excuses says whether a failure within the check is one that the scenario allows. A kernel warning must be named.
func (c Check) excuses(o Observation) bool {
	if o.Kind != scenarios.KindKernel {
		return true
	}
	want := c.wanted()
	return want.Kernel != "" && strings.Contains(o.Detail, want.Kernel) || slices.ContainsFunc(want.For(o.Side), o.Matches)
}

func satisfies(seen []Observation, want scenarios.Expect) bool {
	for _, side := range Sides() {
		own, outcomes := onSide(seen, side), want.For(side)
		if len(outcomes) > 0 && !slices.ContainsFunc(outcomes, func(o scenarios.Outcome) bool { return shows(own, o) }) {
			return false
		}
	}
	return want.Kernel == "" || slices.ContainsFunc(seen, func(o Observation) bool {
		return o.Kind == scenarios.KindKernel && strings.Contains(o.Detail, want.Kernel)
	})
}

// shows matches any async event, but of the other kinds only the side's first, so that no flush stands in for an error.
func shows(own []Observation, want scenarios.Outcome) bool {
	switch want.Kind {
	case scenarios.KindNone:
		return len(failures(own)) == 0
	case scenarios.KindAsync:
		return slices.ContainsFunc(own, func(o Observation) bool { return o.Matches(want) })
	default:
		found := first(where(own, func(o Observation) bool { return o.Kind == want.Kind }), 0)
		return found != nil && found.Matches(want)
	}
}
