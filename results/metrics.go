package results

import (
	"slices"
	"time"
)

// Metrics are the rates and latencies of some traffic. Rates add up both sides' completed requests.
type Metrics struct {
	BytesPerSecond    float64 `json:"bytes_per_second"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	// RoundTrip is from post to answer in a ping-pong, and from post to completion otherwise.
	RoundTrip Percentiles `json:"round_trip_ns"`
	// CPULimited marks a rate that the host's CPU held back, so that the fabric may well be faster.
	CPULimited bool `json:"cpu_limited"`
}

// A stream whose sender waited for the device for less than this share of its time could not keep it busy.
const leastIdleShare = 0.05

// Measure sums up traffic steps. Where some are ping-pongs, the latencies are theirs alone.
func Measure(traffic ...Traffic) Metrics {
	var metrics Metrics
	var total Tally
	var latency []Bucket
	anyPingPong := slices.ContainsFunc(traffic, func(t Traffic) bool { return t.PingPong })
	var elapsed time.Duration
	for _, t := range traffic {
		if !t.Beside {
			elapsed += max(t.Sides.A.Elapsed, t.Sides.B.Elapsed)
		}
		for _, side := range []Tally{t.Sides.A, t.Sides.B} {
			total.Add(side)
			busy := side.Elapsed > 0 && side.Idle.Seconds() < leastIdleShare*side.Elapsed.Seconds()
			metrics.CPULimited = metrics.CPULimited || busy && !t.PingPong
		}
		if t.PingPong == anyPingPong {
			latency = append(latency, t.Latency...)
		}
	}
	if elapsed > 0 {
		metrics.BytesPerSecond = float64(total.Bytes) / elapsed.Seconds()
		metrics.MessagesPerSecond = float64(total.Completed) / elapsed.Seconds()
	}
	metrics.RoundTrip = percentilesOf(latency)
	return metrics
}
