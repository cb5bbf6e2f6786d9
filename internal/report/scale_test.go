package report

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"verbstress/internal/exit"
	"verbstress/internal/report/runtest"
	"verbstress/results"
)

// saveFleet records all pairs of a fleet in which node 2's port fails, node 3 is down, node 5 is slow,
// and one path is cut. Each case has a histogram of so many buckets.
func saveFleet(t testing.TB, nodes, buckets int) string {
	random := rand.New(rand.NewPCG(1, 1))
	run := runtest.Create(t, t.TempDir(), nodes*(nodes-1)/2)
	for a := 1; a <= nodes; a++ {
		for b := a + 1; b <= nodes; b++ {
			c := runtest.Pass("bandwidth", a, b)
			for i := range int64(buckets) {
				c.Traffic().Latency = append(c.Traffic().Latency, results.Bucket{Nanoseconds: 4000 + 32*i, Count: 1 + random.Int64N(20)})
			}
			c.Outcome.Calls = results.Pair[map[string]results.Percentiles]{A: callTimes(random), B: callTimes(random)}
			switch c.Noisy(random, 0.05); {
			case a == 3 || b == 3:
				c.Errs("node3: connection refused")
			case a == 2 || b == 2 || a == nodes/2+1 && b == nodes-nodes/4:
				c.TimesOut()
			case a == 5 || b == 5:
				c.Slower(2.5)
			}
			run.Add(c)
		}
	}
	return run.Finish()
}

func callTimes(random *rand.Rand) map[string]results.Percentiles {
	calls := map[string]results.Percentiles{}
	for _, name := range []string{"alloc_pd", "reg_mr", "create_cq", "create_qp", "modify_qp", "destroy_qp", "destroy_cq", "dereg_mr", "dealloc_pd"} {
		ns := 10000 + random.Int64N(900000)
		calls["ibv_"+name] = results.Percentiles{Count: 1, Min: ns, P50: ns, P99: ns, P999: ns, Max: ns}
	}
	return calls
}

// BenchmarkWriteDir reports on all pairs of 100 and of 1,000 nodes. The larger record takes 3 GB of disk.
// sys-MB is all that the process has taken from the system so far, so run one format at a time to see its own.
func BenchmarkWriteDir(b *testing.B) {
	for _, nodes := range []int{100, 1000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			dir := saveFleet(b, nodes, 100)
			if keep := os.Getenv("KEEP"); keep != "" {
				require.NoError(b, os.Rename(dir, keep))
				return
			}
			for _, format := range Formats() {
				b.Run(format, func(b *testing.B) {
					for b.Loop() {
						require.Equal(b, exit.Failed, WriteDir(io.Discard, dir, format, false))
					}
					var memory runtime.MemStats
					runtime.ReadMemStats(&memory)
					b.ReportMetric(float64(memory.Sys>>20), "sys-MB")
					b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*nodes*(nodes-1)/2), "µs/case")
				})
			}
		})
	}
}
