package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": {}, "4096": {Bytes: 4096}, "4K": {Bytes: 4096}, "4 kib": {Bytes: 4096}, "64B": {Bytes: 64},
		"1.5K": {Bytes: 1536}, "0.5M": {Bytes: 1 << 19}, "2G": {Bytes: 2 << 30}, "1_024": {Bytes: 1024},
		"MTU": {From: LimitMTU}, "mtu + 1K": {From: LimitMTU, Bytes: 1024}, "inline-1": {From: LimitInline, Bytes: -1},
	} {
		got, err := parseSize(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{
		"", "K", "-1", "4KB", "1,5K", "010", "01K", "1.5", "1.000", "1.1K", "1e3", "4T", "9999999999999G",
		"mtu*2", "mtu+", "mtu--1", "mtu-5000", "mtus",
	} {
		_, err := parseSize(text)
		assert.Error(t, err, text)
	}
}

func TestParseDurationAndShare(t *testing.T) {
	d, err := parseDuration("1.5 S")
	require.NoError(t, err)
	assert.Equal(t, Duration(1500*time.Millisecond), d)
	for _, text := range []string{"", "5", "1 5s", "-1s", "1d", "1,5s", "9000h"} {
		_, err := parseDuration(text)
		assert.Error(t, err, text)
	}
	for _, text := range []string{"", "%", "2", "101%", "-0.1", "NaN", "0,5", "1 5%"} {
		_, err := parseShare(text)
		assert.Error(t, err, text)
	}
}

func TestUnitStrings(t *testing.T) {
	for want, value := range map[string]fmt.Stringer{
		"64K": Bytes(65536), "1025": Bytes(1025), "0": Size{}, "mtu-1": Size{LimitMTU, -1}, "max": InlineMax,
		"2h": Duration(2 * time.Hour), "1h10m": Duration(70 * time.Minute), "1m10s": Duration(70 * time.Second),
		"250ms": Duration(250 * time.Millisecond), "7%": Share(0.07), "0.3333333333333333": Share(1.0 / 3),
	} {
		assert.Equal(t, want, value.String())
	}
}

func FuzzParseSize(f *testing.F) {
	for _, text := range []string{"4096", "1.5KiB", "mtu-1", "0x10", "1,5K"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := parseSize(text)
		if err != nil {
			return
		}
		again, err := parseSize(size.String())
		require.NoError(t, err)
		require.Equal(t, size, again)
	})
}
