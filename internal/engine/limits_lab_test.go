//go:build lab

package engine_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/diagnosis/diagnose"
	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
)

func TestLimitsOnRXE(t *testing.T) {
	t.Parallel()
	binary, err := labtest.Binary()
	require.NoError(t, err)
	p := openSite(t, lab.Config{Binary: binary, Kernel: labtest.Kernel()})
	testLimits(t, p)

	p.Diagnose = diagnose.WithProbes
	c := judged(t, p, written(t, `
- connect: {timeout: 18}
- fault: {kind: switch, side: a, nth: 3}
- traffic: {iters: 5, pattern: pingpong, max_latency_p99: 900ms}`))
	require.Equal(t, results.VerdictFail, c.Verdict, why(c))
	assert.Equal(t, results.CausePacketLoss, c.Cause)

	// The answers come late, as from a guest that waits for the CPU, and none is lost.
	c = judged(t, p, written(t, `
- connect: {timeout: 14}
- fault: {kind: switch, side: a, delay: 150ms}
- traffic: {op: write, iters: 5, min_bandwidth: 100%}`))
	require.Equal(t, results.CauseCPULimited, c.Cause, why(c))
	assert.Contains(t, strings.Join(c.Findings[0].Evidence, "\n"), "packets were sent again")
}
