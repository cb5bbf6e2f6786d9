//go:build lab && full

package search

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/lab/labtest"
	"verbstress/results"
)

func TestEveryPlantedBug(t *testing.T) {
	b := bootLab(t, slot)
	for _, bug := range []plantedBug{
		{
			"BAD_BYTE", "corruption", "needs operation write_imm, size ≥ 1025 and SGE count ≥ 3",
			[]string{"connect: {}", "traffic: {op: write_imm, size: 1025, sges: 3}"},
		},
		{
			"BAD_STATUS", "IBV_WC_GENERAL_ERR", "needs QP count ≥ 5, SRQ and operation send_imm",
			[]string{"connect: {qps: 5, srq: true}", "traffic: {op: send_imm}"},
		},
		crash,
		{
			"REFUSED_LIST", "ibv_post_send failed ENOMEM",
			"needs inline max, operation write, size ≤ 512, message count ≥ 4 and post_list ≥ 4",
			[]string{"connect: {inline: max}", "traffic: {op: write, iters: 4, post_list: 4}"},
		},
		{
			"LOST_PACKET", "loss", "needs transport ud, size ≥ 201 and SGE count ≥ 2",
			[]string{"connect: {transport: ud}", "traffic: {size: 201, sges: 2}"},
		},
		{
			"NO_SIGNAL", "stall", "needs operation read, message count ≥ 3 and signal_every ≥ 3",
			[]string{"connect: {}", "traffic: {op: read, iters: 3, signal_every: 3}"},
		},
	} {
		t.Run(bug.name, func(t *testing.T) {
			b.findAndShrink(t, bug)
		})
	}
	t.Run("SLOW", func(t *testing.T) {
		b.plant(t, "SLOW")
		hunted := b.hunt(t, 100)
		require.Len(t, hunted.Findings, 1)
		found := hunted.Findings[0]
		t.Logf("found in %s after %.1f s, shrunk by %.1f s: %s",
			found.First, found.After.Seconds(), hunted.Elapsed.Seconds(), found.Sentence)
		assert.Equal(t, Signature(kindCollapse), found.Signature)
		assert.Equal(t, "needs MR count ≥ 3 and operation fetch_add", sentence(found.Needs, nil))
	})
	t.Run("none", func(t *testing.T) {
		b.plant(t, "")
		hunted := b.hunt(t, 60)
		assert.Empty(t, hunted.Findings)
		assert.Greater(t, hunted.Passed, 55, hunted.NoResult)
	})
}

func TestBugsThatNeedAnOrderOfCallsAreFoundWithFiveSeeds(t *testing.T) {
	b := bootLab(t, slot)
	for _, bug := range []orderBug{halfFreed, resizeLoses} {
		t.Run(bug.name, func(t *testing.T) {
			for seed := range uint64(5) {
				b.findOrder(t, bug, seed+1)
			}
		})
	}
}

// command runs verbstress in a lab of its own, and decodes what it prints.
func command[T any](t *testing.T, wantExit int, args ...string) (result T) {
	binary, err := labtest.Binary()
	require.NoError(t, err)
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary, append(args, "--lab", "--kernel", labtest.Kernel(), "--json")...)
	cmd.Stdout, cmd.Stderr = &output, t.Output()
	_ = cmd.Run() // The exit code tells.
	require.Equal(t, wantExit, cmd.ProcessState.ExitCode(), output.String())
	require.NoError(t, json.Unmarshal(output.Bytes(), &result))
	return result
}

func TestIncidentFiveFollowsTheQPsDestroyed(t *testing.T) {
	runs, out := t.TempDir(), t.TempDir()
	command[results.Run](t, 0, "run", "srq-poll-error", "--set", "control=false", "--set", "after_qps=37", "--out", runs)
	found := command[Reproducer](t, 0, "shrink", runs, "--out", out)
	t.Log(found.Sentence)
	assert.Equal(t, "needs 37 QPs destroyed first and the fault inject-poll-error on a", sentence(found.Needs, nil))
	assert.Subset(t, found.Cleared, []string{"size", "srq"})
	assert.Equal(t, out, filepath.Dir(found.File))
	assert.Equal(t, 2, command[Replayed](t, 1, "replay", out, "--times", "2", "--out", runs).Same)
}

func TestADeviceThatWearsOutIsRebooted(t *testing.T) {
	b := bootLab(t, buildPlanted(t, "WORN_OUT"))
	r := newExperimenter(b, b.options)
	original, err := r.once(t.Context(), parse(t, strings.Replace(sweep, "expect: {a: poll}", "", 1)), 1, nil)
	require.NoError(t, err)
	require.True(t, original.failed())
	found := shrink(t.Context(), r, original)
	t.Log(found.Experiments, "experiments:", found.Sentence)
	assert.Equal(t, "needs 41 QPs destroyed first", sentence(found.Needs, nil))
	assert.Subset(t, found.Cleared, []string{"size", "srq"})
	assert.True(t, found.StaysBroken)
}
