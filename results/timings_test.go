package results

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTimingsAreAlikeWithAndWithoutAHistogram(t *testing.T) {
	for _, count := range []int64{100, mostFew, mostFew + 1, 10_000} {
		var timings, again Timings
		for i := count; i > 0; i-- {
			timings.Add(Bucket{Nanoseconds: i * 1000, Count: 1}, Bucket{Nanoseconds: i * 1000, Count: 1})
		}
		again.Add(timings.Buckets()...)
		for _, got := range []Percentiles{timings.Percentiles(), again.Percentiles()} {
			assert.Equal(t, 2*count, got.Count)
			assert.Equal(t, count*1000, got.Max)
			assert.InEpsilon(t, 1000, got.Min, 0.02)
			assert.InEpsilon(t, count*500, got.P50, 0.02)
			assert.InEpsilon(t, count*990, got.P99, 0.02)
		}
	}
}
