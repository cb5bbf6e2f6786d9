package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"verbstress/internal/engine/plan"
	"verbstress/internal/node/protocol"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

var (
	// errFailed ends a step whose failure is on record.
	errFailed = errors.New("a failure was observed")
	// errAbsent comes from a call to a worker that a fault has killed or stopped.
	errAbsent      = errors.New("the worker was killed or stopped by a fault")
	errInterrupted = errors.New(results.ReasonInterrupted)
)

func isFailure(err error) bool { return errors.Is(err, errFailed) }

// worse prefers a failure on record to the errors that may follow from it.
func worse(first, second error) error {
	if first == nil || isFailure(second) {
		return second
	}
	return first
}

// together acts on all the items at once.
func together[T any](items []T, act func(T) error) (err error) {
	errs := make([]error, len(items))
	var others sync.WaitGroup
	for i, item := range items {
		if i == len(items)-1 {
			errs[i] = act(item)
		} else {
			others.Go(func() { errs[i] = act(item) })
		}
	}
	others.Wait()
	for _, one := range errs {
		err = worse(err, one)
	}
	return err
}

// scope is what all the parts of a case under way have in common. Its fields do not change.
type scope struct {
	*Testbed
	scenario scenarios.Case
	// stop ends the case gracefully. calls outlives it, so that traffic can drain and faults be undone.
	stop, calls context.Context
	log         *caseLog
	outages     *outages
	sides       sides
	// harmless lists the async events that the case's single calls bring about.
	harmless []ibv.EventType
}

// execution steps through one case. Each of its parts guards what it owns, since the steps inside a `during` run
// beside their parent.
type execution struct {
	*scope
	links  *linkTable
	faults *faultStage
	totals *trafficTotals

	// judged counts the runs of each traffic step that have been held against its limits. It and checkUpFindings
	// are used by no step inside a `during`.
	judged          map[*trafficTotal]int64
	checkUpFindings []results.Finding
}

// newExecution takes a node for each of the scenario's sides, in order, or none for a case that cannot run.
func (p *Testbed) newExecution(ctx context.Context, scenario scenarios.Case, nodes []*Node, to Recorder) *execution {
	in := &scope{
		Testbed: p, scenario: scenario, stop: ctx, calls: context.WithoutCancel(ctx),
		log: &caseLog{recorder: to}, outages: &outages{}, harmless: plan.HarmlessEvents(scenario.Steps),
	}
	for i, node := range nodes {
		want := p.Wants.B
		if node == p.Nodes.A && !slices.Contains(nodes[:i], node) {
			want = p.Wants.A
		}
		in.sides = append(in.sides, newSide(in, scenario.AllSides()[i], node, want))
	}
	links := newLinkTable(in)
	return &execution{
		scope: in, links: links, faults: &faultStage{scope: in, links: links}, totals: &trafficTotals{},
		judged: map[*trafficTotal]int64{},
	}
}

// twoSided is an execution on the testbed's own two nodes that saves no record.
func (p *Testbed) twoSided(ctx context.Context, scenario scenarios.Case) *execution {
	return p.newExecution(ctx, scenario, []*Node{p.Nodes.A, p.Nodes.B}, nil)
}

func (x *execution) begin() {
	begin := results.Begin{Time: time.Now(), Scenario: x.scenario, Seed: x.Seed}
	var widest time.Duration
	for _, s := range x.sides {
		begin.Nodes.Set(s.name, s.node.Name)
		own := s.node.readClock().uncertainty
		begin.Uncertainty, widest = max(begin.Uncertainty, own+widest), max(widest, own)
	}
	x.log.add(results.Entry{Begin: &begin})
}

// perform runs the steps and records their outcome. It leaves links and faults as they are.
func (x *execution) perform() error {
	x.begin()
	at := place{stop: x.stop}
	err := x.prepare(at)
	if err == nil {
		err = x.steps(at, x.scenario.Steps)
	}
	if err == nil {
		err = x.sides.each(func(s *side) error { return s.checkLeaks(at, x.links.countOn(s), x.links.prefix == "") })
	}
	if err == nil && x.uneventful() {
		// Links that the scenario leaves are destroyed as part of it, since a destroy can fail too.
		err = x.links.disconnectAll(at, nil)
	}
	for _, s := range x.sides {
		s.wedgeAfter(0) // QPs that are only cleared away must not wedge the node for the next case.
	}
	x.finalLook(at)
	if reason, skipped := errors.AsType[provider.Unsupported](err); skipped && x.scenario.EveryRail {
		err = fmt.Errorf("it must run on every port, and cannot on this one: %s", string(reason))
	}
	x.conclude(err)
	return err
}

func (x *execution) uneventful() bool {
	record := x.log.snapshot()
	return len(record.Seen) == 0 && len(record.Staged) == 0
}

// finalLook reads every side's kernel log, and gathers evidence if anything failed unexpectedly.
func (x *execution) finalLook(at place) {
	// Sides may share a host, whose warnings only the first of them records. So if one must look, all do.
	if len(x.log.seen()) > 0 || slices.ContainsFunc(x.sides, func(s *side) bool { return !s.kernelQuiet.Load() }) {
		_ = x.sides.each(func(s *side) error { // A node that is lost is on record.
			_, err := s.look(at, protocol.LookRequest{})
			return err
		})
	}
	if len(x.log.seen()) == 0 {
		if x.log.saved() && x.totals.elapsed() >= leastCounted {
			_ = x.sides.each(func(s *side) error { return s.keepErrorCounters(at) })
		}
	} else if judged := x.log.judge(); judged.Verdict == results.VerdictFail {
		if l := x.links.madeBy(judged.Failure.ConnectStep); l != nil {
			x.recordRoute(l.sides(), l.Route)
		}
		x.log.noteFailure()
		x.gatherEvidence(at)
	}
}

// gatherEvidence keeps the present state of every side, in place of any earlier.
func (x *execution) gatherEvidence(at place) {
	_ = x.sides.each(func(s *side) error {
		evidence := s.evidence(at)
		x.log.amend(func(outcome *results.Outcome) { outcome.Evidence.Set(s.name, evidence) })
		return nil
	})
}

// conclude records how the steps ended.
func (x *execution) conclude(err error) {
	for _, own := range x.ownPauses(x.log.snapshot().Time) {
		x.log.notePause(own)
	}
	traffic := x.totals.results()
	x.log.amend(func(outcome *results.Outcome) { outcome.Traffic = traffic })
	for _, s := range x.sides {
		if calls := s.callTimings(); len(calls) > 0 {
			x.log.amend(func(outcome *results.Outcome) { outcome.Calls.Set(s.name, calls) })
		}
	}
	x.log.conclude(err)
}

// onStop acts if stop ends before release is called. An act that has begun is over when release returns.
func onStop(stop context.Context, act func()) (release func()) {
	done := make(chan struct{})
	prevent := context.AfterFunc(stop, func() {
		defer close(done)
		act()
	})
	return func() {
		if !prevent() {
			<-done
		}
	}
}
