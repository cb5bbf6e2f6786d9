//go:build lab

package trace_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/report"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// onEach runs a test of one process on a real driver and on a model. Such tests mostly wait, so they run side by side.
func onEach(t *testing.T, name string, test func(rig)) {
	for _, adapter := range []string{"rxe", "mlx5"} {
		t.Run(adapter+"/"+name, func(t *testing.T) {
			if adapter != "rxe" { // A port's counters are those of all its programs.
				t.Parallel()
			}
			test(on(t, adapter))
		})
	}
}

var ownMistakes = []struct {
	act     string
	cause   results.Cause
	summary string
}{
	{"mtu", results.CauseMTUMismatch, "different path MTUs"},
	{"psn-ahead", results.CauseConfigDiffers, "first PSN"},
	{"psn-behind", results.CauseConfigDiffers, "first PSN"},
	{"read-depth", results.CauseConfigDiffers, "more reads under way"},
	{"no-read-depth", results.CauseConfigDiffers, "more reads under way"},
	{"early", results.CausePeerNotReady, "before the peer's QP was ready"},
	{"no-receive", results.CauseReceiverNotReady, "no receive posted"},
	{"no-receive-for-ever", results.CauseReceiverNotReady, "no receive posted"},
	{"unsignalled", results.CauseSendQueueFull, "ask for no completion"},
	{"small-cq", results.CauseCQOverrun, "more completions than it has room for"},
	{"small-cq-unread", results.CauseCQOverrun, "more completions than it has room for"},
	{"outside-local-mr", results.CauseLocalAccess, "outside its memory region"},
	{"outside-remote-mr", results.CauseRemoteAccess, "outside its memory region"},
	{"deregistered-local-mr", results.CauseLocalAccess, "deregistered while it was in use"},
	{"deregistered-remote-mr", results.CauseRemoteAccess, "deregistered while it was in use"},
	{"late-arm", results.CauseLostCompletion, "slept without polling again"},
}

func TestEachMistakeGetsItsFinding(t *testing.T) {
	for _, mistake := range ownMistakes {
		onEach(t, mistake.act, func(r rig) {
			_, c, text := r.traceOwn("", mistake.act)
			if mistake.act == "late-arm" && r.modelled() { // Arming an mlx5 CQ that is not empty raises the event.
				assert.Empty(r, c.Findings, text)
				return
			}
			require.Equal(r, []results.Cause{mistake.cause}, causes(c), text)
			assert.Contains(r, c.Findings[0].Summary, mistake.summary, text)
		})
	}
}

func TestHealthyProgramsGetNoFinding(t *testing.T) {
	for act, messages := range map[string]int64{
		"send": 8, "threads": 48, "extended": 8, "probe": 8, "full-queue": 1, "idle": 1, "busy-elsewhere": 0, "killed": 8,
	} {
		onEach(t, act, func(r rig) {
			_, c, text := r.traceOwn("", act)
			assert.Equal(r, results.VerdictPass, c.Verdict, text)
			assert.Empty(r, c.Findings, text)
			assert.Equal(r, messages, c.Messages, text)
		})
	}
}

func TestAQPsTrafficIsSummedUp(t *testing.T) {
	onEach(t, "long-run", func(r rig) {
		_, c, text := r.traceOwn("", "long-run")
		qp := c.Trace.QPs[0]
		assert.Equal(r, []results.TracedShape{
			{Opcode: ibv.OpWrite, Count: 62, Bytes: 62 * 64, Shortest: 64, Longest: 64, SGEs: 1},
			{Opcode: ibv.OpWrite, Count: 1, Bytes: 1000, Shortest: 1000, Longest: 1000, SGEs: 1},
		}, qp.Shapes, text)
		assert.Equal(r, []int64{63, 63, 63, 62, 1},
			[]int64{qp.Posts, c.Messages, qp.Sends.Deepest, qp.Unsignalled, qp.Signalled})
		require.Len(r, qp.LastRequests, 16)
		want := qp.LastRequests[15]
		want.Number, want.ID, want.Length = 61, 61, 64
		assert.Equal(r, want, qp.LastRequests[14])
	})
}

