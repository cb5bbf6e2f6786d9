package search

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"verbstress/internal/diagnosis/findings"
	"verbstress/internal/engine"
	"verbstress/results"
	"verbstress/scenarios"
)

const (
	// variations is how many follow a scenario that moved a counter as none had before, and variationGap how
	// many scenarios then come without, so that variations take at most a quarter of the hunt.
	variations, variationGap = 2, 6
	// mostShrinks bounds the time that one signature takes, since it may stand for several bugs or for one.
	mostShrinks = 3
	// One shrink may take a third of the hunt, or leastShrinkTime if that is more.
	leastShrinkTime = 2 * time.Minute
	// mostAvoided is how many scenarios in a row may hold nothing but known failures.
	mostAvoided = 200
	// A failure that load can cause must come again within confirmRuns, and a loss lossHits times.
	confirmRuns, lossHits = 6, 3
	progressEvery         = 10 * time.Second
)

var errAllKnown = errors.New("every scenario meets a failure that is already known")

// hunter runs generated scenarios, and follows up those that fail.
type hunter struct {
	*experimenter
	*Hunted
	generator *generator
	// recorder gives each generated case its place in the record, and keep saves a reproducer.
	recorder   func() engine.Recorder
	keep       func(*Reproducer) error
	shrinkTime time.Duration
	draw       Draw
	// calls is nil while the hunt draws only traffic, and trafficSpent is the time that that has taken.
	calls        *callHunt
	trafficSpent time.Duration

	paces paces
	// counters holds each error counter's name with the orders of magnitude that it has moved by.
	counters map[string]bool
	shrinks  map[Signature]int
	avoided  int
	// nextVaried is the first scenario that may have variations.
	nextVaried int
}

