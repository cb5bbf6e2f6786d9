package results_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/report/runtest"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const a, b = scenarios.SideA, scenarios.SideB

func pass() *runtest.Case { return runtest.Pass("stream", 1, 2) }

func at(ms int, side scenarios.Side, kind scenarios.FailureKind) results.Observation {
	return results.Observation{Kind: kind, Side: side, Time: runtest.Start.Add(time.Duration(ms) * time.Millisecond)}
}

func completion(ms int, side scenarios.Side, queue string, status ibv.Status) results.Observation {
	o := at(ms, side, scenarios.KindCompletion)
	o.Queue, o.Status = queue, &status
	return o
}

func event(ms int, side scenarios.Side, kind ibv.EventType) results.Observation {
	o := at(ms, side, scenarios.KindAsync)
	o.Event, o.Benign = &kind, !kind.IsError()
	return o
}

func with(c *runtest.Case, change func(*runtest.Case)) *runtest.Case {
	change(c)
	return c
}

func TestVerdicts(t *testing.T) {
	const retry = "IBV_WC_RETRY_EXC_ERR"
	warning := at(600, b, scenarios.KindKernel)
	warning.Detail = "WARNING in rxe_completer"
	quirk := results.QuirkExpect{Reason: "loses the status", Expect: pass().Expects(ibv.Flushed).Checks[0].Expect}
	for name, tc := range map[string]struct {
		record   *runtest.Case
		verdict  results.Verdict
		headline string
	}{
		"clean":                      {pass(), results.VerdictPass, ""},
		"a benign event":             {pass().Sees(event(1, a, ibv.EventGIDChange)), results.VerdictPass, ""},
		"an error":                   {pass().TimesOut(), results.VerdictFail, retry},
		"expected":                   {pass().TimesOut().Expects(ibv.RetryExceeded), results.VerdictReproduced, retry},
		"expected, and none came":    {pass().Expects(ibv.RetryExceeded), results.VerdictNotReproduced, "step 2 expected a: " + retry},
		"another than expected":      {pass().TimesOut().Expects(ibv.RemoteAccess), results.VerdictFail, retry},
		"a flush is not the error":   {pass().TimesOut().Completes(ibv.Flushed).Expects(ibv.Flushed), results.VerdictFail, retry},
		"an error after the check":   {pass().TimesOut().Expects(ibv.RetryExceeded).Completes(ibv.Fatal), results.VerdictFail, "IBV_WC_FATAL_ERR"},
		"the unnamed side is free":   {pass().TimesOut().Sees(event(900, b, ibv.EventQPFatal)).Expects(ibv.RetryExceeded), results.VerdictReproduced, retry},
		"an unnamed kernel warning":  {pass().TimesOut().Sees(warning).Expects(ibv.RetryExceeded), results.VerdictFail, "kernel warning"},
		"skipped":                    {pass().Skips("no atomics"), results.VerdictSkipped, "no atomics"},
		"the harness could not tell": {pass().Errs("refused"), results.VerdictError, "refused"},
		"a failure outranks that":    {pass().Errs("refused").TimesOut(), results.VerdictFail, retry},
		"killed":                     {with(pass(), func(c *runtest.Case) { c.Outcome = nil }), results.VerdictError, results.ReasonCutShort},
		"nothing moved": {
			with(pass(), func(c *runtest.Case) { c.Traffic().Sides.A.Completed = 0 }), results.VerdictError, "a traffic step moved no message",
		},
		"all was lost": {
			with(pass(), func(c *runtest.Case) { c.Traffic().Sides.B.Lost = 1000 }), results.VerdictError, "a traffic step moved no message",
		},
		"a named kernel warning": {
			with(pass().TimesOut().Sees(warning).Expects(ibv.RetryExceeded), func(c *runtest.Case) { c.Checks[0].Expect.Kernel = "rxe_completer" }),
			results.VerdictReproduced, retry,
		},
		"a side that must be quiet": {
			with(pass().TimesOut().Sees(event(900, b, ibv.EventQPFatal)).Expects(ibv.RetryExceeded), func(c *runtest.Case) {
				c.Checks[0].Expect.B = []scenarios.Outcome{{Kind: scenarios.KindNone}}
			}), results.VerdictFail, retry,
		},
		"a quirk": {
			with(pass().Completes(ibv.Flushed).Expects(ibv.LocalProtection), func(c *runtest.Case) { c.Checks[0].Quirks = []results.QuirkExpect{quirk} }),
			results.VerdictReproduced, "IBV_WC_WR_FLUSH_ERR",
		},
		"a miss with another try": {
			with(pass().Expects(ibv.RetryExceeded), func(c *runtest.Case) { c.Checks[0].Retried = true }).TimesOut().Expects(ibv.RetryExceeded),
			results.VerdictReproduced, retry,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := tc.record.Judged()
			assert.Equal(t, tc.verdict, c.Verdict)
			assert.Equal(t, tc.headline, c.Headline())
			assert.Equal(t, tc.verdict == results.VerdictFail, c.Cause == results.CauseUnknown)
		})
	}
}

