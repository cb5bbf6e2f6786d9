package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/diagnosis/diagnose"
	"verbstress/internal/engine"
	"verbstress/internal/lab/model"
	"verbstress/results"
	"verbstress/scenarios"
)

func TestLimitsOnTheModel(t *testing.T) { testLimits(t, modelSite(t, model.MLX5RoCE, 2)) }

func misses(c results.Case) (all []string) {
	for _, seen := range c.Timeline {
		all = append(all, seen.Step+" "+string(seen.Side)+" "+string(seen.Limit))
	}
	return all
}

// testLimits uses only limits that no machine can meet, or can miss.
func testLimits(t *testing.T, shared *engine.Testbed) {
	p := new(*shared)
	p.Diagnose = diagnose.WithProbes
	// With this timeout, a guest that waits for the CPU causes no retry to warn of.
	c := judged(t, p, written(t, `
- connect: {timeout: 20}
- traffic: {iters: 5, min_bandwidth: 1b/s}
- traffic: {iters: 5, min_bandwidth: auto}
- traffic: {iters: 5, pattern: pingpong, max_latency: 1h, max_latency_p99: 1h}
- traffic: {iters: 5, pattern: pingpong, max_latency: auto}
- doctor`))
	require.Equal(t, results.VerdictPass, c.Verdict, why(c))
	require.Len(t, c.Notes, 1)
	assert.Contains(t, c.Notes[0], "90% of that rate was not asked for")
	assert.Empty(t, c.Findings)

	c = judged(t, p, written(t, `
- connect
- traffic: {op: write, iters: 5, from: b, min_bandwidth: 100%}
- traffic: {iters: 5, pattern: bidirectional, min_bandwidth: 1Tb/s}
- repeat: {times: 3, steps: [traffic: {iters: 2, pattern: pingpong, max_latency: 1ns, max_latency_p99: 1ns}]}`))
	require.Equal(t, results.VerdictFail, c.Verdict, why(c))
	assert.Equal(t, []string{
		"2 b min_bandwidth", "3 a min_bandwidth", "3 b min_bandwidth", "4.1 a max_latency", "4.1 a max_latency_p99",
	}, misses(c), "every step runs, and each is judged once")
	assert.Equal(t, scenarios.KindSlow, c.Failure.Kind)
	assert.InEpsilon(t, c.Endpoints.A.Gbps*1e9/8, c.Failure.Wanted, 1e-6)
	assert.InEpsilon(t, c.Traffic[0].Metrics.BytesPerSecond, c.Failure.Measured, 1e-6)
	assert.Equal(t, results.CauseCPULimited, c.Cause)
	assert.Len(t, c.Probes, 2, "each port has talked to itself")
	assert.Equal(t, results.VerdictPass, c.Canary)
	assert.Empty(t, c.Recovery)

	c = judged(t, p, written(t, "- connect\n- traffic: {iters: 5, min_bandwidth: 1Tb/s}\n  expect: {a: slow}"))
	assert.Equal(t, results.VerdictReproduced, c.Verdict, why(c))

	c = judged(t, shared, written(t, `
- connect
- traffic: {iters: 5, min_bandwidth: 1Tb/s}
- fault: {kind: bad-rkey, side: a}
- traffic: {op: write}`))
	assert.Equal(t, "4", c.Failure.Step, "an error matters more than a missed limit")
}
