package scenarios

// Transport is a queue pair's service type.
type Transport string

// The transports. An empty one means RC.
const (
	RC Transport = "rc"
	UC Transport = "uc"
	UD Transport = "ud"
)

// Via says how two queue pairs find each other.
type Via string

// The ways to connect. An empty one means ViaVerbs.
const (
	ViaVerbs Via = "verbs"
	ViaCM    Via = "cm"
)

// PostAPI is the libibverbs interface that posts send requests.
type PostAPI string

// The posting interfaces. An empty one means PostSend.
const (
	PostSend PostAPI = "post_send"
	PostWR   PostAPI = "wr"
)

// Connect makes a link: a set of connected queue pairs with their CQs and memory.
type Connect struct {
	// Link names the link for later steps. Steps that name none share one unnamed link.
	Link      string    `json:"link,omitempty"`
	Transport Transport `json:"transport,omitempty"`
	Via       Via       `json:"via,omitempty"`
	QPs       int       `json:"qps,omitempty"`
	// Threads shares the queue pairs among this many pinned threads, each with its own CQ and memory.
	Threads int `json:"threads,omitempty"`

	Attributes
	A *Attributes `json:"a,omitempty"`
	B *Attributes `json:"b,omitempty"`
}

// Attributes are the settings of one end of a link.
type Attributes struct {
	// Rail picks the node's nth usable port, from 1, in place of the run's own.
	Rail *int  `json:"rail,omitempty"`
	SRQ  *bool `json:"srq,omitempty"`
	// MTU is the path MTU: 256, 512, 1024, 2048 or 4096.
	MTU             *Bytes `json:"mtu,omitempty"`
	Timeout         *int   `json:"timeout,omitempty"`
	RetryCount      *int   `json:"retry_cnt,omitempty"`
	RNRRetry        *int   `json:"rnr_retry,omitempty"`
	MinRNRTimer     *int   `json:"min_rnr_timer,omitempty"`
	PSN             *int   `json:"psn,omitempty"`
	MaxRdAtomic     *int   `json:"max_rd_atomic,omitempty"`
	MaxDestRdAtomic *int   `json:"max_dest_rd_atomic,omitempty"`
	SL              *int   `json:"sl,omitempty"`
	TrafficClass    *int   `json:"traffic_class,omitempty"`
	FlowLabel       *int   `json:"flow_label,omitempty"`
	HopLimit        *int   `json:"hop_limit,omitempty"`
	// PKey is the partition key's value, not its index.
	PKey *int    `json:"pkey,omitempty"`
	QKey *uint32 `json:"qkey,omitempty"`
	// Inline is the largest message that is sent inline.
	Inline *Inline `json:"inline,omitempty"`
	// RecvDepth is how many receives are kept posted for each queue pair.
	RecvDepth *int `json:"recv_depth,omitempty"`
	// MRs registers the memory this many times; requests take the keys in turn.
	MRs       *int     `json:"mrs,omitempty"`
	HugePages *bool    `json:"huge_pages,omitempty"`
	API       *PostAPI `json:"api,omitempty"`
}

// For is the attributes of one side: its overrides over the shared ones.
func (c Connect) For(side Side) Attributes {
	if side == SideB {
		return overlay(c.Attributes, c.B)
	}
	return overlay(c.Attributes, c.A)
}
