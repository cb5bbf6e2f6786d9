package scenarios

import "verbstress/internal/calls"

// Op is the operation of a send request.
type Op string

// The operations. An empty one means OpSend.
const (
	OpSend        Op = "send"
	OpSendImm     Op = "send_imm"
	OpWrite       Op = "write"
	OpWriteImm    Op = "write_imm"
	OpRead        Op = "read"
	OpFetchAdd    Op = "fetch_add"
	OpCompareSwap Op = "cmp_swap"
	// OpSendInvalidate is a send that invalidates one of the receiver's memory windows.
	OpSendInvalidate Op = "send_inv"
)

// IsAtomic tells the operations whose size is always 8.
func (o Op) IsAtomic() bool { return o == OpFetchAdd || o == OpCompareSwap }

func (o Op) takesReceive() bool { return calls.TakesReceive(string(o)) }

// Pattern says who sends when.
type Pattern string

// The patterns. An empty one means Stream.
const (
	PingPong      Pattern = "pingpong"
	Stream        Pattern = "stream"
	Bidirectional Pattern = "bidirectional"
)

// Wait says how a side waits for completions.
type Wait string

// The ways to wait. An empty one means WaitAdaptive.
const (
	WaitAdaptive Wait = "adaptive"
	WaitBusy     Wait = "busy"
	WaitEvent    Wait = "event"
)

// Traffic moves messages over a link, or over several at once.
type Traffic struct {
	// Link names the link. In a file it may be a list of links, which all carry the traffic at once. The default is the
	// unnamed link.
	Link string `json:"link,omitempty" text:"name"`
	// Links takes the place of Link, and runs the traffic on all of them at once. Files write it as a list in link.
	Links []string `json:"links,omitempty" key:"link" text:"name" most:"256"`
	// Op is the operation. UD has only send and send_imm, and UC adds the writes. The default is send.
	Op Op `json:"op,omitempty"`
	// Pattern says who sends when. The default is stream.
	Pattern Pattern `json:"pattern,omitempty"`
	// From is the side that starts. The default is each link's first side.
	From Side `json:"from,omitempty"`
	// Size is the length of a message. Atomics always have 8 bytes, and a ping-pong of writes needs at least 1. The
	// default is 64.
	Size *Size `json:"size,omitempty" range:"0..2147483648"`
	// SGEs splits each local buffer into this many pieces. Atomics take only one. The default is 1.
	SGEs int `json:"sges,omitempty" range:"1..64"`
	// Mix draws each request from weighted shapes, in place of [Traffic.Op], [Traffic.Size] and [Traffic.SGEs]. It
	// needs RC, and cannot be a ping-pong.
	Mix []Shape `json:"mix,omitempty" most:"32"`
	// Fence holds each request back until the reads and atomics before it have completed. It needs RC. The default is
	// false.
	Fence bool `json:"fence,omitempty"`
	// Solicited marks each request that takes a receive, so that it wakes a receiver which sleeps through others. The
	// default is false.
	Solicited bool `json:"solicited,omitempty"`
	// Multicast sends each UD message to a group that the receiving queue pair is attached to. The default is false.
	Multicast bool `json:"multicast,omitempty"`

	// Iters is the number of requests on each queue pair. The default is 100.
	Iters int64 `json:"iters,omitempty" range:"1..1099511627776" unset:"auto"`
	// Duration runs the traffic this long, in place of [Traffic.Iters].
	Duration Duration `json:"duration,omitempty" unset:"0s"`
	// Warmup is how long the traffic runs before its rates and latencies are measured.
	Warmup Duration `json:"warmup,omitempty" unset:"0s"`
	// Rate limits the link to this many requests a second. The default is no limit.
	Rate int64 `json:"rate,omitempty" range:"0..1000000000" unset:"0"`
	// Burst is how many requests are released at a time under a [Traffic.Rate]. The default is 1.
	Burst int `json:"burst,omitempty" range:"1..1000000000"`

	// Verify checks every payload. The default is true.
	Verify *bool `json:"verify,omitempty"`
	// MaxLoss is the share of UC or UD messages that may be lost without failing. The default is 0.
	MaxLoss Share `json:"max_loss,omitempty" unset:"0"`
	// Stall is how long without progress counts as a stall. The default is worked out from the link's timers.
	Stall Duration `json:"stall,omitempty"`
	Limits

	Posting
	A *Posting `json:"a,omitempty"`
	B *Posting `json:"b,omitempty"`
	// Others holds the overrides of sides other than a and b.
	Others map[Side]*Posting `json:"others,omitempty"`
}

// Shape is one kind of request in a mix.
type Shape struct {
	// Weight says how often this shape is drawn, beside the others. The default is 1.
	Weight int `json:"weight,omitempty" range:"1..1000000"`
	// Op is the operation. The default is send.
	Op Op `json:"op,omitempty"`
	// Size is the length of a message. The default is 64.
	Size *Size `json:"size,omitempty" range:"0..2147483648"`
	// SGEs splits each local buffer into this many pieces. The default is 1.
	SGEs int `json:"sges,omitempty" range:"1..64"`
	// Fence is the same as [Traffic.Fence] on the step, for this shape alone.
	Fence bool `json:"fence,omitempty"`
	// Solicited is the same as [Traffic.Solicited] on the step, for this shape alone.
	Solicited bool `json:"solicited,omitempty"`
}

// Posting is how one side posts and waits.
type Posting struct {
	// Depth is how many requests may be outstanding on each queue pair. The default is fitted to the size and QP count.
	Depth int `json:"depth,omitempty" range:"1..32768" unset:"auto"`
	// PostList is how many requests go in each post. It is lowered to [Posting.Depth] if need be. The default is 1.
	PostList int `json:"post_list,omitempty" range:"1..32768"`
	// SignalEvery asks for a completion for one request in this many. It is lowered to [Posting.Depth] if need be. The
	// default is 1.
	SignalEvery int `json:"signal_every,omitempty" range:"1..32768" unset:"auto"`
	// Wait says how to wait for completions: spin and then sleep, only spin, or sleep until an event. The default is
	// adaptive.
	Wait Wait `json:"wait,omitempty"`
}

// AllLinks names the links that the traffic runs on. The caller must not change the list.
func (t Traffic) AllLinks() []string {
	if len(t.Links) == 0 {
		return []string{t.Link}
	}
	return t.Links
}

// For is the posting of one side: its overrides over the shared one.
func (t Traffic) For(side Side) Posting { return overlay(t.Posting, t.Overrides(side)) }

// Overrides is what the step sets for that side alone, or nil.
func (t Traffic) Overrides(side Side) *Posting { return forSide(side, t.A, t.B, t.Others) }

// With returns the step with a side's overrides replaced, or removed by nil.
func (t Traffic) With(side Side, overrides *Posting) Traffic {
	t.Others = setSide(side, overrides, &t.A, &t.B, t.Others)
	return t
}
