//go:build lab

package runner_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/results"
	"verbstress/scenarios"
)

func expectsFailure(c scenarios.Case) (expects bool) {
	scenarios.Walk(c.Steps, func(step *scenarios.Step) { expects = expects || step.Expect != nil })
	return expects
}

// runSuites requires each case to pass, or to reproduce what it expects, unless the quirk table skips it.
func runSuites(t *testing.T, names ...string) map[string][]results.Case {
	t.Helper()
	p, reproduced := guestPair(t), map[string][]results.Case{}
	for _, scenario := range builtin(t, names...) {
		c := judged(t, p, scenario)
		switch {
		case c.Verdict == results.VerdictSkipped:
			assert.Contains(t, c.Reason, "rxe in Linux", c.Name())
		case !expectsFailure(scenario):
			assert.Equal(t, results.VerdictPass, c.Verdict, why(c))
		case assert.Equal(t, results.VerdictReproduced, c.Verdict, why(c)):
			injects := slices.ContainsFunc(c.Staged, func(s results.Staged) bool { return s.Fault.Kind.Level() == scenarios.LevelInjected })
			assert.Equal(t, injects, c.Failure.Injected, c.Name())
			assert.NotContains(t, strings.Join(c.Notes, "\n"), "did not hold", c.Name())
			reproduced[c.Scenario] = append(reproduced[c.Scenario], c)
		}
	}
	return reproduced
}

func TestFaults(t *testing.T) {
	reproduced := runSuites(t, "faults")
	assert.GreaterOrEqual(t, len(reproduced), 30)
	for _, cases := range reproduced {
		assert.Equal(t, results.VerdictPass, cases[0].Canary, cases[0].Name())
	}

	require.Len(t, reproduced["firewall"], 1)
	c := reproduced["firewall"][0]
	assert.EqualValues(t, 3*4096<<16, c.Failure.Nominal)
	assert.Positive(t, c.Failure.After)
	assert.Equal(t, [2]results.Liveness{results.Alive, results.Alive}, [2]results.Liveness{c.Evidence.B.Node, c.Evidence.B.Process})
	assert.Equal(t, "IBV_QPS_ERR IBV_QPS_RTS", c.Evidence.A.QPs[0].State.String()+" "+c.Evidence.B.QPs[0].State.String())
	assert.Contains(t, c.Evidence.A.Counters, results.CounterChange{Name: "retry_exceeded_err", Delta: 1, Error: true})
	assert.Len(t, c.Evidence.A.LastRequests, 4)
	assert.True(t, slices.ContainsFunc(c.Timeline, results.Observation.IsFlush))
}

func TestIncidents(t *testing.T) {
	reproduced := runSuites(t, "incidents")
	require.Len(t, reproduced, 5)

	stops := reproduced["send-queue-stops"]
	require.Len(t, stops, 2)
	for i, want := range []string{"completed and never woken", "never completed"} {
		assert.Contains(t, stops[i].Failure.Detail, want)
		assert.Equal(t, [2]int64{128, 0}, [2]int64{*stops[i].Failure.Posted, *stops[i].Failure.Completed})
	}

	frozen := reproduced["freeze-at-open"][0].Failure
	_, journal, _ := strings.Cut(frozen.Detail, "its own journal: ")
	// The guest was thawed afterwards, and its worker may have announced one call more.
	assert.Contains(t, shell(t, 2, "tail -n 2 "+journal), " ibv_open_device\n")

	wedged := reproduced["srq-poll-error"][0]
	assert.EqualValues(t, 5000, *wedged.Failure.Size)
	assert.Equal(t, results.RecoveryWedged, wedged.Recovery)
	assert.Contains(t, strings.Join(wedged.Notes, "\n"), "the failure follows the QP count, not the size")
}

func TestAReadWithNoDataIsCaughtTwice(t *testing.T) {
	reproduced := runSuites(t, "rxe-k1-empty-read")["rxe-k1-empty-read"]
	require.Len(t, reproduced, 1)
	assert.Contains(t, reproduced[0].Failure.Detail, "never written")
	assert.True(t, slices.ContainsFunc(reproduced[0].Timeline, func(o results.Observation) bool { return o.Kind == scenarios.KindKernel }))
}
