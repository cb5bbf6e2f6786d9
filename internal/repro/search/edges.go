package search

import (
	"cmp"
	"slices"

	"verbstress/scenarios"
)

// bounds says how a number is bisected. It is zero for one that is not.
type bounds struct {
	// order puts a number before those that must be at least as large for it to have an effect.
	order int
	// least is the lowest value tried, and high one that is large for the key. Without high, more is taken to fail too.
	least, high int64
	// otherwise is the default of a key that is bisected even when it is not set.
	otherwise int64
}

var specialBounds = map[string]bounds{
	"rail": {}, "times": {least: 1}, "threads": {least: 1, high: 4}, "sges": {least: 1, high: 8},
	"max_rd_atomic": {least: 1, high: 16}, "qps": {order: 1, least: 1, high: 16},
	"depth": {order: 1, least: 1, high: 64}, "recv_depth": {order: 1, least: 1, high: 64},
	"size":  {order: 2, least: 1, high: 64 << 10, otherwise: 64},
	"iters": {order: 3, least: 1, otherwise: 100},
	"psn":   {order: 4, high: lastPSN},
}

// bounds has every count bisected. Timers and retry counts, which start at 0, are not: low ones fail on any device.
func (s setting) bounds() bounds {
	if special, listed := specialBounds[s.name]; listed || !s.counts {
		return special
	}
	return bounds{least: 1, high: 16}
}

// span is the values of a number with which the failure comes. An end is nil if no value beyond it was seen to pass.
type span struct {
	least, most *int64
	// explored is set once large values have been tried.
	explored bool
}

// choice is the words with which the failure comes, and whether it came with every word that could be tried.
type choice struct {
	words []string
	all   bool
}

// numbersOf lists the numbers that may be bisected, in order.
func numbersOf(all steps) (found []setting) {
	for path, step := range walk(all) {
		for _, set := range keysOf(path, step) {
			if set.bounds() == (bounds{}) {
				continue
			}
			// A default stands only where the step has nothing else in its place.
			t := step.Traffic
			replaced := set.name == "size" && (len(t.Mix) > 0 || t.Op.IsAtomic()) ||
				set.name == "iters" && set.value.IsZero() && (t.Duration > 0 || len(step.During) > 0)
			if _, ok := set.number(); ok && !replaced {
				found = append(found, set)
			}
		}
	}
	slices.SortStableFunc(found, func(x, y setting) int { return x.bounds().order - y.bounds().order })
	return found
}

// findEdges takes each number down to the least that fails.
func (s *shrinker) findEdges() {
	for _, set := range numbersOf(s.best) {
		value, _ := set.number()
		least := set.bounds().least
		if value <= least || set.name == "iters" && s.tries > 1 || s.isSampleSize(set.name) {
			continue
		}
		at := func(n int64) answer { return s.ask(set.withNumber(s.best, n)) }
		edge := value
		if likely := s.counted && (set.name == "qps" || set.name == "times"); !likely || at(value-1) != passes {
			if at(least) == fails {
				if !set.value.IsZero() {
					s.adopt(set.withNumber(s.best, least))
				}
				continue
			}
			edge = s.bisect(set, least, value)
		}
		s.adopt(set.withNumber(s.best, edge))
		if s.stopped == nil {
			s.ranges[set.address] = span{least: &edge}
		}
	}
}

// bisect returns a value that fails, beside one that does not. It works in either direction.
func (s *shrinker) bisect(set setting, passing, failing int64) int64 {
	for outer := passing; s.stopped == nil; {
		for passing-failing > 1 || failing-passing > 1 {
			if middle := between(min(passing, failing), max(passing, failing)); s.ask(set.withNumber(s.best, middle)) == fails {
				failing = middle
			} else {
				passing = middle
			}
		}
		// The whole result rests on this one pass, so a failure that may not come gets more tries there.
		tries := s.triesToPass()
		if tries == 1 || passing == outer || s.askTimes(set.withNumber(s.best, passing), 2*tries) != fails {
			break
		}
		passing, failing = outer, passing
	}
	return failing
}

// between picks a value strictly inside the range. Most edges are beside a power of two, or near the last PSN.
func between(low, high int64) int64 {
	var likely []int64
	for power := int64(1); power <= high; power *= 2 {
		likely = append(likely, power-1, power, power+1)
		if high > lastPSN/2 && high <= lastPSN {
			likely = append(likely, lastPSN-power)
		}
	}
	likely = slices.DeleteFunc(likely, func(n int64) bool { return n <= low || n >= high })
	slices.Sort(likely)
	if len(likely) > 0 {
		likely = slices.Compact(likely)
		return likely[len(likely)/2]
	}
	return low + (high-low)/2
}

// explore finds out what else fails: larger numbers, other operations and transports. The best scenario stays.
func (s *shrinker) explore() {
	_, failure := s.seen()
	for _, set := range numbersOf(s.best) {
		if set.bounds().high > 0 && (set.name == "size" || !s.counted) {
			s.findCeiling(set)
		}
	}
	if step := scenarios.StepAt(s.best, failure.Step); s.needs == renewGuests || step == nil || step.Traffic == nil {
		return
	}
	s.tryWords(address{failure.Step, "op"}, "send", "send_imm", "write", "write_imm", "read", "fetch_add", "cmp_swap")
	connects := connectsBefore(s.best, failure.Step)
	for path, step := range walk(s.best) {
		// One link of several would say nothing of the others.
		if len(connects) == 1 && step.Connect == connects[0] {
			s.tryWords(address{path, "transport"}, "rc", "uc", "ud")
		}
	}
}

func (s *shrinker) findCeiling(set setting) {
	value, _ := set.number()
	high := max(set.bounds().high, 2*value)
	if set.name == "psn" {
		high = lastPSN
	}
	connect := connectBefore(s.best, set.path)
	if set.name == "size" && connect != nil && connect.Transport == scenarios.UD {
		high = int64(*cmp.Or(connect.MTU, new(scenarios.Bytes(s.activeMTU()))))
	}
	known := s.ranges[set.address]
	if high > value && s.ask(set.withNumber(s.best, high)) == passes {
		known.most = new(s.bisect(set, high, value))
	}
	known.explored = true
	if s.stopped == nil {
		s.ranges[set.address] = known
	}
}

func (s *shrinker) tryWords(key address, words ...string) {
	found := choice{all: true}
	for _, word := range words {
		switch s.ask(key.withWord(s.best, word)) {
		case fails:
			found.words = append(found.words, word)
		case passes:
			found.all = false
		case unknown:
		}
	}
	if s.stopped == nil && (len(found.words) > 1 || !found.all) {
		s.choices[key] = found
	}
}
