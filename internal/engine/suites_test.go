//go:build lab

package engine_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/diagnosis/diagnose"
	"verbstress/internal/lab"
	"verbstress/results"
	"verbstress/scenarios"
)

// skipsOnRXE matches a skip by the quirk table, or for want of ODP, of an mlx4, or of more than the two shared guests.
const skipsOnRXE = "rxe in Linux|on-demand paging|such as --adapter mlx4|it has 4 sides"

// runSuites runs between the shared guests.
func runSuites(t *testing.T, names ...string) map[string][]results.Case {
	t.Helper()
	return asExpected(t, guestPair(t), skipsOnRXE, builtin(t, names...))
}

// runStaged is runSuites without the control cases, which the long suites have.
func runStaged(t *testing.T, names ...string) map[string][]results.Case {
	t.Helper()
	staged := slices.DeleteFunc(builtin(t, names...), func(c scenarios.Case) bool { return c.Params["control"] == "true" })
	return asExpected(t, guestPair(t), skipsOnRXE, staged)
}

func TestEveryOperationInEveryPattern(t *testing.T) { runSuites(t, "smoke", "operations", "psn-wrap") }

func TestLoadShapesOnRXE(t *testing.T) { testLoadShapes(t, guestPair(t)) }

func TestTrafficThatNeedsAKernel(t *testing.T) {
	p := guestPair(t)
	shell(t, 1, "echo 8 >/proc/sys/vm/nr_hugepages")
	for steps, messages := range map[string]int64{
		"- connect: {mrs: 9, a: {huge_pages: true}}\n- traffic: {op: read, size: 2K, iters: 30}": 30,
		"- connect: {via: cm, qps: 70}\n- traffic: {op: read, iters: 1}":                         70,
	} {
		got := judged(t, p, written(t, steps))
		assert.Equal(t, results.VerdictPass, got.Verdict, why(got))
		assert.Equal(t, messages, got.Messages, steps)
	}
	got := judged(t, p, written(t, `
- connect: {recv_depth: 128, transport: ud}
- fault: {side: a, kind: netem, duplicate: 100%}
- traffic: {max_loss: 50%, iters: 5}`))
	assert.Equal(t, results.VerdictPass, got.Verdict, why(got))
	assert.Positive(t, got.Repeated)
}

func TestFaults(t *testing.T) {
	reproduced := runStaged(t, "faults")
	assert.GreaterOrEqual(t, len(reproduced), 30)
	for _, cases := range reproduced {
		assert.Equal(t, results.VerdictPass, cases[0].Canary, cases[0].Name())
	}

	require.Len(t, reproduced["firewall"], 1)
	c := reproduced["firewall"][0]
	assert.EqualValues(t, 3*4096<<16, c.Failure.Nominal)
	assert.Positive(t, c.Failure.After)
	assert.Equal(t, [2]results.Liveness{results.Alive, results.Alive},
		[2]results.Liveness{c.Evidence.B.Node, c.Evidence.B.Process})
	assert.Equal(t, "IBV_QPS_ERR IBV_QPS_RTS", c.Evidence.A.QPs[0].State.String()+" "+c.Evidence.B.QPs[0].State.String())
	assert.Contains(t, c.Evidence.A.Counters, results.CounterChange{Name: "retry_exceeded_err", Delta: 1, Error: true})
	assert.Len(t, c.Evidence.A.LastRequests, 4)
	assert.True(t, slices.ContainsFunc(c.Timeline, results.Observation.IsFlush))
}

func TestIncidents(t *testing.T) {
	reproduced := runStaged(t, "incidents")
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
	assert.True(t, slices.ContainsFunc(reproduced[0].Timeline, func(o results.Observation) bool {
		return o.Kind == scenarios.KindKernel
	}))
}

func TestLibrdmacmWorksAgainAfterALinkWasDown(t *testing.T) {
	p := guestPair(t)
	for _, steps := range []string{
		"- connect: {via: cm}\n- disconnect\n- fault: {kind: link-down, side: b}\n- heal\nrisk: disruptive",
		"- connect: {via: cm}\n- traffic: {iters: 1}",
	} {
		got := judged(t, p, written(t, steps))
		assert.Equal(t, results.VerdictPass, got.Verdict, why(got))
	}
}

func TestIWARPConnectsByItself(t *testing.T) {
	t.Parallel()
	p := ownPair(t, lab.Config{Adapter: "siw"})
	reproduced := asExpected(t, p, "iWARP has no|has no atomics", builtin(t, "smoke", "bad-rkey", "cm-rejected"))
	require.Len(t, reproduced, 2)
	assert.Equal(t, results.VerdictPass, reproduced["bad-rkey"][0].Canary)

	p.Diagnose = diagnose.WithProbes
	c := judged(t, p, written(t, "- connect: {}\n- fault: {kind: deregister-mr, side: b}\n- traffic: {op: write, stall: "+
		"1s}"))
	require.Equal(t, results.VerdictFail, c.Verdict, why(c))
	assert.Equal(t, results.CauseRemoteAccess, c.Cause)
	assert.Equal(t, results.RecoveryNewCQAndPD, c.Recovery)
}
