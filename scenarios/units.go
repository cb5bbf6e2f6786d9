package scenarios

import "time"

// Bytes is a length. Files may write 4096, 4K or 4KiB.
type Bytes int64

// Limit names a length that is known only once the ports are.
type Limit string

// The limits that a size may count from.
const (
	LimitMTU    Limit = "mtu"
	LimitInline Limit = "inline"
)

// Size is a message length: plain Bytes, or an offset from a limit of the link, written as mtu+1 or inline-1.
type Size struct {
	From  Limit
	Bytes Bytes
}

// Inline is a length, or InlineMax, which files write as max.
type Inline Bytes

// InlineMax asks for as much inline data as both devices take.
const InlineMax Inline = -1

// Duration is a span of time, written as 250ms or 2h.
type Duration time.Duration

// Share is a part of a whole from 0 to 1. Files may write 0.05 or 5%.
type Share float64
