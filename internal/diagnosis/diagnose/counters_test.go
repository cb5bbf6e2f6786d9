package diagnose

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"verbstress/internal/node/host"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// observedOn is a failed case between two devices of a driver.
func observedOn(driver string, failure *results.Observation, change func(a, b *results.Evidence)) *Observations {
	failed := record(failure, change)
	failed.Endpoints.A.Driver, failed.Endpoints.B.Driver = driver, driver
	return &proberOfCase(twoNodes(), failed).Observations
}

func TestAStallIsALostCompletionOnlyIfRetriesWouldHaveShown(t *testing.T) {
	const gap = "siw shows no counter of retries"
	moved := func(name string) func(a, _ *results.Evidence) {
		return func(a, _ *results.Evidence) {
			a.Counters = []results.CounterChange{{Name: name, Delta: 9, Error: true}}
		}
	}
	for name, test := range map[string]struct {
		driver string
		change func(a, b *results.Evidence)
		want   results.Cause
	}{
		"quiet":      {"bnxt_en", func(_, _ *results.Evidence) {}, results.CauseLostCompletion},
		"retried":    {"bnxt_en", moved("to_retransmits"), results.CauseUnknown},
		"blind here": {"siw", func(a, _ *results.Evidence) { a.CountersUnavailable = gap }, results.CauseUnknown},
		"blind peer": {"siw", func(_, b *results.Evidence) { b.CountersUnavailable = gap }, results.CauseUnknown},
	} {
		o := observedOn(test.driver, &results.Observation{Kind: scenarios.KindStall, Side: sideA}, test.change)
		assert.Equal(t, test.want, Judge(o)[0].Cause, "%s, from the record", name)

		o.Case.Failure.Posted, o.Case.Tallies.A.Posted = new(int64(1)), 1
		o.Case.Evidence.A.QPs[0].Attr.MaxRdAtomic, o.Paths = 1, healthy().Paths
		assert.Equal(t, test.want, Judge(o)[0].Cause, "%s, after probes", name)
	}
}

func TestQPsThatAwaitTheirConnectionAreNotBlamedForIt(t *testing.T) {
	for call, want := range map[string]results.Cause{"": results.CausePeerNotReady, "rdma_accept": results.CauseUnknown} {
		stall := &results.Observation{Kind: scenarios.KindStall, Side: sideA, Call: call}
		o := observedOn("mlx5_core", stall, func(_, b *results.Evidence) { b.QPs[0].State = new(ibv.QPInit) })
		assert.Equal(t, want, Judge(o)[0].Cause, call)
	}
}

func TestFlushesAreNoFailureOfAQPsOwn(t *testing.T) {
	for failed, want := range map[uint64]results.Cause{0: results.CausePeerNotReady, 1: results.CauseUnknown} {
		o := observedOn("mlx5_core", completion(ibv.RetryExceeded), func(_, b *results.Evidence) {
			b.QPs[0].State = new(ibv.QPError)
			reading := func(errors, flushes uint64) host.Counters {
				return host.Counters{Driver: "mlx5_core", Values: map[string]uint64{
					"resp_cqe_error": errors, "resp_cqe_flush_error": flushes,
				}}
			}
			b.Counters = append(b.Counters, host.CounterChanges(reading(0, 0), reading(64+failed, 64))...)
		})
		assert.Equal(t, want, Judge(o)[0].Cause)
	}
}
