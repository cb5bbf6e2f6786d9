package report

import (
	"slices"

	"verbstress/results"
)

// A sample holds one figure of like traffic, from each pair that ran it.
type sample []float32

func (s *sample) add(value float64) {
	if value > 0 {
		*s = append(*s, float32(value))
	}
}

// median is nil for no values.
func (s sample) median() *float32 {
	if len(s) == 0 {
		return nil
	}
	slices.Sort(s)
	return new((s[(len(s)-1)/2] + s[len(s)/2]) / 2)
}

// figures are in bytes a second, messages a second and seconds.
type figures struct{ bytes, messages, p50, p99 sample }

func (f *figures) add(m results.Metrics) {
	const nanosecond = 1e-9
	f.bytes.add(m.BytesPerSecond)
	f.messages.add(m.MessagesPerSecond)
	f.p50.add(float64(m.RoundTrip.P50) * nanosecond)
	f.p99.add(float64(m.RoundTrip.P99) * nanosecond)
}

// at is the map's entry for a key, made if need be. It is nil if that would take the map past its limit.
func at[K comparable, V any](m map[K]*V, key K, limit int) *V {
	if m[key] == nil && len(m) < limit {
		m[key] = new(V)
	}
	return m[key]
}
