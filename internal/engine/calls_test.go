package engine_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/calls"
	"verbstress/internal/lab/model"
	"verbstress/internal/repro/rulebook"
	"verbstress/results"
)

func TestTheExamplesOfSingleCalls(t *testing.T) {
	p := anyPair(t)
	got := judged(t, p, builtin(t, "../../examples/every-call.yaml")[0])
	assert.Equal(t, results.VerdictPass, got.Verdict, why(got))
	got = judged(t, p, builtin(t, "../../examples/destroy-one.yaml")[0])
	require.Equal(t, results.VerdictReproduced, got.Verdict, why(got))
	assert.Equal(t, "IBV_WC_RETRY_EXC_ERR", got.Failure.Title())
	assert.Equal(t, int64(200), got.Traffic[len(got.Traffic)-1].Sides.A.Completed, "the spared link")
}

func TestWhatASingleCallMayGive(t *testing.T) {
	p := anyPair(t)
	const badWrite = "{post_send: {op: write, rkey_offset: 1}}"
	for _, c := range []struct {
		calls   string
		verdict results.Verdict
		title   string
	}{
		{"dealloc_pd", results.VerdictFail, "ibv_dealloc_pd failed EBUSY"},
		{"{dealloc_pd: {allow: [error]}}", results.VerdictPass, ""},
		{"{dealloc_pd: {expect: EBUSY}}, alloc_pd", results.VerdictReproduced, "ibv_dealloc_pd failed EBUSY"},
		{"{dealloc_pd: {expect: EBUSY}}, destroy_cq", results.VerdictFail, "ibv_destroy_cq failed EBUSY"},
		{"{dealloc_pd: {expect: EPERM}}", results.VerdictFail, "ibv_dealloc_pd failed EBUSY"},
		{"{alloc_pd: {expect: ENOMEM}}", results.VerdictNotReproduced, ""},
		{"{alloc_pd: {allow: [ENOMEM]}}", results.VerdictFail, "ibv_alloc_pd gave success"},
		{"{query_qp: {state: init}}", results.VerdictFail, "ibv_query_qp gave the wrong state"},
		{"{modify_qp: {state: rtr}}", results.VerdictFail, "ibv_modify_qp failed EINVAL"},
		{"{poll_cq: {wait: 10ms}}", results.VerdictFail, "stall"},
		{"{poll_cq: {allow: [stall]}}, {poll_cq: {count: 0}}", results.VerdictPass, ""},
		{"{post_send: {op: write}}, {poll_cq: {count: 0, wait: 5s}}", results.VerdictFail, "ibv_poll_cq gave a completion"},
		{badWrite + ", poll_cq", results.VerdictFail, "IBV_WC_REM_ACCESS_ERR"},
		{badWrite + ", {poll_cq: {allow: [REM_ACCESS_ERR]}}", results.VerdictPass, ""},
		{"{post_send: {op: write}}, {poll_cq: {allow: [error]}}", results.VerdictFail, "ibv_poll_cq gave IBV_WC_SUCCESS"},
		{"{fill: {size: 9}}, {check: {size: 10}}", results.VerdictFail, "corruption"},
		{"{fill: {offset: 64K}}", results.VerdictError, ""},
		{"{create_cq: {name: c, entries: 2000000000, allow: [error]}}, {destroy_cq: c}", results.VerdictPass, ""},
		{"destroy_qp, destroy_cq, dereg_mr, dealloc_pd", results.VerdictPass, ""},
	} {
		got := judged(t, p, written(t, "- connect: {}\n- calls: {a: ["+c.calls+"]}"))
		if assert.Equal(t, c.verdict, got.Verdict, "%s\n%s", c.calls, why(got)) && c.title != "" {
			assert.Equal(t, c.title, got.Failure.Title(), c.calls)
		}
	}
}

func TestTrafficFollowsCallsThatConnectALinkAgain(t *testing.T) {
	const again = "[{modify_qp: {state: reset}}, {modify_qp: {state: init}}, {modify_qp: {state: rtr}}, " +
		"{modify_qp: {state: rts}}]"
	passes(t, anyPair(t), "- connect: {}\n- traffic: {iters: 5}\n- calls: {a: "+again+", b: "+again+"}\n"+
		"- traffic: {iters: 200}")
}

func TestTrafficPassesOverACompletionThatACallHasLeft(t *testing.T) {
	got := passes(t, anyPair(t), `
- connect: {}
- calls: {a: [{post_send: {op: write, id: 0x3fffffffffffffff}}, {post_send: {op: write}}, sleep]}
- traffic: {iters: 5}`)
	assert.Equal(t, int64(5), got.Messages)
}

// The libraries of rxe and siw have no ibv_rereg_mr.
func TestARegionIsRegisteredAnew(t *testing.T) {
	t.Parallel()
	for _, adapter := range []model.Adapter{model.MLX4, model.MLX5RoCE} {
		passes(t, modelPair(t, adapter), `
- connect: {}
- calls: {b: [{reg_mr: {name: r, size: 64}}, {rereg_mr: {mr: r, size: 8K}}]}
- calls: {a: [{fill: {pattern: 3}}, {post_send: {op: write, remote: r, remote_offset: 4K}}, poll_cq]}
- calls:
    b:
      - check: {mr: r, offset: 4K, pattern: 3}
      - alloc_pd: p
      - reg_mr: {name: moved, access: [remote_read]}
      - rereg_mr: {mr: moved, pd: p}
      - dealloc_pd: {pd: p, allow: [EBUSY]}
      - rereg_mr: {mr: moved, access: [local_write], allow: [EACCES]}
- calls: {a: [{post_send: {op: read, remote: r, times: 32}}], b: [{rereg_mr: {mr: r, access: [remote_read]}}]}
- calls:
    a:
      - poll_cq: {count: 32}
      - post_send: {op: read, remote: r}
      - poll_cq
      - post_send: {op: write, remote: r}
      - poll_cq: {allow: [REM_ACCESS_ERR]}`)
	}
}

func TestEachOmissionFromAMoveGivesWhatTheRulebookSays(t *testing.T) {
	p, before := anyPair(t), "{modify_qp: {state: reset}}"
	for _, state := range []string{"init", "rtr", "rts"} {
		for _, omitted := range calls.Words("omit") {
			c := written(t, fmt.Sprintf("- connect: {}\n- calls: {a: [%s, {modify_qp: {state: %s, omit: [%s]}}]}",
				before, state, omitted))
			var valid bool
			c.Steps, valid = rulebook.Book{}.Judge(c.Steps)
			require.True(t, valid)
			got := judged(t, p, c)
			assert.Equal(t, results.VerdictPass, got.Verdict, "%s without %s: %s", state, omitted, why(got))
		}
		before += ", {modify_qp: {state: " + state + "}}"
	}
}
