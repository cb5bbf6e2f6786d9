//go:build lab && full

package engine_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/engine/site"
	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
)

const pinnedMemory = `cat /proc/[0-9]*/status 2>/dev/null | awk '/^VmPin/ { kB += $2 } END { print kB }'`

// rxe has no on-demand paging in Linux 6.12.
func TestOnDemandPagingOnRxe(t *testing.T) {
	labtest.OnOneKernel(t)
	binary, err := labtest.Binary()
	require.NoError(t, err)
	at, err := site.Open(t.Context(), site.Where{Lab: &lab.Config{Kernel: "latest", Binary: binary}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, at.Close()) }()
	p, node := &at.Testbed, at.Lab.Nodes()[1]
	// Payloads go unchecked, because rxe misplaces them in such memory.
	passes(t, p, `
- connect: {memory: odp, qps: 2, mrs: 2, b: {srq: true, share: pool}}
- repeat:
    each: {op: [send, send_inv, write, write_imm, read, fetch_add]}
    steps: [traffic: {op: $op, size: 9000, iters: 5, verify: false}]`)
	assert.Len(t, asExpected(t, p, "^$", builtin(t, "rxe-odp-page-offset")), 1)

	// The kernel counts no page of such a region as pinned.
	for memory, pinned := range map[string]bool{"odp": false, "host": true} {
		var status bytes.Buffer
		p.BeforeTraffic = func() {
			_, err := node.Run(t.Context(), lab.Command{Args: []string{"sh", "-c", pinnedMemory}, Stdout: &status})
			assert.NoError(t, err)
		}
		passes(t, p, "- connect: {memory: "+memory+"}\n- traffic: {op: write, size: 1M, iters: 1, verify: false}")
		assert.Equal(t, pinned, strings.TrimSpace(status.String()) != "0", "%s pins %s kB", memory, &status)
	}

	p.BeforeTraffic = nil
	got := judged(t, p, written(t, "- connect: {transport: uc, memory: odp}\n- traffic: {}"))
	assert.Equal(t, results.VerdictSkipped, got.Verdict, why(got))
	assert.Contains(t, got.Reason, "no on-demand paging for this transport")
}
