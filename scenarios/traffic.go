package scenarios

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
)

// IsAtomic tells the operations whose size is always 8.
func (o Op) IsAtomic() bool { return o == OpFetchAdd || o == OpCompareSwap }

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

// Traffic moves messages over a link.
type Traffic struct {
	Link    string  `json:"link,omitempty"`
	Op      Op      `json:"op,omitempty"`
	Pattern Pattern `json:"pattern,omitempty"`
	// From is the side that starts; a by default.
	From Side  `json:"from,omitempty"`
	Size *Size `json:"size,omitempty"`
	// SGEs splits each local buffer into this many pieces.
	SGEs int `json:"sges,omitempty"`
	// Mix draws each request from weighted shapes, in place of Op, Size and SGEs.
	Mix []Shape `json:"mix,omitempty"`

	// Iters is the number of requests on each queue pair. Duration, if set too, takes its place.
	Iters    int64    `json:"iters,omitempty"`
	Duration Duration `json:"duration,omitempty"`
	// Rate limits the link to this many requests a second, released Burst at a time.
	Rate  int64 `json:"rate,omitempty"`
	Burst int   `json:"burst,omitempty"`

	// Verify checks every payload; on by default.
	Verify *bool `json:"verify,omitempty"`
	// MaxLoss is the share of UC or UD messages that may be lost without failing.
	MaxLoss Share `json:"max_loss,omitempty"`
	// Stall is how long without progress counts as a stall, in place of the time that the link's timers give.
	Stall Duration `json:"stall,omitempty"`

	Posting
	A *Posting `json:"a,omitempty"`
	B *Posting `json:"b,omitempty"`
}

// Shape is one kind of request in a mix.
type Shape struct {
	Weight int   `json:"weight,omitempty"`
	Op     Op    `json:"op,omitempty"`
	Size   *Size `json:"size,omitempty"`
	SGEs   int   `json:"sges,omitempty"`
}

// Posting is how one side posts and waits.
type Posting struct {
	// Depth is how many requests may be outstanding on each queue pair.
	Depth       int  `json:"depth,omitempty"`
	PostList    int  `json:"post_list,omitempty"`
	SignalEvery int  `json:"signal_every,omitempty"`
	Wait        Wait `json:"wait,omitempty"`
}

// For is the posting of one side: its overrides over the shared one.
func (t Traffic) For(side Side) Posting {
	if side == SideB {
		return overlay(t.Posting, t.B)
	}
	return overlay(t.Posting, t.A)
}
