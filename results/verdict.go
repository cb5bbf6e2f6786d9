package results

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"verbstress/scenarios"
)

// Verdict is the judgement on a case.
type Verdict string

// The verdicts.
const (
	VerdictPass          Verdict = "pass"
	VerdictFail          Verdict = "fail"
	VerdictReproduced    Verdict = "reproduced"
	VerdictNotReproduced Verdict = "not-reproduced"
	VerdictSkipped       Verdict = "skipped"
	// VerdictError means that the harness could not tell.
	VerdictError Verdict = "error"
)

// The reasons of a case that was under way when its run was killed, or was told to stop.
const (
	ReasonCutShort    = "the run ended during this case"
	ReasonInterrupted = "interrupted"
)

// Unexpected says whether the verdict is fail, not-reproduced or error.
func (v Verdict) Unexpected() bool {
	return v == VerdictFail || v == VerdictNotReproduced || v == VerdictError
}

// Case is the result of a case. It follows from the record alone.
type Case struct {
	Scenario string           `json:"scenario"`
	Params   scenarios.Params `json:"params"`
	// Changed is as in scenarios.Case.
	Changed []string `json:"-"`
	Seed    uint64   `json:"seed"`
	// Sides lists the sides in order, unless they are a and b.
	Sides []scenarios.Side `json:"sides,omitempty"`
	// Between is the two sides that the result is about, unless they are a and b: those of the link that failed, or
	// else of the first link that the failing side, if there is one, is on.
	Between   [2]scenarios.Side `json:"between,omitzero"`
	Nodes     Pair[string]      `json:"nodes"`
	Endpoints Pair[Endpoint]    `json:"endpoints"`
	Started   time.Time         `json:"started"`
	Elapsed   time.Duration     `json:"elapsed_ns"`

	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason,omitempty"`
	// Messages counts the completed send requests of the side that the failure names, or else of each link's first side.
	Messages int64   `json:"messages"`
	Metrics  Metrics `json:"metrics"`
	// Lost, Repeated and Reordered count all sides' UC and UD messages.
	Lost      int64 `json:"lost"`
	Repeated  int64 `json:"repeated"`
	Reordered int64 `json:"reordered"`

	// Failure is the first real error of any side, and Failures each side's own.
	Failure       *Observation       `json:"failure,omitempty"`
	Failures      Pair[*Observation] `json:"failures,omitzero"`
	Cause         Cause              `json:"cause,omitempty"`
	Findings      []Finding          `json:"findings,omitempty"`
	Canary        Verdict            `json:"canary,omitempty"`
	CanaryFailure string             `json:"canary_failure,omitempty"`
	Recovery      Recovery           `json:"recovery,omitempty"`
	// Probes are the short cases that Findings rest on.
	Probes []CaseRecord `json:"-"`

	Staged []Staged `json:"staged,omitempty"`
	// Timeline holds all sides' observations in order of time.
	Timeline []Observation   `json:"timeline,omitempty"`
	Evidence Pair[*Evidence] `json:"evidence,omitzero"`
	Consoles []Console       `json:"consoles,omitempty"`
	CMLinks  []CMLink        `json:"cm_links,omitempty"`
	// ErrorCounters are those that moved in a case where nothing failed.
	ErrorCounters Pair[[]CounterChange]        `json:"error_counters,omitzero"`
	LastCalls     Pair[*JournalCall]           `json:"last_calls,omitzero"`
	Traffic       []StepResult                 `json:"traffic,omitempty"`
	Intervals     []Interval                   `json:"intervals,omitempty"`
	Calls         Pair[map[string]Percentiles] `json:"calls,omitzero"`
	QPNumbers     Pair[*QPNumbers]             `json:"qp_numbers,omitzero"`
	Notes         []string                     `json:"notes,omitempty"`
	// Trace is set if the case is a process of a traced program.
	Trace *Trace `json:"trace,omitempty"`
}

// Name is the scenario's with the parameters, as in "pingpong size=64".
func (c *Case) Name() string { return strings.TrimSpace(c.Scenario + " " + c.Params.String()) }

// ShortName leaves out the parameters that have their defaults.
func (c *Case) ShortName() string {
	return strings.TrimSpace(c.Scenario + " " + c.Params.Only(c.Changed).String())
}

// AllSides lists the case's sides, in order.
func (c *Case) AllSides() []scenarios.Side { return scenarios.Case{Sides: c.Sides}.AllSides() }

// Ends is the two sides that the result is about.
func (c *Case) Ends() [2]scenarios.Side { return cmp.Or(c.Between, Sides()) }

// Modelled says whether any side ran on a modelled adapter.
func (c *Case) Modelled() bool { return c.anyEndpoint(func(e Endpoint) bool { return e.Modelled }) }

func (c *Case) anyEndpoint(holds func(Endpoint) bool) bool {
	return slices.ContainsFunc(c.AllSides(), func(side scenarios.Side) bool { return holds(c.Endpoints.Get(side)) })
}

