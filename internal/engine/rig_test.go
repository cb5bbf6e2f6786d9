package engine_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/engine"
	"verbstress/internal/engine/plan"
	"verbstress/internal/engine/site"
	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/internal/lab/model"
	"verbstress/results"
	"verbstress/scenarios"
)

// modelPair is two modelled nodes whose agents and workers are this test's own executable, and so are under the race
// detector if it is. The settings go into node1's environment.
func modelPair(t *testing.T, adapter model.Adapter, settings ...string) *engine.Testbed {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return ownPair(t, lab.Config{Adapter: string(adapter), Ports: 2, Binary: self}, settings...)
}

func ownPair(t *testing.T, config lab.Config, settings ...string) *engine.Testbed {
	t.Helper()
	labtest.Uses(t, config.Adapter)
	l, err := labtest.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	p := &engine.Testbed{Seed: 1, Fabric: site.LabFabric(l)}
	for i, side := range results.Sides() {
		_, err := l.Nodes()[i].StartAgent(t.Context(), append(settings, "GORACE=halt_on_error=1 atexit_sleep_ms=0")...)
		require.NoError(t, err)
		*p.Nodes.Of(side), settings = open(t, site.Guest(l, l.Nodes()[i])), nil
	}
	return p
}

func open(t *testing.T, dial engine.Dialer) *engine.Node {
	t.Helper()
	node, err := engine.Open(t.Context(), dial)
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

func judged(t *testing.T, p *engine.Testbed, scenario scenarios.Case) results.Case {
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
	output, err := exec.Command("cc", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library,
		source).CombinedOutput()
	require.NoError(t, err, string(output))
	return library
}

func expectsFailure(c scenarios.Case) (expects bool) {
	scenarios.Walk(c.Steps, func(step *scenarios.Step) {
		expects = expects || step.Expect != nil
		plan.EachCall(step, func(_ scenarios.Side, c *scenarios.Call) { expects = expects || len(c.Expect) > 0 })
	})
	return expects
}

// asExpected requires each case to pass, to reproduce what it expects, or to be skipped for a reason that matches.
func asExpected(t *testing.T, p *engine.Testbed, skips string, cases []scenarios.Case) map[string][]results.Case {
	t.Helper()
	reproduced := map[string][]results.Case{}
	for _, scenario := range cases {
		c := judged(t, p, scenario)
		switch {
		case c.Verdict == results.VerdictSkipped:
			assert.Regexp(t, skips, c.Reason, c.Name())
		case !expectsFailure(scenario):
			assert.Equal(t, results.VerdictPass, c.Verdict, why(c))
		case assert.Equal(t, results.VerdictReproduced, c.Verdict, why(c)):
			injects := slices.ContainsFunc(c.Staged, func(s results.Staged) bool {
				return s.Fault.Kind.Level() == scenarios.LevelInjected
			})
			assert.Equal(t, injects, c.Failure.Injected, c.Name())
			assert.NotContains(t, strings.Join(c.Notes, "\n"), "did not hold", c.Name())
			reproduced[c.Scenario] = append(reproduced[c.Scenario], c)
		}
	}
	return reproduced
}