// Hunt runs scenarios made from options.Seed for the duration, shrinking included, and saves a reproducer for each
// finding. The result is nil only with an error.
func Hunt(ctx context.Context, duration time.Duration, options Options) (_ *Hunted, err error) {
	if options.Lab == nil && !options.AllowDisruptive {
		return nil, refuseDisruptive("a hunt")
	}
	b, err := openTestbed(ctx, options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	limits, err := b.limits(ctx)
	if err != nil {
		return nil, err
	}
	limits.meetKnown = options.KnownBugs
	saving, err := options.Record(results.Header{Seed: options.Seed})
	if err != nil {
		return nil, err
	}
	h := newHunter(newExperimenter(b, options), newGenerator(options.Seed, limits))
	h.Dir, h.shrinkTime, h.draw = saving.Dir(), max(duration/3, leastShrinkTime), options.Draw
	h.recorder = func() engine.Recorder { return brief(saving.Case()) }
	h.keep = func(found *Reproducer) error { return found.save(options, b.hosts) }
	ctx, cancel := context.WithTimeoutCause(ctx, duration, errOutOfTime)
	defer cancel()
	return h.Hunted, saving.Finish(h.hunt(ctx))
}

// brief leaves the timings out of the record, which would otherwise be most of it.
func brief(record engine.Recorder) engine.Recorder {
	return func(entry results.Entry) error {
		if entry.Outcome != nil {
			outcome := *entry.Outcome
			outcome.Calls, outcome.Traffic = results.Pair[map[string]results.Percentiles]{}, slices.Clone(outcome.Traffic)
			for i := range outcome.Traffic {
				outcome.Traffic[i].Latency = nil
			}
			if outcome.Error == "interrupted" {
				outcome.Error, outcome.Skipped = "", "the hunt ended during this case"
			}
			entry.Outcome = &outcome
		}
		return record(entry)
	}
}

func newHunter(r *experimenter, g *generator) *hunter {
	return &hunter{
		experimenter: r, generator: g, shrinkTime: leastShrinkTime, draw: DrawTraffic,
		paces: paces{}, counters: map[string]bool{}, shrinks: map[Signature]int{},
		Hunted: &Hunted{Seed: g.seed, Findings: []*Finding{}, Unconfirmed: map[Signature]int{}, NoResult: map[string]int{}},
	}
}

// hunt returns why it ended before its time.
func (h *hunter) hunt(ctx context.Context) error {
	h.began = time.Now()
	for _, bug := range h.generator.limits.known() {
		h.Avoided = append(h.Avoided, bug.scenario)
	}
	h.logf("hunting with --seed %d", h.Seed)
	err := h.checkNodes(ctx)
	if err == nil && h.draw != DrawTraffic {
		err = h.readyCalls(ctx)
	}
	for told := h.began; err == nil; {
		if time.Since(told) >= progressEvery {
			told = time.Now()
			h.logf("%v: %s, %s", time.Since(h.began).Round(time.Second),
				plural(h.Scenarios, "scenario"), plural(len(h.Findings), "finding"))
		}
		err = h.runNext(ctx)
	}
	h.Elapsed, h.Combinations = time.Since(h.began), len(h.generator.tried)
	if errors.Is(err, errOutOfTime) {
		return nil
	}
	h.Stopped = err.Error()
	return err
}

func (h *hunter) runNext(ctx context.Context) error {
	if h.calls != nil && (h.draw == DrawCalls || h.calls.spent < h.trafficSpent) {
		return h.runSequence(ctx)
	}
	c, err := h.generator.next()
	if err != nil {
		return err
	}
	moved, err := h.runCase(ctx, c)
	if err != nil || !moved || h.generator.made < h.nextVaried {
		return err
	}
	h.nextVaried = h.generator.made + variationGap
	for variation := 1; variation <= variations && err == nil; variation++ {
		_, err = h.runCase(ctx, h.generator.vary(c, variation))
	}
	return err
}

func (h *hunter) movedAnew(ctx context.Context) (anew bool) {
	for _, change := range h.movedCounters(ctx) {
		move := fmt.Sprint(change.Name, " ", bits.Len64(change.Delta)/3)
		anew, h.counters[move] = anew || !h.counters[move], true
	}
	return anew
}

// runCase says whether the case passed, and moved a counter as none had before.
func (h *hunter) runCase(ctx context.Context, c scenarios.Case) (moved bool, err error) {
	if c.Steps = h.withoutKnownFailures(c.Steps); c.Steps == nil {
		if h.avoided++; h.avoided > mostAvoided {
			return false, errAllKnown
		}
		return false, nil
	}
	h.avoided = 0
	began := time.Now()
	t, err := h.run(ctx, c, h.Seed+uint64(h.generator.made), h.recorder())
	h.trafficSpent += time.Since(began)
	if t.result.Verdict == "" {
		return false, err
	}
	h.count(t)
	if t.result.Verdict == results.VerdictPass {
		moved = h.movedAnew(ctx)
		if slow := h.paces.suspect(t); slow != "" {
			c.Steps = focus(c.Steps, slow)
			if t, err = h.experiment(ctx, c, t.record.Seed); err == nil {
				t, err = h.judgeSpeed(ctx, t)
			}
		}
	}
	if t.failed() {
		err = h.followUp(ctx, t, err)
	}
	return moved, h.mend(ctx, err)
}

// mend renews nodes that have worn out, unless the hunt has stopped. Renewing them before each case would hide wear.
func (h *hunter) mend(ctx context.Context, stopped error) error {
	if stopped == nil && h.needs > renewNothing {
		stopped = h.renewIfUsed(ctx, h.needs)
		h.needs = renewNothing
	}
	return stopped
}

// withoutKnownFailures leaves out the traffic that would only meet a known failure again. It is nil if none is left.
func (h *hunter) withoutKnownFailures(all steps) steps {
	var known []string
	left := false
	for path, step := range walk(all) {
		if step.Traffic == nil {
			continue
		}
		keys := slices.Concat(keysOf("", &scenarios.Step{Connect: connectBefore(all, path)}), keysOf(path, step))
		if slices.ContainsFunc(h.Findings, func(f *Finding) bool { return f.covers(keys, step.Traffic.Mix) }) {
			known = append(known, path)
		} else {
			left = true
		}
	}
	if !left {
		return nil
	}
	return without(all, known)
}

// followUp makes a finding of a failure. stopped is set if nothing more can be run.
func (h *hunter) followUp(ctx context.Context, t trial, stopped error) error {
	if bug := h.generator.limits.knownBugIn(*t.result.Failure); bug != "" {
		h.NoResult["the known bug "+bug]++
		return stopped
	}
	signature := signatureOf(*t.result.Failure)
	known := slices.IndexFunc(h.Findings, func(f *Finding) bool { return f.Signature == signature })
	if known >= 0 && (h.shrinks[signature] >= mostShrinks || h.Findings[known].StaysBroken || stopped != nil) {
		h.Findings[known].Times++
		return stopped
	}
	at := time.Since(h.began)
	if wedged := h.needs == renewGuests || errors.Is(stopped, errStaysBroken); mayBeLoad(*t.result.Failure) && !wedged {
		var again bool
		if stopped == nil {
			again, stopped = h.comesAgain(ctx, t)
		}
		if !again {
			h.Unconfirmed[signature]++
			return stopped
		}
	}
	h.logf("%s: %s", t.record.Scenario.Name, findings.Printable(string(signature)))
	h.shrinks[signature]++
	found := &Finding{Reproducer: h.shrinkInTime(ctx, t, stopped), First: t.record.Scenario.Name, After: at, Times: 1}
	if !errors.Is(found.stopped, errOutOfTime) {
		stopped = found.stopped
	}
	// A shrink that found out nothing new adds no reproducer to a signature that has one.
	if same := slices.IndexFunc(h.Findings, found.repeats); same >= 0 {
		h.Findings[same].Times++
		return stopped
	}
	h.Findings = append(h.Findings, found)
	if err := h.keep(found.Reproducer); err != nil {
		return err
	}
	h.logf("wrote %s", found.File)
	return stopped
}

// shrinkInTime counts the run that found the failure among those of a scenario that could not be cut down.
func (h *hunter) shrinkInTime(ctx context.Context, t trial, stopped error) *Reproducer {
	ctx, cancel := context.WithTimeoutCause(ctx, h.shrinkTime, errOutOfTime)
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if stopped != nil {
		stop(stopped)
	}
	found := shrink(ctx, h.experimenter, t)
	h.control = controlFor(scenarios.Case{}, nil)
	if found.Same == 0 {
		found.Same, found.Runs = 1, found.Runs+1
	}
	return found
}

// comesAgain tells a failure of the pair from one of a busy moment.
func (h *hunter) comesAgain(ctx context.Context, t trial) (bool, error) {
	failure, hits := *t.result.Failure, 1
	if failure.Kind == scenarios.KindLoss {
		hits = lossHits
	}
	for runs := confirmRuns; runs >= hits; runs-- {
		again, err := h.lookFor(ctx, failure, t.record.Scenario, t.record.Seed)
		if again.shows(signatureOf(failure)) != nil {
			hits--
		}
		if hits == 0 || err != nil {
			return hits == 0, err
		}
	}
	return false, nil
}
