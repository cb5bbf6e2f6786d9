package rulebook

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/provider"
	"verbstress/internal/testkit/leaktest"
	"verbstress/scenarios"
)

func TestMain(m *testing.M) { os.Exit(leaktest.Run(m)) }

// stepsOf takes a step's calls for each part of the text between semicolons.
func stepsOf(t *testing.T, text string) []scenarios.Step {
	t.Helper()
	parsed, err := scenarios.Parse("test.yaml",
		[]byte("steps:\n- connect: {}\n- calls: {"+strings.ReplaceAll(text, ";", "}\n- calls: {")+"}"))
	require.NoError(t, err)
	cases, err := scenarios.Expand([]*scenarios.Scenario{parsed}, nil)
	require.NoError(t, err)
	return cases[0].Steps
}

const (
	bound    = "b: [alloc_mw: w, post_send: {op: bind_mw, mw: w}, poll_cq]; "
	anything = "poll_cq: {count: 8, wait: 5ms, allow: [any, stall]}"
)

func TestWhatTheLastCallMayGive(t *testing.T) {
	const denied = "poll_cq: {allow: [IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR]}"
	for text, want := range map[string]string{
		"a: [dealloc_pd]":                       "dealloc_pd: {allow: [error]}",
		"a: [destroy_qp, dereg_mr, dealloc_pd]": "dealloc_pd: {}",
		"a: [reg_mr: {name: r, access: [remote_write]}]": "reg_mr: {name: r, access: [remote_write], " +
			"allow: [error]}",
		"a: [modify_qp: {state: rtr}]":                                "modify_qp: {state: rtr, allow: [error]}",
		"a: [modify_qp: {state: err}, query_qp]":                      "query_qp: {state: err}",
		"a: [poll_cq]":                                                "poll_cq: {count: 0, wait: 5ms}",
		"a: [post_recv, modify_qp: {state: err}, poll_cq]":            "poll_cq: {allow: [IBV_WC_WR_FLUSH_ERR]}",
		"b: [post_recv]; a: [post_send: {size: 9}]; b: [poll_cq]":     "poll_cq: {size: 9}",
		"b: [post_recv]; a: [post_send: {size: 65}]; b: [poll_cq]":    "poll_cq: {allow: [IBV_WC_LOC_LEN_ERR]}",
		bound + "a: [post_send: {op: write, remote: w}, poll_cq]":     "poll_cq: {}",
		bound + "a: [post_send: {op: fetch_add, remote: w}, poll_cq]": denied,
		bound + "b: [fork, poll_cq, dereg_mr]":                        "dereg_mr: {allow: [any]}",
		"a: [fill: {pattern: 7}, post_send: {op: write, offset: 4, size: 8}, poll_cq]; b: [check: {size: 8}]": "check: " +
			"{size: 8, pattern: 7, skip: 4}",

		// What depends on timing or on the vendor is not judged.
		"a: [post_send: {op: write, mr: link, rkey_offset: 1}, modify_qp: {state: rts}, poll_cq]": anything,
		"a: [modify_qp: {state: reset}, modify_qp: {state: init}, modify_qp: {state: err}, post_send]": "post_send: " +
			"{allow: [any]}",
		"a: [reg_mr: {name: r, access: [remote_read]}, rereg_mr: {mr: r, access: [local_write]}]": "rereg_mr: " +
			"{mr: r, access: [local_write], allow: [any]}",
		"a: [req_notify_cq, post_send: {op: write}, poll_cq, req_notify_cq, get_cq_event, post_send: {op: write}, " +
			"get_cq_event]": "get_cq_event: {wait: 5ms, allow: [any]}",
		"b: [post_recv]; a: [fill, post_send: {size: 1}, poll_cq, post_send: {op: read, size: 1}, poll_cq]; " +
			"b: [poll_cq]; a: [sleep, check: {size: 1}]": "sleep: {}",
		"a: [post_send, poll_cq]":                                       anything,
		"a: [post_send: {op: write}]; b: [dereg_mr]; a: [poll_cq]":      anything,
		"a: [post_send: {op: write}], b: [sleep]; a: [poll_cq]":         anything,
		"a: [post_send: {op: write}]; b: [check]":                       "post_send: {op: write}",
		"a: [post_send: {op: write}, modify_qp: {state: err}, poll_cq]": anything,
	} {
		assert.Equal(t, want, lastCall(t, bookOf(provider.RXE), text), text)
	}
}

