package pump

// #include "histogram.h"
import "C"

import "verbstress/results"

// bucketMiddle is the value in the middle of a bucket.
func bucketMiddle(bucket int) uint64 {
	shift := max(bucket>>C.HISTOGRAM_SUB_BITS-1, 0)
	return uint64(bucket-shift<<C.HISTOGRAM_SUB_BITS)<<shift + 1<<shift/2
}

// takeLatency empties the histogram. The largest sample keeps its exact value.
func takeLatency(h *C.struct_histogram, ticksPerNS float64) []results.Bucket {
	if h.max == 0 && h.counts[0] == 0 {
		return nil
	}
	var buckets []results.Bucket
	for i, count := range &h.counts {
		if count > 0 {
			ticks := min(bucketMiddle(i), uint64(h.max))
			buckets = append(buckets, results.Bucket{Nanoseconds: int64(float64(ticks) / ticksPerNS), Count: int64(count)})
		}
	}
	buckets[len(buckets)-1].Count--
	buckets = append(buckets, results.Bucket{Nanoseconds: int64(float64(h.max) / ticksPerNS), Count: 1})
	*h = C.struct_histogram{}
	return buckets
}
