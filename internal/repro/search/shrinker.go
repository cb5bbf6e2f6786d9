package search

import (
	"context"
	"math"
	"time"

	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const (
	// mostMisses is how many runs may pass before a failure is said not to come.
	mostMisses = 20
	// missChance is how often a scenario that can fail may be taken for one that cannot.
	missChance = 0.01
	mostTries  = 40
	// A rate is measured over this many runs: more for a failure that does not always come, fewer when they are slow.
	steadyRuns, unsteadyRuns, fewestRuns = 10, 30, 3
	measureFor                           = 3 * time.Second
	mostRounds                           = 3
	// A stall is called after this many times what the control takes, while that is shorter than any link's own limit.
	shortStallFactor                = 4
	leastShortStall, mostShortStall = 400 * time.Millisecond, 2 * time.Second
)

// answer is what runs of a scenario say.
type answer int

const (
	// unknown is for a scenario that is invalid, that these devices cannot run, or that there was no time for.
	unknown answer = iota
	passes
	fails
)

// tally counts the runs of one scenario.
type tally struct {
	runs, came int
	skipped    bool
	// shown is the last run in which the failure came.
	shown trial
}

// shrinker cuts one failure down. Once stopped is set, every answer is unknown and nothing changes.
type shrinker struct {
	*experimenter
	ctx      context.Context
	original trial
	failure  results.Observation
	want     Signature
	start    steps
	// byBook is set for single calls whose allowed results come from the rulebook, and so must follow each edit.
	byBook bool

	best steps
	// sides are those of best, or nil for a and b.
	sides   []scenarios.Side
	tallies map[string]*tally
	// tries is how many runs must pass for a scenario to pass.
	tries int
	// shortStall is a short stall limit for experiments, or 0.
	shortStall time.Duration
	// counted is set once best holds a count that was read from a run, and so is likely to be the edge.
	counted bool
	// ranges and choices hold what is known of best's numbers and words.
	ranges  map[address]span
	choices map[address]choice
	// reduced is set once every step and setting has had its turn.
	reduced bool
	stopped error

	runsBefore int
	told       time.Time
}

func newShrinker(ctx context.Context, r *experimenter, original trial) *shrinker {
	start := tidy(startingSteps(original.record))
	s := &shrinker{
		experimenter: r, ctx: ctx, original: original,
		failure: *original.result.Failure, want: signatureOf(*original.result.Failure),
		sides: original.record.Scenario.Sides, start: start, best: start,
		tallies: map[string]*tally{}, tries: 1, runsBefore: r.runs, told: time.Now(),
	}
	ends := original.record.Endpoints
	s.book.IWARP = ends.A.GIDType == ibv.GIDIWARP
	s.book.Providers.A, s.book.Providers.B = provider.Of(ends.A.Driver), provider.Of(ends.B.Driver)
	s.byBook = len(callsIn(start)) > 0 && s.followsBook(start)
	s.start = s.rejudged(start)
	s.best = s.start
	return s
}

func (s *shrinker) caseOf(all steps) scenarios.Case {
	c := s.original.record.Scenario
	return scenarios.Case{Name: c.Name, Risk: c.Risk, Journal: c.Journal, Sides: s.sides, Steps: all}
}

// withShortStall gives each traffic step and each poll the short stall limit.
func (s *shrinker) withShortStall(all steps) scenarios.Case {
	all = clone(all)
	for _, step := range walk(all) {
		if step.Traffic != nil && step.Traffic.Stall == 0 {
			step.Traffic.Stall = scenarios.Duration(s.shortStall)
		}
	}
	eachCall(all, func(c *call) {
		if c.Verb == "poll_cq" && c.Wait == nil && c.Count == nil && s.shortStall > 0 {
			c.Wait = new(scenarios.Duration(s.shortStall))
		}
	})
	return s.caseOf(all)
}

func (s *shrinker) tallyOf(all steps) *tally {
	text := string(s.withShortStall(all).YAML())
	if s.tallies[text] == nil {
		s.tallies[text] = &tally{}
	}
	return s.tallies[text]
}

// runWhile runs a scenario for as long as more says so.
func (s *shrinker) runWhile(all steps, more func(*tally) bool) *tally {
	count, c := s.tallyOf(all), s.withShortStall(all)
	for s.stopped == nil && !count.skipped && more(count) {
		t, err := s.lookFor(s.ctx, s.failure, c, s.original.record.Seed)
		// A run that left the device broken may have met the wear of earlier ones, so it vouches for no smaller scenario.
		s.stopped = err
		if err != nil && (t.shows(s.want) == nil || count != s.tallyOf(s.start)) {
			break
		}
		s.tellProgress()
		count.runs++
		count.skipped = t.result.Verdict == results.VerdictSkipped
		if t.shows(s.want) != nil {
			count.came, count.shown = count.came+1, t
		}
	}
	return count
}

func (s *shrinker) tellProgress() {
	if time.Since(s.told) >= progressEvery {
		s.told = time.Now()
		s.logf("%s so far; the best scenario has %s",
			plural(s.runs-s.runsBefore, "experiment"), plural(len(settingsOf(s.best)), "setting"))
	}
}

func (s *shrinker) ask(all steps) answer { return s.askTimes(all, s.triesToPass()) }

// triesToPass never trusts one run for a collapse, which a host that is busy during the neighbour's turn hides.
func (s *shrinker) triesToPass() int {
	if s.failure.Kind == kindCollapse {
		return max(s.tries, 2)
	}
	return s.tries
}

func (s *shrinker) askTimes(all steps, tries int) answer {
	if s.stopped != nil || len(all) == 0 || s.caseOf(all).Check() != nil || !s.isSound(all) {
		return unknown
	}
	switch count := s.runWhile(all, func(t *tally) bool { return t.came == 0 && t.runs < tries }); {
	case count.came > 0:
		return fails
	case count.skipped || s.stopped != nil:
		return unknown
	}
	return passes
}

// adopt makes a scenario the best if it differs and fails.
func (s *shrinker) adopt(all steps) bool {
	if all = s.rejudged(all); s.tallyOf(all) == s.tallyOf(s.best) || s.ask(all) != fails {
		return false
	}
	s.best = all
	return true
}

// seen is the failure as the best scenario last showed it.
func (s *shrinker) seen() (trial, results.Observation) {
	if shown := s.tallyOf(s.best).shown; shown.failed() {
		return shown, *shown.shows(s.want)
	}
	return s.original, s.failure
}

// shrink leaves the smallest scenario that it found in best. It says whether the failure came at all.
func (s *shrinker) shrink() bool {
	if s.stopped = s.chooseControl(s.ctx, s.caseOf(s.start), s.failure); s.stopped != nil {
		return false
	}
	limit := max(shortStallFactor*s.controlTook, leastShortStall)
	if s.failure.Kind == scenarios.KindStall && limit <= mostShortStall {
		s.shortStall = limit
	}
	if !s.comesAtAll() && !s.churn(s.start, s.failure, s.failure.QPsDestroyed) {
		s.useOwnStall()
		return s.tallyOf(s.best).came > 0
	}
	from, sides, counted, shortStall := s.best, s.sides, s.counted, s.shortStall
	first, hadOwnStall := *s.sample(), s.shortStall == 0
	s.tries = triesFor(&first)
	for range mostRounds {
		s.reduce()
		reached := s.useOwnStall()
		count := s.measure()
		switch tries := triesFor(count); {
		case s.stopped != nil:
			if count.came == 0 {
				*count = *reached
			}
			return true
		case count.came < min(2, count.runs):
			// Some failure on the way was a fluke.
			s.best, s.sides, s.counted = from, sides, counted
			s.reduced, s.tallies, shortStall = false, map[string]*tally{}, 0
			if hadOwnStall {
				*s.tallyOf(from) = first
			}
			s.tries = max(s.tries, fewestRuns)
		case tries > s.tries+s.tries/2:
			s.tries = tries
		default:
			s.shortStall = shortStall
			if len(callsIn(s.best)) == 0 {
				s.explore()
			}
			s.shortStall = 0
			return true
		}
		s.shortStall = shortStall
	}
	s.useOwnStall()
	return s.measure().came > 0
}

// useOwnStall goes back to the links' own stall limits, and returns the best scenario's tally until then.
func (s *shrinker) useOwnStall() *tally {
	count := s.tallyOf(s.best)
	s.shortStall = 0
	return count
}

func (s *shrinker) comesAtAll() bool {
	return s.runWhile(s.best, func(t *tally) bool {
		return t.came == 0 && t.runs < mostMisses && (s.needs < renewGuests || t.runs < fewestRuns)
	}).came > 0
}

// sample runs the first scenario often enough to tell whether it always fails and, if not, roughly how often.
func (s *shrinker) sample() *tally {
	const hits = 4
	return s.runWhile(s.best, func(t *tally) bool {
		if t.came == t.runs {
			return t.runs < fewestRuns && s.needs < renewGuests
		}
		return t.came < hits && t.runs < mostTries
	})
}

func (s *shrinker) measure() *tally {
	end := time.Now().Add(measureFor)
	return s.runWhile(s.best, func(t *tally) bool {
		if t.came < t.runs || s.tries > 1 {
			return t.runs < unsteadyRuns && (t.runs < steadyRuns || s.needs < renewGuests)
		}
		return t.runs < 2 || t.runs < steadyRuns && time.Now().Before(end)
	})
}

// triesFor takes the rate to be somewhat lower than so few runs show.
func triesFor(t *tally) int {
	if t.came == t.runs {
		return 1
	}
	chance := min(0.75*float64(max(t.came, 1))/float64(t.runs), 0.5)
	return min(int(math.Ceil(math.Log(missChance)/math.Log(1-chance))), mostTries)
}
