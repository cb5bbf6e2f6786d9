//go:build lab

package pingpong_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/internal/stock/pingpong"
)

var shared *lab.Lab

func TestMain(m *testing.M) { os.Exit(labtest.Run(m, lab.Config{}, &shared)) }

const (
	ours     = "verbstress pingpong "
	patience = time.Minute
)

func stock(kind pingpong.Kind) string { return kind.Program() + " -g 1" }

// end is a running program. Its output may be read after wait.
type end struct {
	process        *lab.Process
	stdout, stderr bytes.Buffer
}

func start(t *testing.T, node int, script string) *end {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	e := &end{}
	var err error
	e.process, err = shared.Nodes()[node].Start(ctx,
		lab.Command{Args: []string{"sh", "-c", script}, Stdout: &e.stdout, Stderr: &e.stderr})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.process.SignalGroup(syscall.SIGKILL) })
	return e
}

// await blocks, with shell built-ins alone, until a line of a node's files matches a pattern.
func await(t *testing.T, node int, files, pattern string) {
	t.Helper()
	labtest.Shell(t, shared.Nodes()[node], fmt.Sprintf(
		`while :; do for f in %s; do while read -r line; do case $line in %s) exit 0;; esac; done <$f; done; `+
			`sleep 0.02; done`, files, pattern))
}

var lastPort = 20000

// serve starts a server on node 1, on a port of its own, and returns once that listens.
func serve(t *testing.T, server string) *end {
	t.Helper()
	lastPort++
	e := start(t, 0, fmt.Sprintf("exec %s -p %d", server, lastPort))
	await(t, 0, "/proc/net/tcp /proc/net/tcp6", fmt.Sprintf(`*:%04X\ *:0000\ 0A*`, lastPort))
	return e
}

func pair(t *testing.T, server, client string) (s, c *end) {
	t.Helper()
	s = serve(t, server)
	return s, start(t, 1, fmt.Sprintf("exec %s -p %d node1", client, lastPort))
}

// exits waits, and requires the exit code and these texts on standard error.
func (e *end) exits(t *testing.T, want int, texts ...string) {
	t.Helper()
	select {
	case <-e.process.Done():
	case <-time.After(patience):
		t.Fatal("still running")
	}
	code, err := e.process.Wait()
	require.NoError(t, err)
	t.Logf("exit code %d\n%s%s", code, &e.stdout, &e.stderr)
	require.Equal(t, want, code)
	for _, text := range texts {
		assert.Contains(t, e.stderr.String(), text)
	}
}

var varying = regexp.MustCompile(`0x[0-9a-f]{6}|192\.0\.2\.\d|\d+\.\d\d\b`)

// shape is the output without what differs between two ends.
func (e *end) shape() string { return varying.ReplaceAllString(e.stdout.String(), "#") }

func TestAgainstStockInBothRoles(t *testing.T) {
	flags := map[pingpong.Kind]string{"rc": " -s 9000", "uc": " -s 5000 -m 512", "srq": " -q 3"}
	for _, kind := range pingpong.Kinds {
		common := " -n 10 -c" + flags[kind]
		t.Run(string(kind)+" server", func(t *testing.T) {
			server, client := pair(t, ours+string(kind)+common, stock(kind)+common)
			server.exits(t, 0, "round trips, in usec")
			client.exits(t, 0)
			assert.Equal(t, client.shape(), server.shape())
		})
		t.Run(string(kind)+" client with events", func(t *testing.T) {
			server, client := pair(t, stock(kind)+common, ours+string(kind)+common+" -e")
			client.exits(t, 0, "10 round trips, in usec")
			server.exits(t, 0)
			assert.Equal(t, server.shape(), client.shape())
		})
	}
}

func TestAgainstItself(t *testing.T) {
	for _, c := range []struct{ name, server, client string }{
		{"fewer messages than QPs", "srq -n 5 -e", "srq -n 5 -q 8"},
		{"one receive and empty messages", "uc -n 9 -r 1 -s 0", "uc -n 9 -r 1 -s 0"},
		{"new send, and the client's family", "rc -n 5 -N -c", "rc -n 5 -N -c -g 0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			server, client := pair(t, ours+c.server, ours+c.client)
			client.exits(t, 0)
			server.exits(t, 0, "for at most 1h0m0s", "using GID index")
			assert.Contains(t, client.stdout.String(), "usec/iter\n")
		})
	}
}

