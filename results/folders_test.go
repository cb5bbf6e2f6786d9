package results_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/report/runtest"
	"verbstress/results"
	"verbstress/verbs/ibv"
)

func TestWhatIsWrittenIsRead(t *testing.T) {
	cases := []*runtest.Case{pass(), pass().TimesOut().Expects(ibv.RetryExceeded), pass().Skips("no <atomics> \x1b")}
	run, err := results.Open(runtest.Save(t, cases...))
	require.NoError(t, err)
	assert.True(t, run.Complete)
	require.Len(t, run.Cases, len(cases))
	for i, c := range cases {
		assert.Equal(t, c.Judge(), run.Cases[i])
	}
}

func TestFindTakesTheNewestOfRunsThatBeganTogether(t *testing.T) {
	parent := t.TempDir()
	_, err := results.Find(parent)
	require.ErrorContains(t, err, "is no run folder, and holds none")
	older, newer := runtest.Create(t, parent, 0).Finish(), runtest.Create(t, parent, 0).Finish()
	for dir, want := range map[string]string{parent: newer, older: older} {
		found, err := results.Find(dir)
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
}

func TestPruneTouchesOnlyRunFolders(t *testing.T) {
	parent, elsewhere := t.TempDir(), runtest.Save(t)
	others := []string{"notes.txt", "20200101T000000.000Z/notes.txt", "baseline/record.jsonl", "20200102T000000.000Z"}
	for _, name := range others {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(parent, name)), 0o777))
		require.NoError(t, os.WriteFile(filepath.Join(parent, name), nil, 0o666))
	}
	require.NoError(t, os.Symlink(elsewhere, filepath.Join(parent, "20200103T000000.000Z")))
	var runs []string
	for range 3 {
		runs = append(runs, runtest.Create(t, parent, 0).Finish())
	}
	for _, keep := range []int{9, 2, 0} {
		require.NoError(t, results.Prune(parent, keep))
		left, err := results.List(parent)
		require.NoError(t, err)
		assert.ElementsMatch(t, runs[max(len(runs)-keep, 0):], left)
	}
	for _, name := range append(others, "20200103T000000.000Z/record.jsonl") {
		assert.FileExists(t, filepath.Join(parent, name))
	}
}
