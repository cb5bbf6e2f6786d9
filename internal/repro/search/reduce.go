package search

import (
	"slices"
	"time"

	"verbstress/scenarios"
)

const (
	lastPSN = 1<<24 - 1
	// timedMessages is the fewest by which a collapse is judged.
	timedMessages = 32
)

// reduce drops steps, sides and settings, and then takes each number that is left to its edge.
func (s *shrinker) reduce() {
	s.ranges, s.choices = map[address]span{}, map[address]choice{}
	shown, failure := s.seen()
	from := s.best
	if scenarios.StepAt(from, failure.Step) != nil && !s.counted && !s.adopt(focus(from, failure.Step)) &&
		!s.churn(from, failure, shown.destroyedIn(&failure)) {
		s.adopt(cutAfter(from, failure.Step))
	}
	for before := (*tally)(nil); before != s.tallyOf(s.best); {
		before = s.tallyOf(s.best)
		s.dropSteps()
		s.dropCalls()
		s.dropListedLinks()
		s.dropSides()
		s.simplifyMixes()
		s.shortenTraffic()
		s.dropSettings()
	}
	s.reduced = s.reduced || s.stopped == nil
	if len(callsIn(s.best)) > 0 {
		return
	}
	s.findEdges()
	s.dropSettings()
	for _, set := range settingsOf(s.best) {
		if n, _ := set.number(); set.name == "iters" && n == 1 {
			s.adopt(unset(s.best, set.address))
		}
	}
}

// dropEach drops as many of the items as it can: all at once, or else half by half. Later items go first.
func dropEach[T any](items []T, drop func([]T) bool) {
	if len(items) == 0 || drop(items) || len(items) == 1 {
		return
	}
	dropEach(items[len(items)/2:], drop)
	dropEach(items[:len(items)/2], drop)
}

func (s *shrinker) dropSteps() {
	s.dropGroups(connections(s.best))
	var paths []string
	for path := range walk(s.best) {
		paths = append(paths, path)
	}
	s.dropGroups(slices.Collect(slices.Chunk(paths, 1)))
	for _, path := range slices.Backward(paths) {
		if step := scenarios.StepAt(s.best, path); step != nil && len(*inner(step)) > 0 {
			s.adopt(unwrap(s.best, path))
		}
	}
	s.adopt(unnamed(s.best))
}

// dropGroups drops as many groups of steps as it can. Each group lists positions in the best scenario as it is now.
func (s *shrinker) dropGroups(groups [][]string) {
	from := s.best
	dropSome(s, groups, func(gone [][]string) steps { return without(from, slices.Concat(gone...)) })
}

// dropSome adopts the scenario without as many of the parts as it can, and says whether any went.
func dropSome[Part any](s *shrinker, parts []Part, lacking func(gone []Part) steps) bool {
	var dropped []Part
	dropEach(parts, func(parts []Part) bool {
		more := slices.Concat(dropped, parts)
		if !s.adopt(lacking(more)) {
			return false
		}
		dropped = more
		return true
	})
	return len(dropped) > 0
}

// connections groups the positions of each connect and of the steps that use only its link, which go together.
func connections(all steps) (groups [][]string) {
	latest := map[string]int{}
	for path, step := range walk(all) {
		link := linkOf(step)
		if step.Connect != nil {
			latest[*link], groups = len(groups), append(groups, nil)
		}
		if len(linksOf(step)) == 1 {
			groups[latest[*link]] = append(groups[latest[*link]], path)
		}
	}
	return groups
}

// simplifyMixes puts one shape in the place of a mix or, failing that, drops the shapes that it can.
func (s *shrinker) simplifyMixes() {
	for path, step := range walk(s.best) {
		if step.Traffic == nil {
			continue
		}
		edit := func(change func(*scenarios.Traffic)) bool {
			all := clone(s.best)
			change(scenarios.StepAt(all, path).Traffic)
			return s.adopt(all)
		}
		mix := step.Traffic.Mix
		alone := slices.ContainsFunc(mix, func(shape scenarios.Shape) bool {
			return edit(func(t *scenarios.Traffic) { t.Mix, t.Op, t.Size, t.SGEs = nil, shape.Op, shape.Size, shape.SGEs })
		})
		for i := len(mix) - 1; i >= 0 && !alone; i-- {
			edit(func(t *scenarios.Traffic) { t.Mix = slices.Delete(t.Mix, i, i+1) })
		}
	}
}

