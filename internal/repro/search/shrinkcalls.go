package search

import (
	"reflect"
	"slices"

	"verbstress/internal/calls"
	"verbstress/internal/engine/plan"
	"verbstress/scenarios"
)

// callAt is the place of a call in some steps.
type callAt struct {
	path  string
	side  scenarios.Side
	index int
}

func callsIn(all steps) (places []callAt) {
	for path, step := range walk(all) {
		counts := map[scenarios.Side]int{}
		plan.EachCall(step, func(side scenarios.Side, _ *call) {
			places = append(places, callAt{path, side, counts[side]})
			counts[side]++
		})
	}
	return places
}

func (at callAt) in(all steps) *call {
	return &scenarios.StepAt(all, at.path).Calls.For(at.side)[at.index]
}

func withoutCalls(all steps, gone []callAt) steps {
	all = clone(all)
	for _, at := range gone {
		at.in(all).Verb = ""
	}
	for _, step := range walk(all) {
		if step.Calls == nil {
			continue
		}
		for _, side := range step.Calls.Sides() {
			left := slices.DeleteFunc(step.Calls.For(side), func(c call) bool { return c.Verb == "" })
			*step.Calls = step.Calls.With(side, append([]call(nil), left...))
		}
	}
	return keepOnly(all, func(_ string, step *scenarios.Step) bool {
		return step.Calls == nil || len(step.Calls.Sides()) > 0
	})
}

// quotingOnly returns a clone in which no call quotes any other rule.
func quotingOnly(all steps, rule string) steps {
	all = clone(all)
	eachCall(all, func(c *call) {
		if c.Because != rule {
			c.Because = ""
		}
	})
	return all
}

// followsBook says whether the calls allow just what the rulebook does, as those of a hunt do.
func (s *shrinker) followsBook(all steps) bool {
	judged, valid := s.book.Judge(all)
	return valid && reflect.DeepEqual(quotingOnly(judged, ""), quotingOnly(all, ""))
}

// rejudged is nil for a hunt's calls that an edit has made invalid.
func (s *shrinker) rejudged(all steps) steps {
	if !s.byBook {
		return all
	}
	all, _ = s.book.Judge(all)
	return all
}

// isSound keeps an edit from causing the very failure that is sought, as a poll stalls once its request has gone.
// Of calls that a person wrote, it knows only that.
func (s *shrinker) isSound(all steps) bool {
	if s.byBook {
		return s.followsBook(all)
	}
	return s.failure.Kind != scenarios.KindStall || unearnedPolls(all) <= unearnedPolls(s.start)
}

// unearnedPolls counts the completions that polls wait for beyond the requests before them, and the receives that
// nothing is sent for.
func unearnedPolls(all steps) (unearned int) {
	posted, unmatched := map[scenarios.Side]int{}, 0
	for _, at := range callsIn(all) {
		switch c, times := at.in(all), max(at.in(all).Times, 1); c.Verb {
		case "post_send", "bind_mw":
			posted[at.side] += times
			if c.Verb == "post_send" && calls.TakesReceive(c.Op) {
				unmatched -= times
			}
		case "post_recv", "post_srq_recv":
			posted[at.side], unmatched = posted[at.side]+times, unmatched+times
		case "poll_cq":
			wanted := times
			if c.Count != nil {
				wanted *= *c.Count
			}
			unearned += max(wanted-posted[at.side], 0)
			posted[at.side] = max(posted[at.side]-wanted, 0)
		}
	}
	return unearned + max(unmatched, -unmatched)
}

// dropCalls cuts the calls down one by one, and then the keys of those that are left.
func (s *shrinker) dropCalls() {
	if from := s.best; !dropSome(s, callsIn(from), func(gone []callAt) steps { return withoutCalls(from, gone) }) {
		s.dropCallKeys()
		s.adopt(joinCalls(s.best))
	}
}

// judgingKeys say what a call must give. Dropping one would change the failure, and not simplify its cause.
var judgingKeys = []string{"Verb", "Name", "Allow", "Expect", "Because", "Wait", "Count"}

func (s *shrinker) dropCallKeys() {
	type key struct {
		callAt
		field string
	}
	var keys []key
	for _, at := range callsIn(s.best) {
		c := at.in(s.best)
		for field, value := range reflect.ValueOf(*c).Fields() {
			if !value.IsZero() && !slices.Contains(judgingKeys, field.Name) && (s.byBook || s.failure.Gave == "" &&
				s.failure.Kind != scenarios.KindCorruption && s.failure.Kind != scenarios.KindStall) {
				keys = append(keys, key{at, field.Name})
			}
		}
	}
	from := s.best
	dropEach(keys, func(keys []key) bool {
		all := clone(from)
		for _, k := range keys {
			reflect.ValueOf(k.in(all)).Elem().FieldByName(k.field).SetZero()
		}
		if !s.adopt(all) {
			return false
		}
		from = all
		return true
	})
}

// joinCalls makes one step of two in a row in which the same side alone makes calls, in one thread.
func joinCalls(all steps) (joined steps) {
	alone := func(step scenarios.Step) scenarios.Side {
		if step.Calls == nil || len(step.Calls.Sides()) != 1 {
			return ""
		}
		side := step.Calls.Sides()[0]
		if slices.ContainsFunc(step.Calls.For(side), func(c call) bool { return c.Thread > 1 }) {
			return ""
		}
		return side
	}
	for _, step := range clone(all) {
		last := len(joined) - 1
		if side := alone(step); side != "" && last >= 0 && alone(joined[last]) == side {
			*joined[last].Calls = step.Calls.With(side, slices.Concat(joined[last].Calls.For(side), step.Calls.For(side)))
			continue
		}
		step.During = joinCalls(step.During)
		joined = append(joined, step)
	}
	return joined
}
