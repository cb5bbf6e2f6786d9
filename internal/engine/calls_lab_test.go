//go:build lab

package engine_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/results"
)

func TestSingleCallsOnRxe(t *testing.T) {
	p := guestPair(t)
	for file, verdict := range map[string]results.Verdict{
		"every-call": results.VerdictPass, "stale-window": results.VerdictReproduced,
		"destroy-one": results.VerdictReproduced,
	} {
		got := judged(t, p, builtin(t, "../../examples/"+file+".yaml")[0])
		require.Equal(t, verdict, got.Verdict, "%s\n%s", file, why(got))
	}
	for name, steps := range map[string]string{
		"a window of type 1": `
- connect: {}
- calls: {b: [{alloc_mw: {name: w, type: 1}}, {bind_mw: {mw: w, offset: 4K}}, poll_cq]}
- calls: {a: [{fill: {pattern: 3}}, {post_send: {op: write, remote: w}}, poll_cq]}
- calls: {b: [{check: {offset: 4K, pattern: 3}}]}`,
		"a send that invalidates": `
- connect: {}
- calls: {b: [{alloc_mw: w}, {post_send: {op: bind_mw, mw: w}}, poll_cq, post_recv]}
- calls:
    a:
      - post_send: {op: send_inv, remote: w, solicited: true}
      - poll_cq
      - post_send: {op: read, remote: w}
      - poll_cq: {allow: [REM_ACCESS_ERR]}`,
		"a window that is bound again": `
- connect: {}
- calls: {b: [{alloc_mw: w}]}
- repeat:
    times: 3
    steps:
      - calls: {b: [{post_send: {op: bind_mw, mw: w}}, {post_send: {op: local_inv, mw: w}}, {poll_cq: {count: 2}}]}`,
		"SQD": `
- connect: {}
- calls:
    a:
      - modify_qp: {state: sqd, notify_drained: true}
      - get_async_event: {event: SQ_DRAINED}
      - query_qp: {state: sqd}
      - modify_qp: {state: rts}
      - post_send: {op: write}
      - poll_cq`,
		"multicast": `
- connect: {transport: ud}
- calls: {b: [join_group, attach_mcast, {post_recv: {size: 200}}, {destroy_qp: {allow: [EBUSY]}}]}
- calls:
    a: [{create_ah: {name: all, group: 1}}, {post_send: {ah: all, size: 100}}, poll_cq]
    b: [{poll_cq: {size: 140}}]`,
		"resizing and forking": `
- connect: {srq: true}
- calls:
    a:
      - post_send: {op: write}
      - resize_cq: {entries: 999}
      - poll_cq
      - modify_srq: {receives: 200, limit: 3}
      - query_srq: {limit: 3}
      - fork: {wait: 100ms}
      - post_send: {op: cmp_swap}
      - poll_cq`,
	} {
		got := judged(t, p, written(t, steps))
		assert.Equal(t, results.VerdictPass, got.Verdict, "%s\n%s", name, why(got))
	}
}

func TestAtomicWriteAndFlushOnRxe(t *testing.T) {
	p := guestPair(t)
	atomicWrite := judged(t, p, written(t, `
- connect: {}
- calls: {b: [{fill: {pattern: 3}}]}
- calls: {a: [{post_send: {op: atomic_write, value: 0}}, poll_cq]}
- calls: {b: [{check: {size: 8, pattern: 0}}, {check: {offset: 8, size: 8, pattern: 3, skip: 8}}]}`))
	if strings.HasPrefix(shared.Kernel(), "6.1.") { // rxe has both since Linux 6.2.
		assert.Equal(t, "IBV_WC_LOC_QP_OP_ERR", atomicWrite.Headline(), why(atomicWrite))
		return
	}
	assert.Equal(t, results.VerdictPass, atomicWrite.Verdict, why(atomicWrite))

	flush := judged(t, p, written(t, "- connect: {}\n- calls: {a: [{post_send: {op: flush}}, poll_cq]}"))
	if flush.Verdict == results.VerdictSkipped { // It needs rdma-core 45.
		assert.Contains(t, flush.Reason, "ibv_create_qp_ex")
	} else {
		assert.Equal(t, results.VerdictPass, flush.Verdict, why(flush))
	}
}