func TestLinkedUnderAStockName(t *testing.T) {
	labtest.Shell(t, shared.Nodes()[1], `ln -s "$(command -v verbstress)" /run/ibv_ud_pingpong`)
	server, client := pair(t, stock("ud")+" -n 5", "/run/ibv_ud_pingpong -n 5")
	client.exits(t, 0, "using GID index 1: ::ffff:192.0.2.2 (roce-v2 eth0)")
	server.exits(t, 0)
}

func TestMismatchesAreExplained(t *testing.T) {
	for _, c := range []struct {
		name, server, client string
		code                 int
		says                 string
	}{
		{"shorter messages", "rc -s 200", stock("rc") + " -s 100", 1, "messages of 100 bytes, and this end of 200"},
		{"longer messages", "rc -s 100", stock("rc") + " -s 200", 1, "longer than this end's 100 bytes"},
		{"longer datagrams", "ud -s 100", stock("ud") + " -s 200", 1, "messages of 200 bytes, and this end of 100"},
		{"no GID", "rc", "ibv_rc_pingpong", 1, "Give the stock program -g"},
		{"another family", "rc -g 0", stock("rc"), 1, "different IP families"},
		{"more QPs", "srq -q 2", stock("srq") + " -q 3", 1, "the same -q"},
		{"another kind", "rc", stock("srq"), 3, "it may run srq"},
		{"no -c", "rc -c -n 2", stock("rc") + " -n 2", 1, "Give -c at both ends"},
	} {
		t.Run(c.name, func(t *testing.T) {
			server, _ := pair(t, ours+c.server, c.client)
			server.exits(t, c.code, c.says)
		})
	}
}

func TestPeerDiesMidway(t *testing.T) {
	const received = "/sys/class/infiniband/rxe0/ports/1/hw_counters/rdma_recvs"
	before := strings.TrimSpace(labtest.Shell(t, shared.Nodes()[0], "cat "+received))
	server, client := pair(t, stock("rc")+" -e -n 100000000", ours+"rc -n 100000000 --timeout 1s")
	labtest.Shell(t, shared.Nodes()[0],
		fmt.Sprintf(`until read -r n <%s; [ $n -gt $((%s + 3)) ]; do sleep 0.02; done`, received, before))
	require.NoError(t, server.process.Signal(syscall.SIGKILL))
	client.exits(t, 1, "Stalled for ", "The peer has died", "verbstress diagnose --peer 198.51.100.1 -d rxe0")
	assert.NotContains(t, client.stdout.String(), "iters in")
}

func TestEndlessRetriesEndAtTheDeadline(t *testing.T) {
	undo, err := shared.Impair(lab.Impairment{RDMAOnly: true, Loss: 1})
	require.NoError(t, err)
	defer undo()
	server, client := pair(t, ours+"rc -e", ours+"rc --timeout 1s")
	client.exits(t, 1, "neither completed nor failed", "retry_cnt of 7", "completer_retry_err is still rising")
	require.NoError(t, server.process.Signal(syscall.SIGINT))
	server.exits(t, 3, "interrupted after 0 of 1000")
}

func TestAlone(t *testing.T) {
	lacking := []string{"-O: rxe0 has no implicit", "-t: rxe0 has no completion timestamps"}
	if strings.HasPrefix(shared.Kernel(), "6.1.") || strings.HasPrefix(shared.Kernel(), "6.12.") {
		lacking = append(lacking, "-o: rxe0 has no on-demand")
	}
	for _, c := range []struct {
		args string
		code int
		says []string
	}{
		{"rc -oOPt", 3, lacking},
		{"rc -j", 3, []string{"-j: rxe0 has 0 bytes of device memory"}},
		{"ud -s 2K", 3, []string{"MTU of 1024 bytes"}},
		{"rc -g 9", 1, []string{"Row 9 of the GID table is empty", "GID index 1"}},
		{"rc --timeout 100ms", 3, []string{"no client came"}},
		{"rc --timeout 1h --wait 100ms", 3, []string{"no client came to TCP port 18515 in 100ms", "--wait 0"}},
		{"rc node2", 3, []string{"connection refused", "Start the server first"}},
	} {
		t.Run(c.args, func(t *testing.T) { start(t, 0, ours+c.args).exits(t, c.code, c.says...) })
	}
}
