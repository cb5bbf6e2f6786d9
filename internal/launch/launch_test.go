package launch

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/runner/agent"
	"verbstress/runner/pair"
	"verbstress/runner/site"
)

// TestMain also plays an agent with a short lease, and a coordinator that waits to be killed.
func TestMain(m *testing.M) {
	ctx := context.Background()
	switch os.Args[min(1, len(os.Args)-1)] {
	case "serve":
		first, _ := time.ParseDuration(cmp.Or(os.Getenv("FIRST_LEASE"), "1m"))
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil {
			err = Serve(ctx, listener, os.Getenv(tokenVariable), Lease{First: first, Idle: time.Second}, agent.Options{})
		}
		fmt.Fprintln(os.Stderr, err)
	case "coordinate":
		if agents, err := Start(ctx, []string{"n1"}, Options{Method: Method(os.Args[2])}); err == nil {
			address, _ := agents.Address(ctx, "n1")
			fmt.Println(address)
			time.Sleep(time.Minute)
		}
	default:
		os.Exit(m.Run())
	}
}

// standIns puts testdata/bin first on PATH, and returns a reader of the command lines that it was given.
func standIns(t *testing.T) func() string {
	bin, err := filepath.Abs("testdata/bin")
	require.NoError(t, err)
	calls := filepath.Join(t.TempDir(), "calls")
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv("CALLS", calls)
	t.Setenv("SLURM_JOB_ID", "")
	return func() string {
		text, err := os.ReadFile(calls)
		require.NoError(t, err)
		return string(text)
	}
}

func begin(t *testing.T, options Options, hosts ...string) *Agents {
	agents, err := Start(t.Context(), hosts, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, agents.Close()) })
	return agents
}

func visit(t *testing.T, agents *Agents, host string) (string, *pair.Node) {
	address, err := agents.Address(t.Context(), host)
	require.NoError(t, err)
	node, err := pair.Open(t.Context(), site.Remote(address, agents.Token))
	require.NoError(t, err)
	t.Cleanup(func() { node.Close() })
	return address, node
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

func requireEnd(t *testing.T, address string) {
	require.Eventually(t, func() bool { return !listens(address) }, 15*time.Second, 20*time.Millisecond)
}

func TestSSH(t *testing.T) {
	calls := standIns(t)
	self, err := os.Executable()
	require.NoError(t, err)
	awkward := filepath.Join(t.TempDir(), `it's a "$name"`)
	require.NoError(t, os.Symlink(self, awkward))
	agents := begin(t, Options{Method: SSH, Binary: awkward}, "n1", "down", "n2")
	first, _ := visit(t, agents, "n1")
	second, _ := visit(t, agents, "n2")
	assert.NotEqual(t, first, second)
	_, err = agents.Address(t.Context(), "down")
	require.ErrorContains(t, err, "No route to host")
	assert.NotContains(t, calls(), agents.Token)

	require.NoError(t, agents.Close())
	assert.False(t, listens(first) || listens(second))
}

func TestSSHCopiesTheBinaryAndLeavesNothing(t *testing.T) {
	standIns(t)
	remote := t.TempDir()
	t.Setenv("TMPDIR", remote)
	visit(t, begin(t, Options{Method: SSH, Copy: true}, "n1"), "n1")
	left, err := os.ReadDir(remote)
	require.NoError(t, err)
	assert.Empty(t, left)

	_, err = begin(t, Options{Method: SSH, Binary: "/nowhere/not-installed"}, "n1").Address(t.Context(), "n1")
	assert.ErrorContains(t, err, "add --copy")
}

func TestSlurm(t *testing.T) {
	calls := standIns(t)
	agents := begin(t, Options{Method: Slurm}, "n1", "n2", "drained", "silent", "stranger")
	first, _ := visit(t, agents, "n1")
	second, _ := visit(t, agents, "n2")
	for host, why := range map[string]string{"drained": "state is drain", "silent": "state is idle*", "stranger": "no such node"} {
		_, err := agents.Address(t.Context(), host)
		require.ErrorContains(t, err, why)
	}
	assert.Equal(t, 1, strings.Count(calls(), "\n"), "one srun starts them all")
	assert.Contains(t, calls(), "--nodelist=n1,n2 --nodes=2")
	assert.NotContains(t, calls(), agents.Token)

	require.NoError(t, agents.Close())
	assert.False(t, listens(first) || listens(second))
}

func TestSlurmGoesOnWithoutANodeThatItFindsDead(t *testing.T) {
	standIns(t)
	agents := begin(t, Options{Method: Slurm}, "n1", "dead")
	visit(t, agents, "n1")
	_, err := agents.Address(t.Context(), "dead")
	assert.ErrorContains(t, err, "Connection refused")
}

func TestAllocation(t *testing.T) {
	t.Setenv("SLURM_JOB_NODELIST", "n[09-10]")
	hosts, err := Allocation()
	require.NoError(t, err)
	assert.Equal(t, []string{"n09", "n10"}, hosts)
}

func TestAgentsEndWithAKilledCoordinator(t *testing.T) {
	standIns(t)
	for _, method := range []string{"ssh", "slurm"} {
		coordinator := exec.CommandContext(t.Context(), os.Args[0], "coordinate", method)
		output, err := coordinator.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, coordinator.Start())
		address, err := bufio.NewReader(output).ReadString('\n')
		require.NoError(t, err)
		address = strings.TrimSpace(address)
		require.True(t, listens(address))
		require.NoError(t, coordinator.Process.Kill())
		require.Error(t, coordinator.Wait())
		requireEnd(t, address)
	}
}

func TestTheLeaseEndsAnAgentWhoseInputStaysOpen(t *testing.T) {
	standIns(t)
	t.Setenv("FIRST_LEASE", "3s")
	agents := begin(t, Options{Method: SSH}, "used", "unused")
	used, node := visit(t, agents, "used")
	unused, err := agents.Address(t.Context(), "unused")
	require.NoError(t, err)
	requireEnd(t, unused)
	assert.Never(t, func() bool { return node.Lost() != nil }, time.Second, 100*time.Millisecond, "a session holds the lease")
	require.NoError(t, node.Close())
	requireEnd(t, used)
}