// shortenTraffic makes later experiments cheap, unless each message may be one more chance for the failure to come.
func (s *shrinker) shortenTraffic() {
	for _, set := range settingsOf(s.best) {
		if n, _ := set.number(); set.name == "psn" && n > lastPSN/2 {
			s.adopt(set.withNumber(s.best, lastPSN)) // From here, the fewest packets wrap.
		}
	}
	for path, step := range walk(s.best) {
		switch {
		case step.Traffic == nil || len(step.During) > 0:
		case s.failure.Kind == kindCollapse:
			s.timeOneQP(path)
		case s.tries == 1:
			s.countTraffic(path, time.Duration(step.Traffic.Duration))
		}
	}
}

// countTraffic tries one request. Failing that, it gives a short timed step a count, which can then be bisected.
func (s *shrinker) countTraffic(path string, duration time.Duration) {
	const longestCounted = 2 * time.Second
	iters, untimed := address{path, "iters"}, unset(s.best, address{path, "duration"})
	if s.adopt(iters.withNumber(untimed, 1)) || duration == 0 || duration > longestCounted {
		return
	}
	shown, _ := s.seen()
	s.adopt(iters.withNumber(untimed, 2*shown.result.Messages+timedMessages))
}

// timeOneQP gives a collapse enough messages to be timed on one QP, lest the QP count be taken for a condition
// because it multiplies them.
func (s *shrinker) timeOneQP(path string) {
	for at, step := range walk(s.best) {
		if step.Connect != nil && step.Connect == connectBefore(s.best, path) {
			one := unset(s.best, address{at, "qps"}, address{at, "threads"})
			total := max(scenarios.StepAt(s.best, path).Traffic.Iters*int64(max(step.Connect.QPs, 1)), timedMessages)
			if iters := (address{path, "iters"}); !s.adopt(iters.withNumber(one, timedMessages)) {
				s.adopt(iters.withNumber(one, total))
			}
			return
		}
	}
}

// isSampleSize tells the message count of a collapse, which only makes it measurable, from a condition.
func (s *shrinker) isSampleSize(name string) bool {
	return name == "iters" && s.failure.Kind == kindCollapse
}

// dropSettings returns keys to their defaults, but for those at an edge, and iters while it keeps runs short.
func (s *shrinker) dropSettings() {
	var keys []address
	for _, set := range settingsOf(s.best) {
		if _, atEdge := s.ranges[set.address]; !atEdge && (set.name != "iters" || s.tries > 1) {
			keys = append(keys, set.address)
		}
	}
	dropEach(keys, func(keys []address) bool { return s.adopt(unset(s.best, keys...)) })
	if len(s.ranges) == 0 {
		s.dropMTU()
	}
}

// dropMTU tells a failure that needs this MTU from one that needs a size in proportion to the MTU.
func (s *shrinker) dropMTU() {
	_, failure := s.seen()
	connect, size := connectBefore(s.best, failure.Step), address{failure.Step, "size"}
	set, found := size.in(s.best)
	if !found || connect == nil || connect.MTU == nil {
		return
	}
	n, _ := set.number()
	mtu, active := int64(*connect.MTU), s.activeMTU()
	for _, scaled := range []int64{n/mtu*active + n%mtu, n * active / mtu} {
		all := size.withNumber(s.best, scaled)
		for _, connect := range connectsBefore(all, failure.Step) {
			connect.MTU = nil
		}
		if s.adopt(all) {
			return
		}
	}
}

func (s *shrinker) activeMTU() int64 {
	shown, _ := s.seen()
	ends := shown.result.Ends()
	return int64(min(shown.record.Endpoints.Get(ends[0]).ActiveMTU, shown.record.Endpoints.Get(ends[1]).ActiveMTU))
}
