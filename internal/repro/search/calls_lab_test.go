//go:build lab

package search

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/results"
	"verbstress/scenarios"
)

// orderBug is one of testdata/planted.c that needs these calls in this order.
type orderBug struct {
	name, failure string
	order         []string
}

var (
	halfFreed   = orderBug{"HALF_FREED", "crash in ibv_modify_qp", []string{"destroy_cq", "modify_qp err"}}
	resizeLoses = orderBug{"RESIZE_LOSES", "stall", []string{"post_send", "resize_cq", "poll_cq"}}
)

func (b labTestbed) findOrder(t *testing.T, bug orderBug, seed uint64) {
	b.plant(t, bug.name)
	hunted := b.huntFor(t, DrawCalls, seed, 1000)
	require.Len(t, hunted.Findings, 1)
	found := hunted.Findings[0]
	t.Logf("seed %d: found after %d scenarios, shrunk in %d experiments:\n%s",
		seed, hunted.Scenarios, found.Experiments, found.Scenario)
	assert.Equal(t, bug.failure, found.Failure.Title())
	text, err := os.ReadFile(found.File)
	require.NoError(t, err)
	assert.LessOrEqual(t, strings.Count(string(text), "\n"), 20)
	reproducer := parse(t, string(text))
	var order []string
	for _, name := range orderOf(reproducer.Steps) {
		order = append(order, strings.Fields(name)[0])
		if name == "modify_qp err" {
			order[len(order)-1] = name
		}
	}
	assert.LessOrEqual(t, len(order), 2*len(bug.order))
	if slices.ContainsFunc(reproducer.Steps, func(s scenarios.Step) bool { return len(s.During) > 0 }) {
		order = slices.Concat([]string{"post_send"}, order, []string{"poll_cq"}) // The traffic makes these.
	}
	assert.True(t, holdsInOrder(order, bug.order), "%v", order)

	b.plant(t, "")
	mended, err := b.try(t.Context(), reproducer, seed, nil)
	require.NoError(t, err)
	assert.Equal(t, results.VerdictPass, mended.result.Verdict, "without the bug: %s", mended.result.Headline())
}

func TestABugThatNeedsAnOrderOfCallsIsFoundAndShrunk(t *testing.T) {
	bootLab(t, slot).findOrder(t, halfFreed, 1)
}
