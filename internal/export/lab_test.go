//go:build lab

package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
	"verbstress/runner/recording"
	"verbstress/runner/site"
	"verbstress/scenarios"
)

var (
	guests *site.Site
	nodes  results.Pair[results.Node]
)

func TestMain(m *testing.M) { os.Exit(runInLab(m)) }

func runInLab(m *testing.M) int {
	defer labtest.Cleanup()
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	binary, err := labtest.Binary()
	if err == nil {
		guests, err = site.Open(ctx, site.Where{Lab: &lab.Config{Binary: binary, Kernel: labtest.Kernel()}})
	}
	code := 1
	if err == nil {
		if nodes, err = guests.Inventory(ctx); err == nil {
			code = m.Run()
		}
		err = errors.Join(err, guests.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return code
}

// builtins is the cases of built-in scenarios or suites, without their controls.
func builtins(t *testing.T, names ...string) []scenarios.Case {
	t.Helper()
	selected, err := scenarios.Select(names)
	require.NoError(t, err)
	all, err := scenarios.Expand(selected, nil)
	require.NoError(t, err)
	var cases []scenarios.Case
	for _, c := range all {
		if c.Params["control"] != "true" {
			cases = append(cases, c)
		}
	}
	return cases
}

// record runs a case, with no canary after it, and reads it back from the run's folder.
func record(t *testing.T, scenario scenarios.Case) *Case {
	t.Helper()
	saved, err := recording.Start(t.TempDir(), results.Header{Lab: true, Planned: 1}, nil)
	require.NoError(t, err)
	_, err = guests.Try(t.Context(), scenario, saved.Case())
	require.NoError(t, err)
	require.NoError(t, saved.Finish(nil))
	c, err := Load(saved.Dir(), 0)
	require.NoError(t, err)
	// A session puts its nodes on record only once.
	c.Nodes = nodes
	return c
}

// terminal is a side's output, and a user who does what the program asks.
type terminal struct {
	bytes.Buffer
	run   func(command string)
	enter io.Writer
	read  int
	code  int
}

var request = regexp.MustCompile(`(press Enter:\n  |To undo the fault: )(.*)\n`)

func (u *terminal) Write(data []byte) (int, error) {
	u.Buffer.Write(data)
	for {
		match := request.FindStringSubmatchIndex(u.String()[u.read:])
		if match == nil {
			return len(data), nil
		}
		text := u.String()[u.read:]
		u.read += match[1]
		if u.run(text[match[4]:match[5]]); text[match[2]] == 'p' {
			go func() { _, _ = io.WriteString(u.enter, "\n") }() // A program that misses it fails the test.
		}
	}
}

// runProgram compiles a case's program here, and runs it between the guests.
func runProgram(t *testing.T, c *Case) (sides results.Pair[*terminal]) {
	t.Helper()
	binary := compile(t, program(t, c))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var group errgroup.Group
	for i, side := range results.Sides() {
		node := guests.Lab.Nodes()[i]
		keys, enter := io.Pipe()
		defer keys.Close()
		user := &terminal{enter: enter, run: func(command string) {
			code, err := node.Run(ctx, lab.Command{Args: []string{"sh", "-ec", command}})
			assert.NoError(t, err)
			assert.Zero(t, code, command)
		}}
		*sides.Of(side) = user
		args := []string{binary, "-d", "rxe0", "-i", "1", "-g", "1", "-p", "18600"}
		if side == scenarios.SideA {
			args = []string{binary, "-p", "18600", "node2"}
		}
		group.Go(func() (err error) {
			user.code, err = node.Run(ctx, lab.Command{Args: args, Stdin: keys, Stdout: user, Stderr: user})
			return err
		})
	}
	err := group.Wait()
	t.Logf("side a:\n%s\nside b:\n%s", sides.A, sides.B)
	require.NoError(t, err)
	return sides
}

func assertSameFailure(t *testing.T, scenario scenarios.Case) {
	t.Helper()
	c := record(t, scenario)
	judged := c.Record.Judge()
	require.NotNil(t, judged.Failure, "verbstress saw no failure: %s %s", judged.Verdict, judged.Reason)
	sides := runProgram(t, c)
	for _, side := range results.Sides() {
		want := fmt.Sprintf("the recorded failure came: %s on side %s", judged.Failure.Title(), judged.Failure.Side)
		assert.Contains(t, (*sides.Of(side)).String(), want)
		assert.Equal(t, 1, (*sides.Of(side)).code)
	}
}

func assertPasses(t *testing.T, scenario scenarios.Case) {
	t.Helper()
	c := caseOf(scenario)
	sides := runProgram(t, c)
	for _, side := range results.Sides() {
		assert.Contains(t, (*sides.Of(side)).String(), "no failure")
		assert.Zero(t, (*sides.Of(side)).code)
	}
}

func TestLabSampleOfFaults(t *testing.T) {
	for _, name := range []string{"bad-rkey", "peer-killed-mid-stream", "short-receive", "firewall"} {
		t.Run(name, func(t *testing.T) { assertSameFailure(t, builtins(t, name)[0]) })
	}
}

func TestLabHealthyTrafficPasses(t *testing.T) {
	assertPasses(t, parse(t, `
steps:
  - probe
  - connect: {qps: 2, mrs: 2, inline: max}
  - repeat:
      each: {op: [send, write, write_imm, read, fetch_add, cmp_swap], pattern: [stream, pingpong, bidirectional]}
      steps: [traffic: {op: $op, pattern: $pattern, size: 1500, iters: 5}]
  - traffic: {mix: [{op: send, sges: 3}, {op: write, size: 0}, {op: read}], iters: 20, depth: 8, signal_every: 3, post_list: 2}
  - connect: {link: datagrams, transport: ud, srq: true, api: wr}
  - traffic: {op: write, wait: event}
    during:
      - traffic: {link: datagrams, iters: 10}
`))
}
