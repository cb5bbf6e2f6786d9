//go:build lab

package runner_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
	"verbstress/runner/pair"
	"verbstress/runner/site"
	"verbstress/scenarios"
)

// shared has two guests with two ports each.
var shared *lab.Lab

func TestMain(m *testing.M) { os.Exit(labtest.Run(m, lab.Config{Ports: 2}, &shared)) }

var readyGuests = sync.OnceValue(func() error { return site.ReadyGuests(context.Background(), shared.Nodes(), 2) })

// guestPair coordinates the guests' standing agents from this process.
func guestPair(t *testing.T) *pair.Pair {
	t.Helper()
	require.NoError(t, readyGuests())
	p := &pair.Pair{Seed: 1, Fabric: site.LabFabric(shared)}
	for i, side := range results.Sides() {
		*p.Nodes.Of(side) = open(t, site.Guest(shared, shared.Nodes()[i]))
	}
	return p
}

func open(t *testing.T, dial pair.Dialer) *pair.Node {
	t.Helper()
	node, err := pair.Open(t.Context(), dial)
	require.NoError(t, err)
	t.Cleanup(func() { node.Close() })
	return node
}

func builtin(t *testing.T, names ...string) []scenarios.Case {
	t.Helper()
	selected, err := scenarios.Select(names)
	require.NoError(t, err)
	cases, err := scenarios.Expand(selected, nil)
	require.NoError(t, err)
	return cases
}

func written(t *testing.T, steps string) scenarios.Case {
	t.Helper()
	scenario, err := scenarios.Parse("test.yaml", []byte("steps:\n"+steps))
	require.NoError(t, err)
	cases, err := scenarios.Expand([]*scenarios.Scenario{scenario}, nil)
	require.NoError(t, err)
	return cases[0]
}

func judged(t *testing.T, p *pair.Pair, scenario scenarios.Case) results.Case {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	record, err := p.Run(ctx, scenario, func(results.Entry) error { return nil })
	require.NoError(t, err)
	return record.Judge()
}

func why(c results.Case) string {
	return fmt.Sprintf("%s: %s %s %+v", c.Name(), c.Headline(), c.Reason, c.Failure)
}

func compile(t *testing.T, source string) string {
	t.Helper()
	library := filepath.Join(t.TempDir(), "planted.so")
	output, err := exec.Command("cc", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library, source).CombinedOutput()
	require.NoError(t, err, string(output))
	return library
}
