//go:build lab && full

package fleet

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
)

func startServices(t *testing.T, l *lab.Lab, keys string) {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	unpacked := filepath.Join(cache, "verbstress", "services")
	require.DirExists(t, unpacked, "run scripts/deps full")
	script, err := filepath.Abs("testdata/services.sh")
	require.NoError(t, err)
	require.NoError(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(keys, "ssh")).Run())
	var all errgroup.Group
	for _, node := range l.Nodes() {
		all.Go(func() error {
			var output cue
			code, err := node.Run(t.Context(),
				lab.Command{Args: []string{script, unpacked, keys}, Stdout: &output, Stderr: &output})
			assert.Zero(t, code, output.all.String())
			return err
		})
	}
	require.NoError(t, all.Wait())
	require.False(t, t.Failed())
}

func awaitIdleSlurm(t *testing.T, head *lab.Node) {
	labtest.Shell(t, head, `for second in $(seq 80); do [ "$(sinfo -h -o '%t %D')" != 'idle 4' ] || exit 0; sleep 1; done
		sinfo -N -o '%N %T %E'; squeue; exit 1`)
}

func requireNoAgents(t *testing.T, nodes []*lab.Node) {
	for _, node := range nodes {
		var left string
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Second) {
			left = labtest.Shell(t, node, `pgrep -af '[s]erve --launched|[i]nternal-worker' || true
				ls -A /tmp /var/tmp | grep -E '[v]erbstress-copy|[s]lurm_bcast' || true`)
			if left == "" || time.Now().After(deadline) {
				break
			}
		}
		require.Empty(t, left, node.Name())
	}
}

// TestLaunchers runs fleets from node1 through a real sshd and a real Slurm. With -artifacts, go test keeps the runs.
func TestLaunchers(t *testing.T) {
	out := t.ArtifactDir()
	keys := t.TempDir()
	l := bootLab(t, lab.Config{Nodes: 4, Writable: []string{out, keys}})
	nodes := l.Nodes()
	startServices(t, l, keys)
	const short = "pingpong --set transport=rc --set srq=false"

	t.Run("a peer through ssh, with a copy", func(t *testing.T) {
		code, saved := runOn(t, nodes[0], "verbstress run "+short+" --launch ssh --copy --peer node2", out, &cue{})
		assert.Zero(t, code)
		assert.Equal(t, "node2", saved.Cases[0].Nodes.B)
		requireNoAgents(t, nodes[1:2])
	})
	t.Run("an incast inside an allocation, with a copy", func(t *testing.T) {
		awaitIdleSlurm(t, nodes[0])
		code, saved := runOn(t, nodes[0],
			"salloc -w 'node[2-4]' verbstress run "+short+" --launch slurm --copy --schedule incast", out, &cue{})
		assert.Zero(t, code)
		assert.Equal(t, 6, saved.Count(results.VerdictPass))
		requireNoAgents(t, nodes)
	})
	t.Run("whole nodes", func(t *testing.T) {
		for _, start := range []string{
			"SLURM_EXCLUSIVE=exclusive", "SLURM_EXCLUSIVE=1", "SLURM_EXCLUSIVE=exclusive salloc -w 'node[2-3]'",
		} {
			awaitIdleSlurm(t, nodes[0])
			command := start + " verbstress run " + short + " --hosts 'node[2-3]' --launch slurm"
			code, _ := runOn(t, nodes[0], command, out, &cue{})
			assert.Zero(t, code)
		}
	})
	t.Run("reservations", func(t *testing.T) {
		awaitIdleSlurm(t, nodes[0])
		const reserve = "scontrol create reservation StartTime=now Duration=infinite ReservationName="
		defer labtest.Shell(t, nodes[0], "scontrol delete reservation=ours; scontrol delete reservation=theirs")
		labtest.Shell(t, nodes[0], reserve+"theirs Users=nobody Nodes=node4")
		command := "verbstress run " + short + " --hosts 'node[2-4]' --launch slurm"
		var output cue
		_, saved := runOn(t, nodes[0], command, out, &output)
		assert.Equal(t, 1, saved.Count(results.VerdictPass))
		assert.Contains(t, output.all.String(), "node4 through Slurm: it is in the reservation theirs")

		labtest.Shell(t, nodes[0], reserve+"ours Users=root Flags=maint,ignore_jobs 'Nodes=node[2-3]'")
		_, saved = runOn(t, nodes[0], "SLURM_RESERVATION=ours "+command, out, &cue{})
		assert.Equal(t, 1, saved.Count(results.VerdictPass))
	})
	t.Run("a copy where /tmp is noexec", func(t *testing.T) {
		awaitIdleSlurm(t, nodes[0])
		for _, node := range nodes[1:3] {
			labtest.Shell(t, node, "mount --rbind /tmp /tmp && mount -o remount,bind,noexec /tmp")
			defer labtest.Shell(t, node, "mount -o remount,bind,exec /tmp")
		}
		command := "verbstress run " + short + " --hosts 'node[2-3]' --copy --launch "
		assert.Contains(t, labtest.Shell(t, nodes[0], "! "+command+"slurm 2>&1"), "give --copy-dir")
		for _, node := range nodes[1:3] {
			labtest.Shell(t, node, "rm /tmp/.verbstress-copy.*")
		}
		for _, method := range []string{"ssh", "slurm --copy-dir /var/tmp"} {
			code, _ := runOn(t, nodes[0], command+method, out, &cue{})
			assert.Zero(t, code)
		}
		requireNoAgents(t, nodes)
	})
	t.Run("a node whose slurmd has just died", func(t *testing.T) {
		awaitIdleSlurm(t, nodes[0])
		labtest.Shell(t, nodes[3], `kill -KILL "$(cat /run/slurmd.pid)"`)
		// Putting the node down ends the job that still waits for it.
		defer awaitIdleSlurm(t, nodes[0])
		defer labtest.Shell(t, nodes[3], "scontrol update NodeName=node4 State=down Reason=died; slurmd")
		code, saved := runOn(t, nodes[0], "verbstress run "+short+" --hosts 'node[1-4]' --launch slurm", out, &cue{})
		assert.Equal(t, 3, code)
		assert.Equal(t, 3, saved.Count(results.VerdictPass))
		assert.Equal(t, []string{"node-down node4"}, suspectsOf(saved))
	})
	// These come last: after a freeze, Slurm waits minutes before it asks again whether the node's job has ended.
	for _, method := range []string{"ssh", "slurm"} {
		t.Run("a spoiled port and a frozen guest through "+method, func(t *testing.T) {
			awaitIdleSlurm(t, nodes[0])
			mend, err := l.Impair(lab.Impairment{To: "node2", RDMAOnly: true, Loss: 1})
			require.NoError(t, err)
			defer mend()
			freeze := &cue{text: "round 2/3", act: func() { assert.NoError(t, nodes[2].Freeze()) }}
			code, saved := runOn(t, nodes[0], "verbstress run nightly --hosts 'node[1-4]' --launch "+method, out, freeze)
			nodes[2].Thaw()
			assert.Equal(t, 1, code)
			for _, c := range saved.Cases {
				if c.Nodes == (results.Pair[string]{A: "node1", B: "node4"}) {
					assert.Equal(t, results.VerdictPass, c.Verdict, "%s: %s", c.Name(), c.Headline())
				}
			}
			assert.Regexp(t, `^node-lost node3, (port|direction|node) node2$`, strings.Join(suspectsOf(saved), ", "))
			requireNoAgents(t, nodes)
		})
	}
}