func bookOf(driver string) (b Book) {
	b.IWARP, b.Providers.A, b.Providers.B = driver == provider.SIW, provider.Of(driver), provider.Of(driver)
	return b
}

// lastCall is the last call that is kept, as it is judged, without its rule.
func lastCall(t *testing.T, b Book, text string) string {
	t.Helper()
	judged, valid := b.Judge(stepsOf(t, text))
	require.True(t, valid, text)
	step := judged[len(judged)-1].Calls
	list := step.For(step.Sides()[0])
	last := list[len(list)-1]
	last.Because = ""
	return last.String()
}

func TestWhereAHealthyDriverDepartsFromTheRules(t *testing.T) {
	const (
		bind     = "alloc_mw: w, post_send: {op: bind_mw, mw: w, mr: r}, poll_cq]"
		inError  = "a: [modify_qp: {state: err}, "
		anyEvent = "get_cq_event: {wait: 5ms, allow: [any]}"
	)
	for _, c := range []struct{ driver, text, want string }{
		{"mlx5", "a: [reg_mr: {name: r, access: [local_write]}, " + bind, anything},
		{"mlx5", "a: [reg_mr: {name: r, size: 64}, " + bind, anything},
		{"mlx5", bound + "b: [post_recv]; a: [post_send: {op: send_inv, remote: w}, poll_cq]", anything},
		{"mlx4", "a: [post_send: {op: read, sges: 0}, poll_cq]", anything},
		{"bnxt_re", "b: [modify_qp: {state: rts, access: [none]}]; a: [post_send: {op: write}, poll_cq]", anything},
		{"bnxt_re", inError + "post_send, poll_cq]", anything},
		{"irdma", inError + "post_recv, poll_cq]", anything},
		{"bnxt_re", "a: [post_recv, req_notify_cq, modify_qp: {state: err}, get_cq_event]", anyEvent},
		{"bnxt_re", "a: [resize_cq: {entries: 64}]", "resize_cq: {entries: 64, allow: [any]}"},
		{
			"irdma", "b: [post_recv]; a: [post_send: {size: 65}]; b: [poll_cq]",
			"poll_cq: {allow: [IBV_WC_LOC_LEN_ERR, error]}",
		},
		{"siw", "a: [reg_mr: {name: r, access: [local_write]}, post_send: {op: read, mr: r}, poll_cq]", anything},
	} {
		assert.Equal(t, c.want, lastCall(t, bookOf(c.driver), c.text), c.text)
		assert.NotEqual(t, c.want, lastCall(t, bookOf(provider.RXE), c.text), c.text)
	}
}

func TestAProgramsOwnMistakesAreInvalid(t *testing.T) {
	for _, text := range []string{
		"a: [destroy_qp, post_send]", "a: [post_send: {times: 65}]", "a: [post_send: {inline: true}]",
		"a: [resize_cq: {entries: 1}]", "a: [post_send: {op: write, rkey_offset: 1}]",
		"a: [create_ah: h, destroy_qp, dereg_mr, dealloc_pd]",
	} {
		_, valid := Book{}.Judge(stepsOf(t, text))
		assert.False(t, valid, text)
	}
}

