//go:build lab

package engine_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/diagnosis/diagnose"
	"verbstress/internal/engine/site"
	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
	"verbstress/scenarios"
)

// slowStream is under way from its first interval, at 2 s, for as long as a test needs to act.
const slowStream = "params: {lasts: 8s}\nsteps:\n- connect: {}\n- traffic: {op: read, rate: 20, duration: $lasts}\n"

// stopped runs slowStream and pingpong against an agent of its own, and has a script stop something midway.
func stopped(t *testing.T, port int, script string) results.Run {
	t.Helper()
	shell(t, 2, fmt.Sprintf(`setsid -f sh -c 'echo $$ >agent-%d; exec verbstress serve --listen :%[1]d' >/dev/null 2>&1`,
		port))
	defer shell(t, 2, fmt.Sprintf("kill $(cat agent-%d)", port))
	return parseRun(t, shell(t, 1, fmt.Sprintf(`mkdir stop-%d; echo '%s' >stop-%[1]d/stream.yaml
		agent="verbstress lab on node2 -- sh -c"; agent_pid='$(cat /tmp/agent-%[1]d)'
		hung_up() { ! grep -q ':%04[1]X 01 ' /proc/net/tcp /proc/net/tcp6; }
		verbstress lab on node2 -- sh -c "until grep -q ':%04[1]X .* 0A ' /proc/net/tcp6; do sleep 0.1; done"
		verbstress run --peer node2:%[1]d --out stop-%[1]d stop-%[1]d/stream.yaml pingpong >/dev/null 2>&1 & pid=$!
		soon 'grep -q interval stop-%[1]d/*/record.jsonl 2>/dev/null'
		%[3]s
		wait $pid || true; verbstress report stop-%[1]d --format json || true`, port, slowStream, script)))
}

func TestStandingStillIsNotDying(t *testing.T) {
	t.Parallel()
	for i, c := range []struct {
		name, script string
		verdict      results.Verdict
		says         string
	}{
		{
			"the coordinator, for 11 s", "kill -STOP $pid; sleep 11; kill -CONT $pid", results.VerdictPass,
			"verbstress itself was stopped",
		},
		{
			// An agent leaves its own pauses out of the lease, so on a busy host that takes longer.
			"the coordinator, past its lease", "kill -STOP $pid; sleep 20; soon hung_up; kill -CONT $pid",
			results.VerdictError, "verbstress itself was stopped",
		},
		{"the peer's agent", `$agent "kill -STOP $agent_pid; sleep 11; kill -CONT $agent_pid"`, results.VerdictPass, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			run := stopped(t, 19200+i, c.script)
			require.Len(t, run.Cases, 2)
			assert.Equal(t, c.verdict, run.Cases[0].Verdict, why(run.Cases[0]))
			assert.Contains(t, run.Cases[0].Reason+strings.Join(run.Cases[0].Notes, ""), c.says)
			assert.Equal(t, results.VerdictPass, run.Cases[1].Verdict, why(run.Cases[1]))
		})
	}
}

// inOwnLab starts verbstress with a lab of its own, in a new folder that holds slowStream.
func inOwnLab(t *testing.T, command string, args ...string) (cmd *exec.Cmd, runs string) {
	t.Helper()
	binary, err := labtest.Binary()
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "stream.yaml"), []byte(slowStream), 0o644))
	cmd = exec.CommandContext(t.Context(), binary, append(append(strings.Fields(command), "--kernel", labtest.Kernel()),
		args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, t.Output(), t.Output()
	require.NoError(t, cmd.Start())
	return cmd, filepath.Join(dir, "verbstress-runs")
}

func savedCase(t *testing.T, cmd *exec.Cmd, runs string) (*results.Run, results.Case) {
	t.Helper()
	_ = cmd.Wait() // The record says how it ended.
	run, err := results.Open(runs)
	require.NoError(t, err)
	require.NotEmpty(t, run.Cases)
	return run, run.Cases[0]
}

func TestStoppingTheLabsSwitchIsNoFailure(t *testing.T) {
	cmd, runs := inOwnLab(t, "run --lab", "stream.yaml", "pingpong")
	require.Eventually(t, func() bool {
		run, err := results.Open(runs)
		return err == nil && len(run.Cases) > 0 && (len(run.Cases[0].Intervals) > 0 || run.Complete)
	}, 2*time.Minute, 200*time.Millisecond)
	require.NoError(t, cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(5 * time.Second)
	require.NoError(t, cmd.Process.Signal(syscall.SIGCONT))
	run, c := savedCase(t, cmd, runs)
	assert.Equal(t, results.VerdictError, c.Verdict, why(c))
	assert.Contains(t, c.Reason, "verbstress itself was stopped")
	assert.Equal(t, results.VerdictPass, run.Cases[1].Verdict, why(run.Cases[1]))
}

func assertPanicked(t *testing.T, c results.Case, node string) {
	t.Helper()
	require.Equal(t, results.VerdictFail, c.Verdict, why(c))
	assert.Equal(t, scenarios.KindNodeLost, c.Failure.Kind)
	assert.Equal(t, "Kernel panic: sysrq triggered crash", c.Failure.Title())
	require.Len(t, c.Consoles, 1)
	assert.Equal(t, node, c.Consoles[0].Node)
	assert.Contains(t, fmt.Sprint(c.Consoles[0].Lines), "sysrq_handle_crash")
}

func TestAGuestThatPanicsLeavesItsConsole(t *testing.T) {
	t.Parallel()
	t.Run("seen from the host", func(t *testing.T) {
		t.Parallel()
		binary, err := labtest.Binary()
		require.NoError(t, err)
		at, err := site.Open(t.Context(), site.Where{Lab: &lab.Config{Binary: binary, Kernel: labtest.Kernel()}})
		require.NoError(t, err)
		defer at.Close()
		at.Diagnose = diagnose.WithProbes
		at.BeforeTraffic = sync.OnceFunc(func() {
			_, err := at.Lab.Nodes()[1].Run(t.Context(), lab.Command{Args: []string{"sh", "-c", "echo c >/proc/sysrq-trigger"}})
			assert.Error(t, err)
		})
		c := judged(t, &at.Testbed, written(t, "- connect: {}\n- traffic: {}"))
		assertPanicked(t, c, "node2")
		assert.Equal(t, "The kernel of node2 crashed.", c.Findings[0].Summary)
	})
	for _, node := range []string{"node1", "node2"} {
		t.Run(node+", inside lab exec", func(t *testing.T) {
			t.Parallel()
			cmd, runs := inOwnLab(t, "lab exec", "--", "sh", "-c",
				`verbstress run --peer node2 stream.yaml --set lasts=5m & pid=$!
				until grep -q interval verbstress-runs/*/record.jsonl 2>/dev/null; do sleep 0.1; done
				verbstress lab on $0 -- sh -c 'echo c >/proc/sysrq-trigger'; wait $pid`, node)
			_, c := savedCase(t, cmd, runs)
			assertPanicked(t, c, node)
		})
	}
}
