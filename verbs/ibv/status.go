// Package ibv holds libibverbs' enumerations and plain data. It needs no cgo.
package ibv

// Status is the status of a work completion. Its text form is the C name.
type Status int

// The statuses that verbs programs meet. The rest are known by name and number only.
const (
	Success          Status = 0
	LocalLength      Status = 1
	LocalQPOperation Status = 2
	LocalProtection  Status = 4
	Flushed          Status = 5
	LocalAccess      Status = 8
	RemoteInvalid    Status = 9
	RemoteAccess     Status = 10
	RemoteOperation  Status = 11
	RetryExceeded    Status = 12
	RNRRetryExceeded Status = 13
	Fatal            Status = 19
)

var statuses = enum[Status]{kind: "completion status", prefix: "IBV_WC_", entries: []entry{
	{"SUCCESS", "the request completed"},
	{"LOC_LEN_ERR", "a message did not fit the local buffer or the port's limit"},
	{"LOC_QP_OP_ERR", "the local QP could not carry out the request"},
	{"LOC_EEC_OP_ERR", "a reliable-datagram context could not carry out the request"},
	{"LOC_PROT_ERR", "a local buffer lies outside its memory region, or lacks access"},
	{"WR_FLUSH_ERR", "the QP was already in error, so the request was discarded"},
	{"MW_BIND_ERR", "a memory window could not be bound"},
	{"BAD_RESP_ERR", "the peer answered with an unexpected opcode"},
	{"LOC_ACCESS_ERR", "an incoming write with immediate data hit protected memory"},
	{"REM_INV_REQ_ERR", "the peer refused the request as invalid"},
	{"REM_ACCESS_ERR", "the peer refused access to its memory"},
	{"REM_OP_ERR", "the peer could not complete the request"},
	{"RETRY_EXC_ERR", "no acknowledgement came, after every retry"},
	{"RNR_RETRY_EXC_ERR", "the peer had no receive posted, after every retry"},
	{"LOC_RDD_VIOL_ERR", "reliable-datagram domains do not match"},
	{"REM_INV_RD_REQ_ERR", "the peer refused a reliable-datagram request"},
	{"REM_ABORT_ERR", "the peer aborted the operation"},
	{"INV_EECN_ERR", "a reliable-datagram context number is invalid"},
	{"INV_EEC_STATE_ERR", "a reliable-datagram context is in the wrong state"},
	{"FATAL_ERR", "the device failed"},
	{"RESP_TIMEOUT_ERR", "a response did not come in time"},
	{"GENERAL_ERR", "the device reported an error with no class"},
	{"TM_ERR", "tag matching failed"},
	{"TM_RNDV_INCOMPLETE", "a tag-matching rendezvous is left to software"},
}}

// StatusNames lists the C names, indexed by status.
func StatusNames() []string { return statuses.names() }

func (s Status) String() string { return statuses.name(s) }

// Meaning says in plain words what the status reports. It is empty for an unknown status.
func (s Status) Meaning() string { return statuses.meaning(s) }

// MarshalText writes the C name, or the number of an unknown status.
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText takes a number or a name in any case, with or without IBV_WC_.
func (s *Status) UnmarshalText(text []byte) error { return statuses.parse(s, string(text)) }
