//go:build lab && full

package perftest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEveryProgramBesidePerftest(t *testing.T) {
	slowWire(t)
	compare(t, "ib_write_bw -s 4K -t 16 -l 16 -n 64", stream(4096, 64, 16, mebibyte))
	compare(t, "ib_send_bw -s 1K -t 8 -Q 1 -n 32 --report_gbits", stream(1024, 32, 8, gigabit))
	compare(t, "ib_read_bw -s 1K -t 16 -o 4 -Q 1 -n 16 --report_gbits", stream(1024, 16, 4, gigabit))
	compare(t, "ib_atomic_bw -A CMP_AND_SWAP -t 16 -o 16 -q 2 -Q 1 -n 64 --report_gbits", stream(8, 128, 32, gigabit))
	compare(t, "ib_write_lat -n 10 -s 64", pingPong(64, 10, oneWay))
	compare(t, "ib_send_lat -n 10 -c UC", pingPong(2, 10, oneWay))
	compare(t, "ib_read_lat -n 10", pingPong(2, 10, roundTrip))
	compare(t, "ib_atomic_lat -n 10", pingPong(8, 10, roundTrip))
}

func TestTimedRunsBesidePerftest(t *testing.T) {
	const measured = 4 * time.Second
	slowWire(t)
	compare(t, "ib_write_bw -s 1K -t 4 -Q 1 -D 8 --report_gbits", func(t *testing.T, row []float64) {
		rate := row[3] * gigabit / 1024
		assert.Zero(t, row[2], "BW peak")
		about(t, "BW average", roundTrip, 4/rate)
		about(t, "#iterations", measured, row[1]/rate)
	})
	for line, want := range map[string]time.Duration{"ib_send_lat -D 8": oneWay, "ib_read_lat -D 8": roundTrip} {
		compare(t, line, func(t *testing.T, row []float64) {
			about(t, "#iterations", measured, row[1]/row[3])
			about(t, "t_avg", want, row[2]/1e6)
			about(t, "tps", roundTrip, 1/row[3])
		})
	}
}
