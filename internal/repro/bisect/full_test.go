//go:build lab && full

package bisect

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/engine/batch"
	"verbstress/internal/lab"
	"verbstress/internal/lab/kernel"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
	"verbstress/scenarios"
)

// The quirk table skips this scenario on 6.1, so the test also shows that a bisection goes by what it sees.
func TestTheKernelThatLostTheStatusIsFound(t *testing.T) {
	binary, err := labtest.Binary()
	require.NoError(t, err)
	t.Cleanup(labtest.Cleanup)
	selected, err := scenarios.Select([]string{"rxe-k3-lost-status"})
	require.NoError(t, err)
	cases, err := scenarios.Expand(selected, scenarios.Settings{})
	require.NoError(t, err)
	options := Options{Options: batch.Options{Out: t.TempDir()}, Good: "6.1", Bad: "6.12", Times: 10}
	options.Lab, options.Log = &lab.Config{Binary: binary}, t.Output()

	r, err := Run(t.Context(), cases, options)
	require.NoError(t, err)
	require.NoError(t, r.Exit())
	assert.Equal(t, [2]string{"6.1", "6.12"}, [2]string{kernel.Series(r.Good), kernel.Series(r.Bad)})
	assert.Equal(t, []Outcome{reproduced}, r.Symptoms)
	for _, tested := range r.Tested {
		run, err := results.Scan(tested.Dir, func(int, results.CaseRecord) {})
		require.NoError(t, err)
		assert.Equal(t, tested.Release, run.Nodes[0].Kernel)
	}
}
