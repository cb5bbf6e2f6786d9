package ibv

// EventType is the type of an asynchronous event. Its text form is the C name.
type EventType int

// The asynchronous events, in libibverbs' order.
const (
	EventCQError EventType = iota
	EventQPFatal
	EventQPRequestError
	EventQPAccessError
	EventCommEstablished
	EventSQDrained
	EventPathMigrated
	EventPathMigrationError
	EventDeviceFatal
	EventPortActive
	EventPortError
	EventLIDChange
	EventPKeyChange
	EventSMChange
	EventSRQError
	EventSRQLimitReached
	EventQPLastWQEReached
	EventClientReregister
	EventGIDChange
	EventWQFatal
)

var events = enum[EventType]{kind: "async event", prefix: "IBV_EVENT_", entries: []entry{
	{"CQ_ERR", "a completion queue overran or failed"},
	{"QP_FATAL", "a QP failed in a way that no completion could report"},
	{"QP_REQ_ERR", "a QP received an invalid request"},
	{"QP_ACCESS_ERR", "a QP received a request that broke its access rights"},
	{"COMM_EST", "a QP in RTR received its first packet"},
	{"SQ_DRAINED", "a send queue has drained"},
	{"PATH_MIG", "a QP moved to its alternate path"},
	{"PATH_MIG_ERR", "a QP could not move to its alternate path"},
	{"DEVICE_FATAL", "the device failed or is being removed"},
	{"PORT_ACTIVE", "the port came up"},
	{"PORT_ERR", "the port went down"},
	{"LID_CHANGE", "the subnet manager changed the port's LID"},
	{"PKEY_CHANGE", "the port's P_Key table changed"},
	{"SM_CHANGE", "the subnet manager changed"},
	{"SRQ_ERR", "a shared receive queue failed"},
	{"SRQ_LIMIT_REACHED", "a shared receive queue fell below its limit"},
	{"QP_LAST_WQE_REACHED", "a QP in error will take no more from its shared receive queue"},
	{"CLIENT_REREGISTER", "the subnet manager asked clients to register again"},
	{"GID_CHANGE", "the port's GID table changed"},
	{"WQ_FATAL", "a work queue failed"},
}}

// EventNames lists the C names, indexed by event type.
func EventNames() []string { return events.names() }

func (e EventType) String() string { return events.name(e) }

// Meaning says in plain words what the event reports. It is empty for an unknown event.
func (e EventType) Meaning() string { return events.meaning(e) }

// IsError tells the events that report a fault from those that report a change.
func (e EventType) IsError() bool {
	switch e {
	case EventCQError, EventQPFatal, EventQPRequestError, EventQPAccessError, EventPathMigrationError,
		EventDeviceFatal, EventPortError, EventSRQError, EventWQFatal:
		return true
	default:
		return false
	}
}

// MarshalText writes the C name, or the number of an unknown event.
func (e EventType) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText takes a number or a name in any case, with or without IBV_EVENT_.
func (e *EventType) UnmarshalText(text []byte) error { return events.parse(e, string(text)) }
