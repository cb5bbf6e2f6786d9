//go:build full

package report

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestPromtoolAcceptsTheMetrics takes promtool from PATH, or from where `scripts/deps full` unpacks it.
func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	t.Setenv("PATH", os.Getenv("PATH")+":"+filepath.Join(cache, "verbstress/services/usr/bin"))
	check := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	check.Stdin = strings.NewReader(render(t, saveFleet(t, 12, 4), "prometheus", false))
	output, err := check.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
