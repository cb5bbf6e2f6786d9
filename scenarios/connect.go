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
	Link      string    `json:"link,omitempty" text:"name"`
	Transport Transport `json:"transport,omitempty"`
	Via       Via       `json:"via,omitempty"`
	QPs       int       `json:"qps,omitempty" range:"1..262144"`
	// Threads shares the queue pairs among this many pinned threads, each with its own CQ and memory.
	Threads int `json:"threads,omitempty" range:"1..64"`

	Attributes
	A *Attributes `json:"a,omitempty"`
	B *Attributes `json:"b,omitempty"`
}

// Attributes are the settings of one end of a link.
type Attributes struct {
	// Rail picks the node's nth usable port, from 1, in place of the run's own.
	Rail *int  `json:"rail,omitempty" range:"1..64"`
	SRQ  *bool `json:"srq,omitempty"`
	// MTU is the path MTU: 256, 512, 1024, 2048 or 4096.
	MTU             *Bytes `json:"mtu,omitempty" oneof:"256 512 1024 2048 4096"`
	Timeout         *int   `json:"timeout,omitempty" range:"0..31"`
	RetryCount      *int   `json:"retry_cnt,omitempty" range:"0..7"`
	RNRRetry        *int   `json:"rnr_retry,omitempty" range:"0..7"`
	MinRNRTimer     *int   `json:"min_rnr_timer,omitempty" range:"0..31"`
	PSN             *int   `json:"psn,omitempty" range:"0..16777215"`
	MaxRdAtomic     *int   `json:"max_rd_atomic,omitempty" range:"0..255"`
	MaxDestRdAtomic *int   `json:"max_dest_rd_atomic,omitempty" range:"0..255"`
	SL              *int   `json:"sl,omitempty" range:"0..15"`
	TrafficClass    *int   `json:"traffic_class,omitempty" range:"0..255"`
	FlowLabel       *int   `json:"flow_label,omitempty" range:"0..1048575"`
	HopLimit        *int   `json:"hop_limit,omitempty" range:"0..255"`
	// PKey is the partition key's value, not its index.
	PKey *int    `json:"pkey,omitempty" range:"0..65535"`
	QKey *uint32 `json:"qkey,omitempty" range:"0..4294967295"`
	// Inline is the largest message that is sent inline.
	Inline *Inline `json:"inline,omitempty" range:"0..4096"`
	// RecvDepth is how many receives are kept posted for each queue pair.
	RecvDepth *int `json:"recv_depth,omitempty" range:"1..32768"`
	// MRs registers the memory this many times; requests take the keys in turn.
	MRs       *int     `json:"mrs,omitempty" range:"1..65536"`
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