func TestInjectedFaultsReachTheProgramAndAreMarked(t *testing.T) {
	for _, fault := range []struct{ flag, act, output, headline string }{
		{"status=12,nth=6", "send", "status 12\nstatus 5\nstatus 5\n", "IBV_WC_RETRY_EXC_ERR"},
		{"status=12,nth=7", "extended", "status 12\nstatus 5\n", "IBV_WC_RETRY_EXC_ERR"},
		{"poll-error", "send", "poll -2\n", "poll CQ failed -2"},
		{"poll-error", "extended", "poll -2\n", "poll CQ failed -2"},
		{"lost-completion,nth=3", "write", "1 never completed\n", "stall"},
		{"call=ibv_reg_mr,errno=EPERM,nth=2", "send", "ibv_reg_mr failed: Operation not", "ibv_reg_mr failed EPERM"},
		{"event=PORT_ERR", "event", "event 10 on port 1\n", "IBV_EVENT_PORT_ERR"},
	} {
		onEach(t, fault.flag+"/"+fault.act, func(r rig) {
			ended, c, text := r.traceOwn("--inject "+fault.flag, fault.act)
			assert.Contains(r, ended.output, fault.output)
			assert.Equal(r, fault.headline+" INJECTED", c.Headline(), text)
		})
	}
}

func TestAProgramThatLoadsVerbsItselfIsSeen(t *testing.T) {
	onEach(t, "dlvsym", func(r rig) {
		ended := r.shell(1, "verbstress trace --out traces -- ../loader")
		run, text := r.report("traces")
		require.Len(r, run.Cases, 1, ended.output)
		assert.EqualValues(r, 1, run.Cases[0].Trace.QPs[0].Receives.Posted, text)
		assert.True(r, slices.ContainsFunc(run.Cases[0].Trace.Log, func(e results.TraceEntry) bool {
			return e.Call == "ibv_alloc_pd"
		}), text)
	})
}

func TestEachProcessIsACase(t *testing.T) {
	onEach(t, "fork", func(r rig) {
		r.shell(1, "verbstress trace --out traces -- sh -c '../program fork; ../program send; true'")
		run, text := r.report("traces")
		require.Len(r, run.Cases, 3, text)
		for _, c := range run.Cases {
			assert.EqualValues(r, 8, c.Messages, text)
			assert.Equal(r, "exited with 0", c.Trace.Ending.String(), text)
		}
	})
}

func TestTheRecordOutlivesTheProgramAndTheTracer(t *testing.T) {
	onEach(t, "crash", func(r rig) {
		ended, c, text := r.traceOwn("", "crash")
		assert.Equal(r, 139, ended.code, text)
		require.NotNil(r, c.Failure, text)
		assert.Equal(r, scenarios.KindCrash, c.Failure.Kind, text)
		assert.EqualValues(r, 8, c.Messages, text)
	})
	onEach(t, "kill-both", func(r rig) {
		ended := r.shell(1, `verbstress trace --out traces -- ../program stay & pid=$!
			for i in $(seq 60); do sleep 1; verbstress report --format json traces | grep -q '"messages":8,' && break; done
			kill -KILL $pid; wait $pid`)
		assert.Equal(r, 137, ended.code, ended.output)
		run, text := r.report("traces")
		require.Len(r, run.Cases, 1, text)
		assert.EqualValues(r, 8, run.Cases[0].Messages, text)
		assert.Contains(r, text, "incomplete")
	})
}

func TestTheLogKeepsItsEndsAndNoPayload(t *testing.T) {
	r := on(t, "mlx5")
	_, c, text := r.traceOwn("", "many-calls")
	assert.Len(t, c.Trace.Log, 8192)
	assert.Greater(t, c.Trace.Omitted.Entries, int64(10000))
	assert.Equal(t, "ibv_open_device", c.Trace.Log[1].Call)
	assert.Equal(t, "ibv_destroy_qp", c.Trace.Log[8191].Call, text)
	dir, err := results.Find(filepath.Join(r.dir, "traces"))
	require.NoError(t, err)
	record, err := os.ReadFile(filepath.Join(dir, "record.jsonl"))
	require.NoError(t, err)
	assert.NotContains(t, string(record), "secret")
}

func TestAQueueThatTheProgramDrivesIsSaidToBeUnseen(t *testing.T) {
	_, c, text := on(t, "mlx5").traceOwn("", "direct")
	assert.True(t, c.Trace.Unseen)
	assert.Contains(t, text, "its data path was not seen")
}

func TestEveryFormatReadsATrace(t *testing.T) {
	r := on(t, "mlx5")
	r.traceOwn("--inject status=12", "send")
	for _, format := range report.Formats() {
		for _, flag := range []string{"", "--anonymise"} {
			ended := r.verbstress(fmt.Sprintf("report traces --format %s %s", format, flag))
			assert.Equal(t, 1, ended.code, ended.output)
			assert.Regexp(t, "(?i)injected", ended.output, format)
		}
	}
}
