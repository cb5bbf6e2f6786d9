//go:build lab

package fleet

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/internal/shell"
	"verbstress/results"
)

func bootLab(t *testing.T, config lab.Config) *lab.Lab {
	labtest.Uses(t, config.Adapter)
	t.Cleanup(labtest.Cleanup)
	l, err := labtest.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

// A cue is a command's output, and acts when that first holds a text.
type cue struct {
	text string
	act  func()
	once sync.Once
	all  bytes.Buffer
}

func (c *cue) Write(data []byte) (int, error) {
	c.all.Write(data)
	if c.act != nil && strings.Contains(c.all.String(), c.text) {
		c.once.Do(c.act)
	}
	return len(data), nil
}

// runOn runs a shell command on a guest, and reads the run that it left in out.
func runOn(t *testing.T, node *lab.Node, command, out string, output *cue) (int, *results.Run) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Minute)
	defer cancel()
	code, err := node.Run(ctx, lab.Command{Args: []string{"sh", "-c", command}, Dir: out, Stdout: output, Stderr: output})
	t.Logf("%s\n%s", command, &output.all)
	require.NoError(t, err)
	saved, err := results.Open(filepath.Join(out, "verbstress-runs"))
	require.NoError(t, err)
	require.True(t, saved.Complete)
	return code, saved
}

func TestAnAgentIsKilled(t *testing.T) {
	out := t.TempDir()
	l := bootLab(t, lab.Config{Nodes: 3, Writable: []string{out}})
	nodes := l.Nodes()
	require.NoError(t, os.WriteFile(filepath.Join(out, "token"), []byte(l.Token()), 0o600))
	others := make(chan error)
	go func() { others <- lab.StartAgents(t.Context(), []*lab.Node{nodes[0], nodes[2]}) }()
	victim, err := nodes[1].StartAgent(t.Context())
	require.NoError(t, <-others)
	require.NoError(t, err)

	// Node2 meets node3 in the first round, sits out the second, and meets node1 in the third.
	kill := &cue{text: "round 1/3", act: func() { go func() { assert.NoError(t, victim.SignalGroup(syscall.SIGKILL)) }() }}
	code, saved := runOn(t, nodes[0], "verbstress run pingpong --set iters=5 --hosts 'node[1-3]' --token-file token",
		out, kill)
	assert.NotZero(t, code)
	for _, c := range saved.Cases {
		assert.Equal(t, c.Nodes.A == "node3" || c.Nodes.B == "node3", c.Verdict == results.VerdictPass, c.Nodes)
	}
	assert.Equal(t, []string{"node-lost node2"}, suspectsOf(saved))
}

// labSSH stands in for ssh between a lab's nodes.
const labSSH = `#!/bin/sh
if [ "$1" = -G ]; then exit; fi
while [ "$1" != -- ]; do shift; done
exec verbstress lab on "$2" -- sh -c "$3"
`

func TestTheFanInExampleRunsWhereverItIsSent(t *testing.T) {
	example, err := filepath.Abs("../../examples/fan-in.yaml")
	require.NoError(t, err)
	l, bin := bootLab(t, lab.Config{Adapter: "mlx5-roce", Nodes: 5}), t.TempDir()
	require.NoError(t, lab.StartAgents(t.Context(), l.Nodes()[1:]))
	require.NoError(t, os.WriteFile(filepath.Join(bin, "ssh"), []byte(labSSH), 0o700))
	token := "VERBSTRESS_TOKEN=" + l.Token()
	for _, c := range []struct{ environment, where, want string }{
		{token, "--hosts 'node[5,2-4]'", "node5 node2 node3 node4"},
		{"PATH=" + bin + ":$PATH", "--hosts 'node[1-5]' --launch ssh", "node1 node2 node3 node4"},
		{token, "--peer node3", "node1 node3 node3 node3"},
		{"PATH=" + bin + ":$PATH", "--peer node2 --launch ssh", "node1 node2 node2 node2"},
		{"", "--hosts 'node[2-5]'" + throughLabOn, "node2 node3 node4 node5"},
		{"", "--peer node4 --copy" + throughLabOn, "node1 node4 node4 node4"},
	} {
		command := fmt.Sprintf("%s verbstress run %s %s", c.environment, shell.Quote(example), c.where)
		code, saved := runOn(t, l.Nodes()[0], command, t.TempDir(), &cue{})
		assert.Zero(t, code)
		require.Len(t, saved.Cases, 1)
		assert.Equal(t, results.VerdictPass, saved.Cases[0].Verdict)
		assert.EqualValues(t, 5*50, saved.Cases[0].Messages)
		assert.Equal(t, strings.Fields(c.want), nodesOf(saved.Cases[0], "a", "b", "c", "d"))
	}
}

const throughLabOn = " --launch exec --launch-command 'verbstress lab on {host} --'"

func TestLaunchingWithNoOpenPortOnSoftRoCE(t *testing.T) {
	out := t.TempDir()
	node, output := bootLab(t, lab.Config{Writable: []string{out}}).Nodes()[0], &cue{}
	code, saved := runOn(t, node, "verbstress run bandwidth --set size=4K --set iters=50 --set depth=8 "+
		"--hosts 'node[1-2]' --schedule all-to-all"+throughLabOn, out, output)
	assert.Zero(t, code)
	assert.Equal(t, 2, saved.Count(results.VerdictPass))
	assert.Regexp(t, `(?s)Receivers in bandwidth.*node2 rxe0:1 +1 `, output.all.String())

	// The namespace has no interface that is up, not even loopback.
	code, saved = runOn(t, node, "ip netns add sealed && verbstress run pingpong --set iters=5 --peer sealed "+
		"--launch exec --launch-command 'ip netns exec {host}'", out, &cue{})
	assert.Zero(t, code)
	assert.Equal(t, 1, saved.Count(results.VerdictPass))
}

func TestASlowUplinkAmongSixteenNodes(t *testing.T) {
	topology, err := filepath.Abs("../../examples/topology.conf")
	require.NoError(t, err)
	l := bootLab(t, lab.Config{Adapter: "mlx5", Nodes: 16})
	_, err = l.Impair(lab.Impairment{Uplink: []string{"node5", "node6", "node7", "node8"}, Delay: 150 * time.Millisecond})
	require.NoError(t, err)
	code, saved := runOn(t, l.Nodes()[0],
		"verbstress run latency --set iters=2 --hosts 'node[1-16]' --topology "+shell.Quote(topology)+throughLabOn,
		t.TempDir(), &cue{})
	assert.Zero(t, code)
	// A busy host makes other pairs slow too, though far less so.
	assert.Regexp(t, `^slow-links leaf2(, slow|$)`, strings.Join(suspectsOf(saved), ", "))
}
