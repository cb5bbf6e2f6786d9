//go:build lab

package docs_test

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
)

const commandTimeout = 6 * time.Minute

// standInSSH lets a page say --launch ssh, as a user would, in a lab that has no sshd.
const standInSSH = `#!/bin/sh
[ "$1" = -G ] && exit
while [ "$1" != -- ]; do shift; done
exec verbstress lab on "$2" -- sh -c "$3"
`

// full is set by the build tag of that name.
var full bool

var labRemark = regexp.MustCompile(`<!-- lab: (\S+) (\d+) -->`)

// TestWalkThroughs types every command on the walk-throughs. Pages that ask for the same lab share it, in turn.
func TestWalkThroughs(t *testing.T) {
	labtest.OnOneKernel(t)
	t.Cleanup(labtest.Cleanup)
	binary, err := labtest.Binary()
	require.NoError(t, err)
	root := t.TempDir()
	require.NoError(t, os.Symlink(binary, filepath.Join(root, "verbstress")))
	require.NoError(t, os.WriteFile(filepath.Join(root, "ssh"), []byte(standInSSH), 0o755))

	pagesByLab := map[string][]string{}
	for _, page := range glob(t, "guide-*.md") {
		remark := labRemark.FindString(read(t, page))
		pagesByLab[remark] = append(pagesByLab[remark], page)
	}
	for remark, pages := range pagesByLab {
		adapter, nodes := "host", ""
		if asked := labRemark.FindStringSubmatch(remark); asked != nil {
			adapter, nodes = asked[1], asked[2]
		}
		t.Run(adapter+nodes, func(t *testing.T) {
			t.Parallel()
			guests := map[string]*lab.Node{}
			if count, err := strconv.Atoi(nodes); err == nil {
				l, err := labtest.Start(lab.Config{Adapter: adapter, Nodes: count, Writable: []string{root}})
				require.NoError(t, err)
				t.Cleanup(func() { assert.NoError(t, l.Close()) })
				for _, node := range l.Nodes() {
					guests[node.Name()] = node
				}
			}
			for _, page := range pages {
				t.Run(page, func(t *testing.T) { follow(t, page, root, guests) })
			}
		})
	}
}

// A reader follows one page, in a folder of its own that has the examples.
type reader struct {
	dir, path string
	nodes     map[string]*lab.Node
	// pasted is the token that `serve` last printed, and exports holds each node's export commands so far.
	pasted  string
	exports map[string]string
}

func follow(t *testing.T, page, root string, nodes map[string]*lab.Node) {
	r := &reader{
		dir: filepath.Join(root, strings.TrimSuffix(page, ".md")), path: root + ":" + os.Getenv("PATH"),
		nodes: nodes, exports: map[string]string{},
	}
	require.NoError(t, os.CopyFS(filepath.Join(r.dir, "examples"), os.DirFS("../examples")))
	excerpts := commandsOn(read(t, readme))
	for _, c := range commandsOn(read(t, page)) {
		if c.remark == slow && !full {
			continue
		}
		started := time.Now()
		output := r.enter(t, c)
		t.Logf("line %d, in %.1f s: %s$ %s\n%s", c.line, time.Since(started).Seconds(), c.node, c.text, output)
		assert.Empty(t, c.missingFrom(output), "%s:%d shows this, and the command did not print it", page, c.line)
		for _, excerpt := range excerpts {
			if excerpt.repeats(c) {
				assert.Empty(t, excerpt.missingFrom(output), "README.md:%d shows this", excerpt.line)
			}
		}
	}
}

// enter runs a command to its end. One that does not end by itself runs until it has printed what the page shows.
func (r *reader) enter(t *testing.T, c command) string {
	script := r.exports[c.node] + token.ReplaceAllString(c.text, r.pasted)
	if strings.HasPrefix(c.text, "export ") {
		r.exports[c.node] = script + "\n"
	}
	output := &screen{}
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	defer cancel()
	if c.node == "" {
		sh := exec.CommandContext(ctx, "sh", "-c", script)
		sh.Dir, sh.Env, sh.Stdout, sh.Stderr = r.dir, append(os.Environ(), "PATH="+r.path), output, output
		sh.WaitDelay = 5 * time.Second
		err := sh.Run()
		assert.Equal(t, c.exit, sh.ProcessState.ExitCode(), "the exit code of line %d: %v", c.line, err)
		return output.String()
	}
	require.Contains(t, r.nodes, c.node, "line %d: the page's lab has no such node", c.line)
	// A node sends its two streams apart, which would lose their order.
	p, err := r.nodes[c.node].Start(ctx, lab.Command{
		Args: []string{"sh", "-c", "exec 2>&1\n" + script}, Env: []string{"PATH=" + r.path}, Dir: r.dir, Stdout: output,
	})
	require.NoError(t, err)
	t.Cleanup(func() { end(t, p) })
	if c.remark == leftRunning || c.remark == interrupted {
		require.Eventually(t, func() bool { return c.missingFrom(output.String()) == "" }, 2*time.Minute, time.Second/10,
			"line %d: %s\n%s", c.line, c.text, output)
	}
	switch c.remark {
	case leftRunning:
		r.pasted = cmp.Or(token.FindString(output.String()), r.pasted)
		return output.String()
	case interrupted:
		require.NoError(t, p.SignalGroup(syscall.SIGINT))
		c.exit = 128 + int(syscall.SIGINT)
	}
	select {
	case <-ctx.Done():
		t.Fatalf("line %d did not end: %s\n%s", c.line, c.text, output)
	case <-p.Done():
	}
	code, err := p.Wait()
	require.NoError(t, err)
	assert.Equal(t, c.exit, code, "the exit code of line %d", c.line)
	return output.String()
}

// end kills what a page left running, and waits, since the next page may need its TCP port.
func end(t *testing.T, p *lab.Process) {
	select {
	case <-p.Done():
		return
	default:
		_ = p.SignalGroup(syscall.SIGKILL) // It may just have ended.
	}
	select {
	case <-p.Done():
	case <-time.After(time.Minute):
		t.Error("a command outlived its page")
	}
}

// screen is output that may be read while it is written.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
