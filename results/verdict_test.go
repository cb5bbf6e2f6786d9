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

// lostB expects side a's timeout, and also loses side b's node.
func lostB() *runtest.Case {
	return pass().TimesOut().Sees(at(9000, b, scenarios.KindNodeLost)).Expects(ibv.RetryExceeded)
}

func freezes(c *runtest.Case, side scenarios.Side) *runtest.Case {
	c.Staged = append(c.Staged, results.Staged{Fault: scenarios.Fault{Kind: scenarios.FaultFreeze, Side: side}})
	return c
}

func paused(c *runtest.Case) *runtest.Case {
	c.Outcome.Pauses = []results.Pause{{From: runtest.Start.Add(time.Second), To: runtest.Start.Add(12 * time.Second)}}
	return c
}

func TestVerdicts(t *testing.T) {
	const retry = "IBV_WC_RETRY_EXC_ERR"
	warning := at(600, b, scenarios.KindKernel)
	warning.Detail = "WARNING in rxe_completer"
	const unmoved = "a traffic step moved no message"
	// tornDown adds a step 3 that completes nothing, and destroys its QPs at the given step.
	tornDown := func(step string, completedBefore int64) *runtest.Case {
		return with(pass(), func(c *runtest.Case) {
			c.Traffic().Sides.A.Completed = completedBefore
			unfinished := results.Traffic{Step: "3"}
			unfinished.Sides.A.Posted = 16
			c.Outcome.Traffic = append(c.Outcome.Traffic, unfinished)
			c.Staged = []results.Staged{{Step: step, Fault: scenarios.Fault{Kind: scenarios.FaultQPDestroy, Side: a}}}
		})
	}
	quirk := results.QuirkExpect{Reason: "loses the status", Expect: pass().Expects(ibv.Flushed).Checks[0].Expect}
	for name, tc := range map[string]struct {
		record   *runtest.Case
		verdict  results.Verdict
		headline string
	}{
		"clean":          {pass(), results.VerdictPass, ""},
		"a benign event": {pass().Sees(event(1, a, ibv.EventGIDChange)), results.VerdictPass, ""},
		"an error":       {pass().TimesOut(), results.VerdictFail, retry},
		"expected":       {pass().TimesOut().Expects(ibv.RetryExceeded), results.VerdictReproduced, retry},
		"expected, and none came": {
			pass().Expects(ibv.RetryExceeded), results.VerdictNotReproduced, "step 2 expected a: " + retry,
		},
		"another than expected": {pass().TimesOut().Expects(ibv.RemoteAccess), results.VerdictFail, retry},
		"a flush is not the error": {
			pass().TimesOut().Completes(ibv.Flushed).Expects(ibv.Flushed), results.VerdictFail, retry,
		},
		"an error after the check": {
			pass().TimesOut().Expects(ibv.RetryExceeded).Completes(ibv.Fatal), results.VerdictFail, "IBV_WC_FATAL_ERR",
		},
		"the unnamed side is free": {
			pass().TimesOut().Sees(event(900, b, ibv.EventQPFatal)).Expects(ibv.RetryExceeded), results.VerdictReproduced, retry,
		},
		"an unnamed kernel warning": {
			pass().TimesOut().Sees(warning).Expects(ibv.RetryExceeded), results.VerdictFail, "kernel warning",
		},
		"skipped":                    {pass().Skips("no atomics"), results.VerdictSkipped, "no atomics"},
		"the harness could not tell": {pass().Errs("refused"), results.VerdictError, "refused"},
		"a failure outranks that":    {pass().Errs("refused").TimesOut(), results.VerdictFail, retry},
		"killed": {with(pass(), func(c *runtest.Case) {
			c.Outcome = nil
		}), results.VerdictError, results.ReasonCutShort},
		"nothing moved": {
			with(pass(), func(c *runtest.Case) {
				c.Traffic().Sides.A.Completed = 0
			}), results.VerdictError, unmoved,
		},
		"QPs went before their first completion": {tornDown("3.1", 1000), results.VerdictPass, ""},
		"QPs went, and nothing had ever moved":   {tornDown("3.1", 0), results.VerdictError, unmoved},
		"QPs went after a step that moved none":  {tornDown("4", 1000), results.VerdictError, unmoved},
		"all was lost": {
			with(pass(), func(c *runtest.Case) {
				c.Traffic().Sides.B.Lost = 1000
			}), results.VerdictError, unmoved,
		},
		"a named kernel warning": {
			with(pass().TimesOut().Sees(warning).Expects(ibv.RetryExceeded), func(c *runtest.Case) {
				c.Checks[0].Expect.Kernel = "rxe_completer"
			}),
			results.VerdictReproduced, retry,
		},
		"corruption beside the expected": {
			pass().TimesOut().Sees(at(900, b, scenarios.KindCorruption)).Expects(ibv.RetryExceeded), results.VerdictFail,
			"corruption",
		},
		"a crash beside it": {
			pass().TimesOut().Sees(at(900, b, scenarios.KindCrash)).Expects(ibv.RetryExceeded), results.VerdictFail, "crash",
		},
		"a hang beside it": {
			pass().TimesOut().Sees(at(900, a, scenarios.KindHang)).Expects(ibv.RetryExceeded), results.VerdictFail, "hang",
		},
		"a leak beside it": {
			pass().TimesOut().Sees(at(900, a, scenarios.KindLeak)).Expects(ibv.RetryExceeded), results.VerdictFail, "leak",
		},
		"a failed poll with it": {
			pass().TimesOut().Sees(at(900, a, scenarios.KindPoll)).Expects(ibv.RetryExceeded), results.VerdictFail, "poll",
		},
		"a dead device beside it": {
			pass().TimesOut().Sees(event(900, b, ibv.EventDeviceFatal)).Expects(ibv.RetryExceeded), results.VerdictFail,
			"IBV_EVENT_DEVICE_FATAL",
		},
		"a lost node beside it":  {lostB(), results.VerdictFail, "node-lost"},
		"a node that was frozen": {freezes(lostB(), b), results.VerdictReproduced, retry},
		"but not the other node": {freezes(lostB(), a), results.VerdictFail, "node-lost"},
		"nor one that panicked": {with(freezes(lostB(), b), func(c *runtest.Case) {
			c.Seen[1].Oops = "BUG: x"
		}), results.VerdictFail, "BUG: x"},
		"a lost node that is named": {
			with(lostB(), func(c *runtest.Case) { c.Checks[0].Expect.B = []scenarios.Outcome{{Kind: scenarios.KindNodeLost}} }),
			results.VerdictReproduced, retry,
		},
		"corruption in an earlier try": {
			with(pass().Sees(at(1, b, scenarios.KindCorruption)).Expects(ibv.RetryExceeded), func(c *runtest.Case) {
				c.Checks[0].Retried = true
			}).
				TimesOut().Expects(ibv.RetryExceeded), results.VerdictFail, "corruption",
		},
		"an oops names the crash": {
			pass().Sees(at(5, b, scenarios.KindCrash)).Sees(results.Observation{Kind: scenarios.KindKernel, Side: b,
				Oops: "BUG: x"}),
			results.VerdictFail, "BUG: x",
		},
		"a timeout while we stood still": {
			paused(pass().Sees(completion(3000, a, "send", ibv.RetryExceeded))), results.VerdictError,
			"verbstress itself was stopped or starved of CPU for 11 s, which may have caused the " + retry +
				" that followed; run the case again",
		},
		"one long after": {
			paused(pass().Sees(completion(60000, a, "send", ibv.RetryExceeded))), results.VerdictFail, retry,
		},
		"corruption meanwhile": {
			paused(pass().Sees(at(3000, a, scenarios.KindCorruption))), results.VerdictFail, "corruption",
		},
		"a node that died meantime": {paused(lostB()), results.VerdictFail, "node-lost"},
		"a pause that did no harm":  {paused(pass()), results.VerdictPass, ""},
		"a side that must be quiet": {
			with(pass().TimesOut().Sees(event(900, b, ibv.EventQPFatal)).Expects(ibv.RetryExceeded), func(c *runtest.Case) {
				c.Checks[0].Expect.B = []scenarios.Outcome{{Kind: scenarios.KindNone}}
			}), results.VerdictFail, retry,
		},
		"a quirk": {
			with(pass().Completes(ibv.Flushed).Expects(ibv.LocalProtection), func(c *runtest.Case) {
				c.Checks[0].Quirks = []results.QuirkExpect{quirk}
			}),
			results.VerdictReproduced, "IBV_WC_WR_FLUSH_ERR",
		},
		"a miss with another try": {
			with(pass().Expects(ibv.RetryExceeded), func(c *runtest.Case) {
				c.Checks[0].Retried = true
			}).TimesOut().Expects(ibv.RetryExceeded),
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
		"the earlier": {
			0, seen{completion(10, b, "send", ibv.RemoteAccess), completion(90, a, "send", ibv.RetryExceeded)},
		},
		"an error over earlier flushes": {
			0, seen{completion(300, a, "send", ibv.RetryExceeded), completion(1, b, "receive", ibv.Flushed)},
		},
		"a flush if there is no other": {0, seen{completion(5, a, "send", ibv.Flushed), event(1, a, ibv.EventGIDChange)}},
		"an error over an event": {
			0, seen{completion(12, a, "send", ibv.RemoteAccess), event(10, b, ibv.EventQPAccessError)},
		},
		"an event that was well before": {
			0, seen{event(10, b, ibv.EventPortError), completion(40, a, "send", ibv.RetryExceeded)},
		},
		"unless the clocks cannot tell": {
			time.Second, seen{completion(40, a, "send", ibv.RetryExceeded), event(10, b, ibv.EventPortError)},
		},
		"an event over a stall": {0, seen{event(12, b, ibv.EventCQError), at(10, a, scenarios.KindStall)}},
		"the requester's": {
			0, seen{completion(12, a, "send", ibv.RemoteInvalid), completion(10, b, "receive", ibv.LocalLength)},
		},
		"an error over the kernel log": {0, seen{at(900, a, scenarios.KindCorruption), at(1, a, scenarios.KindKernel)}},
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