// WasCutShort tells an error that is due to the run's end, and says nothing of the nodes.
func (c *Case) WasCutShort() bool {
	return c.Verdict == VerdictError && (c.Reason == ReasonCutShort || c.Reason == ReasonInterrupted)
}

// Headline says in a few words why the case has its verdict. It is empty for a pass.
func (c *Case) Headline() string {
	switch {
	case c.Failure == nil:
		return c.Reason
	case c.Failure.Injected:
		return c.Failure.Title() + " INJECTED"
	case c.Modelled():
		return c.Failure.Title() + " (modelled)"
	}
	return c.Failure.Title()
}

// StepResult is a traffic step with its metrics in place of its histogram.
type StepResult struct {
	Traffic
	Metrics Metrics `json:"metrics"`
}

// Judge works out the result of a case.
func (r CaseRecord) Judge() Case {
	outcome := cmp.Or(r.Outcome, &Outcome{Time: r.Time, Error: ReasonCutShort})
	c := Case{
		Scenario: r.Scenario.Name, Params: scenarios.Params{}, Seed: r.Seed, Nodes: r.Nodes, Endpoints: r.Endpoints,
		Started: r.Time, Elapsed: outcome.Time.Sub(r.Time), Staged: r.Staged, Evidence: outcome.Evidence,
		LastCalls: r.LastCalls, Consoles: r.Consoles, Sides: r.Scenario.Sides, Changed: r.Scenario.Changed,
		CMLinks: outcome.CMLinks, ErrorCounters: outcome.ErrorCounters, Trace: outcome.Trace,
		Intervals: r.Intervals, Calls: outcome.Calls, QPNumbers: outcome.QPNumbers, Notes: slices.Clone(outcome.Notes),
		Timeline: slices.SortedStableFunc(slices.Values(r.Seen), func(a, b Observation) int {
			return a.Time.Compare(b.Time)
		}),
	}
	maps.Copy(c.Params, r.Scenario.Params)
	maps.Copy(c.Params, outcome.Params)
	for _, pause := range outcome.Pauses {
		c.Notes = append(c.Notes, pause.String()+" during this case")
	}
	r.decide(&c, outcome)
	if ends := r.endsOf(c.Failure); ends != Sides() {
		c.Between = ends
	}
	if after := r.Aftermath; after != nil {
		c.Canary, c.Recovery, c.Findings, c.Probes = after.Canary, after.Recovery, after.Findings, after.Probes
		c.CanaryFailure = after.CanaryFailure
	}
	if c.Modelled() {
		c.Findings = AsModelled(c.Findings)
	}
	c.count(outcome.Traffic)
	if c.Verdict == VerdictFail {
		c.Cause = CauseUnknown
		if len(c.Findings) > 0 {
			c.Cause = c.Findings[0].Cause
		}
	}
	if note := sizeCleared(c); note != "" {
		c.Notes = append(c.Notes, note)
	}
	return c
}

func (r CaseRecord) decide(c *Case, outcome *Outcome) {
	expected, unexpected, missed := r.sift(c)
	if missed != nil {
		c.Reason = fmt.Sprintf("step %s expected %s", missed.Step, missed.wanted())
	}
	doubt := r.doubt(unexpected, outcome.Pauses)
	switch {
	case doubt != "":
		c.Verdict, c.Reason = VerdictError, doubt
	case len(unexpected) > 0:
		c.Verdict = VerdictFail
		c.blame(unexpected, r.Uncertainty)
	case outcome.Skipped != "":
		c.Verdict, c.Reason = VerdictSkipped, outcome.Skipped
	case outcome.Error != "":
		c.Verdict, c.Reason = VerdictError, outcome.Error
	case missed != nil && len(outcome.Pauses) > 0:
		c.Verdict, c.Reason = VerdictError, fmt.Sprintf("%s, but %s, so the case shows nothing", c.Reason, outcome.Pauses[0])
	case missed != nil:
		c.Verdict = VerdictNotReproduced
	case len(expected) > 0:
		c.Verdict = VerdictReproduced
		c.blame(expected, r.Uncertainty)
	case slices.ContainsFunc(outcome.Traffic, func(t Traffic) bool { return !t.moved() && !r.cutOff(t) }):
		c.Verdict, c.Reason = VerdictError, "a traffic step moved no message"
	default:
		c.Verdict = VerdictPass
	}
}

// endsOf finds the two sides that a failure, which may be nil, is about.
func (r CaseRecord) endsOf(failure *Observation) (ends [2]scenarios.Side) {
	sides := r.Scenario.AllSides()
	if len(r.Scenario.Sides) == 0 {
		return Sides()
	}
	side := sides[0]
	if failure != nil {
		if step := scenarios.StepAt(r.Scenario.Steps, failure.ConnectStep); step != nil && step.Connect != nil {
			return step.Connect.Ends()
		}
		side = failure.Side
	}
	scenarios.Walk(r.Scenario.Steps, func(step *scenarios.Step) {
		if c := step.Connect; ends[0] == "" && c != nil && (failure == nil || c.Ends()[0] == side || c.Ends()[1] == side) {
			ends = c.Ends()
		}
	})
	if side == sides[0] {
		side = sides[len(sides)-1]
	}
	return cmp.Or(ends, [2]scenarios.Side{sides[0], side})
}

