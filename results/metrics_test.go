package results_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"verbstress/results"
)

func TestMeasure(t *testing.T) {
	stream := *pass().Traffic()
	assert.Equal(t, results.Metrics{
		BytesPerSecond: 4096000, MessagesPerSecond: 1000,
		RoundTrip: results.Percentiles{Count: 1000, Min: 5000, P50: 5000, P99: 20000, P999: 20000, Max: 20000},
	}, results.Measure(stream))

	beside, pingPong, busy := stream, stream, stream
	beside.Beside = true
	pingPong.PingPong, pingPong.Latency = true, []results.Bucket{{Nanoseconds: 7, Count: 1}}
	busy.Sides.A.Idle = time.Millisecond
	assert.InDelta(t, 1000, results.Measure(stream, stream).MessagesPerSecond, 0)
	assert.InDelta(t, 2000, results.Measure(stream, beside).MessagesPerSecond, 0)
	assert.EqualValues(t, 7, results.Measure(stream, pingPong).RoundTrip.Max)
	assert.True(t, results.Measure(busy).CPULimited)
	assert.Zero(t, results.Measure())
}

func TestPercentilesSurviveTheRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Int64Range(1, int64(time.Minute)), 1, 300).Draw(t, "samples")
		var timings results.Timings
		for _, ns := range samples {
			timings.Add(results.Bucket{Nanoseconds: ns, Count: 1})
		}
		got := results.Measure(results.Traffic{Latency: timings.Buckets()}).RoundTrip
		slices.Sort(samples)
		rank := func(share float64) int64 { return samples[int(math.Ceil(share*float64(len(samples))-1e-9))-1] }
		require.EqualValues(t, len(samples), got.Count)
		require.Equal(t, rank(1), got.Max)
		require.InEpsilon(t, rank(0.5), got.P50, 0.02)
		require.InEpsilon(t, rank(0.99), got.P99, 0.02)
		require.InEpsilon(t, rank(0.999), got.P999, 0.02)
	})
}

func TestQPNumbers(t *testing.T) {
	var numbers results.QPNumbers
	for _, qpn := range []uint32{0x11, 0x12, 0x13, 0x111} {
		numbers.Add(qpn)
	}
	assert.Equal(t, [][2]uint32{{0x11, 0x13}, {0x111, 0x111}}, numbers.Ranges)
	assert.EqualValues(t, 0x103, numbers.Covered())
}
