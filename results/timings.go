package results

import (
	"cmp"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Percentiles sums up timings, in nanoseconds. Max is exact, and the rest are within 2%.
type Percentiles struct {
	Count int64 `json:"count"`
	Min   int64 `json:"min"`
	P50   int64 `json:"p50"`
	P99   int64 `json:"p99"`
	P999  int64 `json:"p999"`
	Max   int64 `json:"max"`
}

// Timings is a histogram of constant size. The zero value is empty.
type Timings struct {
	histogram *hdrhistogram.Histogram
	max       int64
}

const longestTiming = int64(time.Hour)

// Add takes in samples.
func (t *Timings) Add(buckets ...Bucket) {
	for _, b := range buckets {
		if b.Count <= 0 {
			continue
		}
		if t.histogram == nil {
			t.histogram = hdrhistogram.New(1, longestTiming, 2)
		}
		_ = t.histogram.RecordValues(min(max(b.Nanoseconds, 0), longestTiming), b.Count) // Fails only out of range.
		t.max = max(t.max, b.Nanoseconds)
	}
}

// Percentiles sums up what was added.
func (t *Timings) Percentiles() Percentiles {
	if t.histogram == nil {
		return Percentiles{}
	}
	at := func(percentile float64) int64 { return min(t.histogram.ValueAtPercentile(percentile), t.max) }
	return Percentiles{Count: t.histogram.TotalCount(), Min: t.histogram.Min(), P50: at(50), P99: at(99), P999: at(99.9), Max: t.max}
}

// Buckets lists the samples so that Add gives the same histogram again.
func (t *Timings) Buckets() []Bucket {
	if t.histogram == nil {
		return nil
	}
	var buckets []Bucket
	for _, bar := range t.histogram.Distribution() {
		if bar.Count > 0 {
			buckets = append(buckets, Bucket{Nanoseconds: bar.From, Count: bar.Count})
		}
	}
	buckets[len(buckets)-1].Nanoseconds = t.max
	return buckets
}

// percentilesOf sums up buckets, which it reorders. Unlike Timings, it costs no more than there are buckets.
func percentilesOf(buckets []Bucket) Percentiles {
	buckets = slices.DeleteFunc(buckets, func(b Bucket) bool { return b.Count <= 0 })
	if len(buckets) == 0 {
		return Percentiles{}
	}
	slices.SortFunc(buckets, func(a, b Bucket) int { return cmp.Compare(a.Nanoseconds, b.Nanoseconds) })
	p := Percentiles{Min: buckets[0].Nanoseconds, Max: buckets[len(buckets)-1].Nanoseconds}
	for _, b := range buckets {
		p.Count += b.Count
	}
	// at is the least timing that no more than one in so many exceed.
	at := func(oneIn int64) int64 {
		above := p.Count
		for _, b := range buckets {
			if above -= b.Count; above <= p.Count/oneIn {
				return b.Nanoseconds
			}
		}
		return p.Max
	}
	p.P50, p.P99, p.P999 = at(2), at(100), at(1000)
	return p
}