func TestAQPThatIsItsOwnPeerMayFlushTheRequestThatItTurnsDown(t *testing.T) {
	const (
		toItself = "modify_qp: {qp: q, state: init}, modify_qp: {qp: q, state: rtr, peer: q}, " +
			"modify_qp: {qp: q, state: rts}, "
		denied = "b: [reg_mr: r, create_qp: q, " + toItself +
			"post_send: {qp: q, op: read, remote: r, remote_offset: -8}, poll_cq]"
		overlong = "b: [create_cq: sent, create_qp: {name: q, send_cq: sent}, " + toItself +
			"post_recv: {qp: q}, post_send: {qp: q, size: 65}, poll_cq: {cq: sent}]"
	)
	assert.Equal(t, "poll_cq: {allow: [IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR, IBV_WC_WR_FLUSH_ERR]}",
		lastCall(t, Book{}, denied))
	assert.Equal(t, "poll_cq: {cq: sent, allow: [IBV_WC_REM_INV_REQ_ERR, IBV_WC_WR_FLUSH_ERR]}",
		lastCall(t, Book{}, overlong))
}

func TestAWaivedRuleIsNotJudged(t *testing.T) {
	steps := stepsOf(t, "a: [modify_qp: {state: rtr}]")
	judged, _ := Book{}.Judge(steps)
	judged, _ = Book{Waived: []string{judged[1].Calls.A[0].Because}}.Judge(steps)
	assert.Equal(t, []string{"any"}, judged[1].Calls.A[0].Allow)
}

func TestACompletionThatIsWaivedOwesNoEvent(t *testing.T) {
	const text = "a: [req_notify_cq, post_send: {op: write}, get_cq_event]"
	assert.Equal(t, "get_cq_event: {}", lastCall(t, Book{}, text))
	assert.Contains(t, lastCall(t, Book{Waived: []string{"a valid write completes"}}, text), "allow: [any]")
}

func TestTrafficIsNotPausedOnADriverThatDoesNotResumeIt(t *testing.T) {
	pause := stepsOf(t, "a: [modify_qp: {state: sqd, notify_drained: true}, get_async_event: {event: SQ_DRAINED}, "+
		"modify_qp: {state: rts}]")
	steps := []scenarios.Step{pause[0], {Traffic: &scenarios.Traffic{}, During: pause[1:]}}
	_, valid := Book{}.Judge(steps)
	assert.True(t, valid)
	_, valid = Book{Waived: []string{resumeRule}}.Judge(steps)
	assert.False(t, valid)
}

func TestARequestThatSQDMayHoldIsNotAwaitedOnADriverThatDoesNotResumeIt(t *testing.T) {
	const (
		pause  = "modify_qp: {state: sqd, notify_drained: true}, get_async_event: {event: SQ_DRAINED}, "
		resume = "modify_qp: {state: rts}"
		send   = "post_send: {size: 9}, "
	)
	book := Book{Waived: []string{resumeRule}}
	for _, text := range []string{
		"b: [post_recv]; a: [" + send + pause + resume + "]; b: [poll_cq]",
		"b: [post_recv]; a: [" + pause + send + resume + "]; b: [poll_cq]",
		"b: [post_recv]; a: [" + send + pause + resume + ", poll_cq]",
	} {
		assert.NotEqual(t, anything, lastCall(t, Book{}, text), text)
		assert.Equal(t, anything, lastCall(t, book, text), text)
	}
	afterwards := "b: [post_recv]; a: [" + pause + resume + ", " + send + "sleep]; b: [poll_cq]"
	assert.Equal(t, "poll_cq: {size: 9}", lastCall(t, book, afterwards))
}

func TestTheObjectsOfTrafficAreNotDestroyedEvenInVain(t *testing.T) {
	for text, want := range map[string]bool{
		"a: [destroy_cq]": false, "a: [dealloc_pd]": false, "b: [destroy_qp]": false, "b: [dereg_mr]": false,
		"a: [create_cq: c, destroy_cq: {cq: c}]":                          true,
		"a: [alloc_pd: p, reg_mr: {name: r, pd: p}, dealloc_pd: {pd: p}]": true,
	} {
		steps := stepsOf(t, text)
		_, alone := Book{}.Judge(steps)
		assert.True(t, alone, text)
		_, beside := Book{}.Judge([]scenarios.Step{steps[0], {Traffic: &scenarios.Traffic{}, During: steps[1:]}})
		assert.Equal(t, want, beside, text)
	}
}
