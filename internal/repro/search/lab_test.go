//go:build lab

package search

import (
	"context"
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
	"verbstress/internal/engine/site"
	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
	"verbstress/scenarios"
)

// slot is where the guests' workers look for a planted library, so that one boot serves for several.
const slot = "/run/planted.so"

// plantedBug is one of testdata/planted.c, and what a hunt must make of it.
type plantedBug struct {
	name      string
	signature Signature
	needs     string
	steps     []string
}

// crash is the quickest to find.
var crash = plantedBug{
	"CRASH", "crash in ibv_post_send", "needs PSN ≥ 16777208, operation read and size ≥ 301",
	[]string{"connect: {psn: 16777208}", "traffic: {op: read, size: 301}"},
}

func TestMain(m *testing.M) {
	defer labtest.Cleanup()
	m.Run()
}

func buildPlanted(t *testing.T, bug string) string {
	library := filepath.Join(t.TempDir(), "planted.so")
	output, err := exec.Command("cc", "-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-DBUG="+bug,
		"-o", library, "testdata/planted.c").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return library
}

// labTestbed is a lab whose workers preload a library.
type labTestbed struct {
	*siteTestbed
	options Options
	// replant puts back the bug that was planted last.
	replant *func()
}

// renew plants the bug again in rebooted guests, which have lost the slot's contents.
func (b labTestbed) renew(ctx context.Context, what renewal) error {
	err := b.siteTestbed.renew(ctx, what)
	if err == nil && what == renewGuests {
		(*b.replant)()
	}
	return err
}

func bootLab(t *testing.T, preload string) labTestbed {
	t.Setenv(site.PreloadVariable, preload)
	binary, err := labtest.Binary()
	require.NoError(t, err)
	at, err := site.Open(t.Context(), site.Where{Lab: &lab.Config{Binary: binary, Kernel: labtest.Kernel()}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, at.Close()) })
	var options Options
	options.Lab, options.Out, options.Log = &lab.Config{}, t.TempDir(), t.Output()
	return labTestbed{&siteTestbed{Site: at}, options, new(func() {})}
}

// plant puts a bug, or none, into new workers.
func (b labTestbed) plant(t *testing.T, bug string) {
	script := "rm -f " + slot
	if bug != "" {
		script += "; cp '" + buildPlanted(t, bug) + "' " + slot
	}
	*b.replant = func() {
		for _, guest := range b.Lab.Nodes() {
			labtest.Shell(t, guest, script)
		}
		require.NoError(t, b.Reconnect(t.Context()))
	}
	(*b.replant)()
}

// hunt ends at the first finding, or after this many scenarios.
func (b labTestbed) hunt(t *testing.T, most int) *Hunted {
	return b.huntFor(t, DrawTraffic, 1, most)
}

// huntFor goes on past a kernel warning that single calls draw, and logs it instead of returning it. Such a warning is
// a real defect of rxe, and never the work of a planted bug, which lies in the provider.
func (b labTestbed) huntFor(t *testing.T, draw Draw, seed uint64, most int) *Hunted {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	limits, err := b.limits(ctx)
	require.NoError(t, err)
	h := newHunter(newExperimenter(b, b.options), newGenerator(seed, limits))
	h.shrinkTime, h.draw = 10*time.Minute, draw
	h.recorder = func() engine.Recorder {
		if h.Scenarios == most {
			cancel(errOutOfTime)
		}
		return nil
	}
	ofTheKernel := func(found *Reproducer) bool {
		return draw == DrawCalls && found.Failure.Kind == scenarios.KindKernel
	}
	h.keep = func(found *Reproducer) error {
		err := found.save(b.options, b.hosts)
		if ofTheKernel(found) {
			t.Logf("the kernel warned by itself:\n%s", found.Scenario)
		} else {
			cancel(errOutOfTime)
		}
		return err
	}
	require.NoError(t, h.hunt(ctx))
	h.Findings = slices.DeleteFunc(h.Findings, func(f *Finding) bool { return ofTheKernel(f.Reproducer) })
	return h.Hunted
}

func (b labTestbed) findAndShrink(t *testing.T, bug plantedBug) *Finding {
	b.plant(t, bug.name)
	hunted := b.hunt(t, 100)
	require.Len(t, hunted.Findings, 1)
	found := hunted.Findings[0]
	t.Logf("%s: found in %s after %.1f s, shrunk by %.1f s in %d experiments: %s",
		bug.name, found.First, found.After.Seconds(), hunted.Elapsed.Seconds(), found.Experiments, found.Sentence)
	assert.Equal(t, bug.signature, found.Signature)
	assert.Equal(t, bug.needs, sentence(found.Needs, nil))
	assert.Equal(t, found.Runs, found.Same)
	text, err := os.ReadFile(found.File)
	require.NoError(t, err)
	assert.LessOrEqual(t, strings.Count(string(text), "\n"), 20)
	assert.Equal(t, "  - "+strings.Join(bug.steps, "\n  - ")+"\n", stepsText(parse(t, string(text))))
	return found
}

func TestAPlantedBugIsFoundShrunkAndReplayed(t *testing.T) {
	b := bootLab(t, slot)
	saved, err := Load(b.findAndShrink(t, crash).Dir, 0)
	require.NoError(t, err)
	again := func() *Replayed {
		replayed, err := replay(t.Context(), newExperimenter(b, b.options), saved, 2, func() engine.Recorder { return nil })
		require.NoError(t, err)
		return replayed
	}
	assert.Equal(t, 2, again().Same)
	b.plant(t, "")
	assert.Equal(t, map[results.Verdict]int{results.VerdictPass: 2}, again().Verdicts)
}