// cutOff holds for a link whose count the scenario itself cut short, where other traffic shows that messages do move.
// A killed worker takes its count with it, and QPs that go under traffic may do so before their first completion.
func (r CaseRecord) cutOff(t Traffic) bool {
	movedBeside := func(other Traffic) bool { return other.Step == t.Step && other.moved() }
	return slices.ContainsFunc(r.Staged, func(s Staged) bool {
		switch side, kind := s.Fault.Side, s.Fault.Kind; {
		case side != t.Ends()[0] && side != t.Ends()[1]:
			return false
		case kind == scenarios.FaultQPDestroy || kind == scenarios.FaultQPReset:
			return strings.HasPrefix(s.Step, t.Step+".") && t.Sides.Get(side).Posted > 0 &&
				slices.ContainsFunc(r.Outcome.Traffic, Traffic.moved)
		default:
			return kind == scenarios.FaultKill && slices.ContainsFunc(r.Outcome.Traffic, movedBeside)
		}
	})
}

func (t Traffic) moved() bool {
	first, second := t.tallies()
	return first.Completed > second.Lost || second.Completed > first.Lost
}

// sift parts the observations that met an expectation from the failures that nothing allows.
func (r CaseRecord) sift(c *Case) (expected, unexpected []Observation, missed *Check) {
	excused := make([]bool, len(r.Seen))
	for _, check := range r.Checks {
		met, note := check.Met(r.Seen)
		if note != "" && !slices.Contains(c.Notes, note) {
			c.Notes = append(c.Notes, note)
		}
		if !met && !check.Retried {
			missed = cmp.Or(missed, &check)
			continue
		}
		for i, o := range check.covered(r.Seen) {
			if !check.excuses(o, r.Staged) {
				continue
			}
			excused[max(check.From, 0)+i] = true
			if met {
				expected = append(expected, o)
			}
		}
	}
	for i, o := range r.Seen {
		if !excused[i] && !o.Benign {
			unexpected = append(unexpected, o)
		}
	}
	return expected, unexpected, missed
}

func (c *Case) blame(seen []Observation, uncertainty time.Duration) {
	c.Failure = first(seen, uncertainty)
	for _, side := range c.AllSides() {
		c.Failures.Set(side, first(failures(onSide(seen, side)), 0))
	}
	c.Failures.Set(c.Failure.Side, c.Failure)
	// An oops kills the task that it strikes, or leaves its locks held.
	for _, o := range onSide(c.Timeline, c.Failure.Side) {
		if kind := c.Failure.Kind; kind == scenarios.KindCrash || kind == scenarios.KindHang ||
			kind == scenarios.KindNodeLost {
			c.Failure.Oops = cmp.Or(c.Failure.Oops, o.Oops)
		}
	}
}

func (c *Case) count(traffic []Traffic) {
	software := c.anyEndpoint(Endpoint.IsSoftware)
	// A case that passes has findings only where its QPs sat waiting, which is not the CPU's doing.
	waited := c.Verdict == VerdictPass && len(c.Findings) > 0
	measure := func(traffic ...Traffic) Metrics {
		metrics := Measure(traffic...)
		metrics.CPULimited = !waited && (metrics.CPULimited || software && metrics.MessagesPerSecond > 0)
		return metrics
	}
	for _, t := range traffic {
		first, second := t.tallies()
		if c.Failure != nil {
			c.Messages += t.Sides.Get(c.Failure.Side).Completed
		} else {
			c.Messages += first.Completed
		}
		c.Lost += first.Lost + second.Lost
		c.Repeated += first.Repeated + second.Repeated
		c.Reordered += first.Reordered + second.Reordered
		step := StepResult{Traffic: t, Metrics: measure(t)}
		step.Latency = nil
		c.Traffic = append(c.Traffic, step)
	}
	if len(traffic) == 1 {
		c.Metrics = c.Traffic[0].Metrics
	} else {
		c.Metrics = measure(traffic...)
	}
}

// sizeCleared notes when a device that stays broken had carried messages at least as long, with fewer QPs
// destroyed. A sweep alone would blame the size.
func sizeCleared(c Case) string {
	if c.Failure == nil || c.Failure.Size == nil || c.Recovery != RecoveryWedged {
		return ""
	}
	for _, passed := range c.Traffic {
		if !passed.Failed && passed.Size >= *c.Failure.Size && passed.QPsDestroyed < c.Failure.QPsDestroyed {
			return fmt.Sprintf("the failure follows the QP count, not the size: size %d passed, size %d failed after %d "+
				"more QPs had been destroyed, and one byte now fails too",
				passed.Size, *c.Failure.Size, c.Failure.QPsDestroyed-passed.QPsDestroyed)
		}
	}
	return ""
}