func TestFirstError(t *testing.T) {
	type seen = []results.Observation
	// In each list, the one that must be taken comes first.
	for name, tc := range map[string]struct {
		uncertainty time.Duration
		seen        seen
	}{
		"the earlier":                   {0, seen{completion(10, b, "send", ibv.RemoteAccess), completion(90, a, "send", ibv.RetryExceeded)}},
		"an error over earlier flushes": {0, seen{completion(300, a, "send", ibv.RetryExceeded), completion(1, b, "receive", ibv.Flushed)}},
		"a flush if there is no other":  {0, seen{completion(5, a, "send", ibv.Flushed), event(1, a, ibv.EventGIDChange)}},
		"an error over an event":        {0, seen{completion(12, a, "send", ibv.RemoteAccess), event(10, b, ibv.EventQPAccessError)}},
		"an event that was well before": {0, seen{event(10, b, ibv.EventPortError), completion(40, a, "send", ibv.RetryExceeded)}},
		"unless the clocks cannot tell": {time.Second, seen{completion(40, a, "send", ibv.RetryExceeded), event(10, b, ibv.EventPortError)}},
		"an event over a stall":         {0, seen{event(12, b, ibv.EventCQError), at(10, a, scenarios.KindStall)}},
		"the requester's":               {0, seen{completion(12, a, "send", ibv.RemoteInvalid), completion(10, b, "receive", ibv.LocalLength)}},
		"an error over the kernel log":  {0, seen{at(900, a, scenarios.KindCorruption), at(1, a, scenarios.KindKernel)}},
	} {
		t.Run(name, func(t *testing.T) {
			record := pass()
			record.Uncertainty, record.Seen = tc.uncertainty, slices.Clone(tc.seen)
			for range 2 {
				c := record.Judged()
				require.NotNil(t, c.Failure)
				assert.Equal(t, tc.seen[0], *c.Failure)
				assert.Same(t, c.Failure, *c.Failures.Of(c.Failure.Side))
				slices.Reverse(record.Seen)
			}
		})
	}
}

func TestMessagesAreThoseOfTheFailingSide(t *testing.T) {
	record := pass()
	record.Traffic().Sides.B.Completed = 17
	assert.EqualValues(t, 1000, record.Judged().Messages)
	assert.EqualValues(t, 17, record.Sees(at(1, b, scenarios.KindStall)).Judged().Messages)
}

func TestTheCauseIsTheFirstFinding(t *testing.T) {
	record := pass().TimesOut()
	record.Aftermath.Findings = []results.Finding{{Cause: results.CausePeerDied}, {Cause: results.CauseLinkErrors}}
	assert.Equal(t, results.CausePeerDied, record.Judged().Cause)
}
