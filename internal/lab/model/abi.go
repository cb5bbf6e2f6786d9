package model

import "encoding/binary"

// The structures of <rdma/rdma_user_ioctl_cmds.h> and <rdma/ib_user_verbs.h>. A command leaves out the address of its
// reply, and so has the same layout as its extended form.

// encode lays out a structure of fixed size.
func encode[T any](value T) []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, value) // It fails only on a type of no fixed size.
	return data
}

// decode fills in zeros for the fields that an older library does not send.
func decode[T any](data []byte) (value T) {
	padded := make([]byte, binary.Size(value))
	copy(padded, data)
	_, _ = binary.Decode(padded, binary.NativeEndian, &value) // The length is right.
	return value
}

type ioctlHeader struct {
	Length, Object, Method, Attributes uint16
	_                                  [16]byte
}

// ioctlAttribute's Data is the address of its bytes, or an input of up to 8 bytes itself.
type ioctlAttribute struct {
	ID, Length uint16
	_          uint32
	Data       uint64
}

type deviceAttr struct {
	Firmware                                              uint64
	NodeGUID, SystemImageGUID                             [8]byte
	MaxMRSize, PageSizes                                  uint64
	Vendor, Part, HardwareVersion                         uint32
	MaxQP, MaxQPWR, Flags, MaxSGE, MaxReadSGE             uint32
	MaxCQ, MaxCQE, MaxMR, MaxPD                           uint32
	MaxReadsIn, _, MaxDeviceReads, MaxReadsOut, _, Atomic uint32
	_                                                     [8]uint32 // reliable datagrams, windows, raw QPs, multicast
	MaxAH, _, _, MaxSRQ, MaxSRQWR, MaxSRQSGE              uint32
	MaxPKeys                                              uint16
	AckDelay, Ports                                       uint8
	_                                                     uint32
}

type extendedDeviceAttr struct {
	Base                           deviceAttr
	_, Length                      uint32
	_                              [24]byte // on-demand paging
	TimestampMask, ClockKHz, Flags uint64
}

type portAttr struct {
	Capabilities, MaxMessage, BadPKeys, BadQKeys, GIDRows uint32
	PKeyRows, LID, SMLID                                  uint16
	State, MaxMTU, ActiveMTU, _, VLs, _, SubnetTimeout, _ uint8
	Width, Speed, PhysicalState, LinkLayer, _, _          uint8
	_, ExtendedSpeed                                      uint32
}

type gidEntry struct {
	GID                       [16]byte
	Index, Port, Kind, Netdev uint32
}

type regMRCommand struct {
	Start, Length, IOVA uint64
	PD, Access          uint32
}

type reregMRCommand struct {
	Handle, Changes uint32
	regMRCommand
}

type createAHCommand struct {
	_                        uint64
	PD, _                    uint32
	GID                      [16]byte
	_                        uint32
	SourceGID, _, _, _       uint8
	_                        uint16
	_, _, _, Global, Port, _ uint8
}

type createCQCommand struct {
	UserHandle      uint64
	Entries, Vector uint32
	Channel         int32
	_, Flags        uint32
}

type createSRQCommand struct {
	UserHandle           uint64
	PD, MaxWR, MaxSGE, _ uint32
}

type capacity struct{ Sends, Receives, SendSGEs, ReceiveSGEs, Inline uint32 }

type createQPCommand struct {
	UserHandle                 uint64
	PD, SendCQ, ReceiveCQ, SRQ uint32
	Capacity                   capacity
	SignalAll, Type, HasSRQ, _ uint8
	Mask, Flags                uint32
}

type createQPReply struct {
	Handle, Number uint32
	Capacity       capacity
	_, _, Length   uint32
}

// addressVector is struct ib_uverbs_qp_dest.
type addressVector struct {
	GID                                   [16]byte
	FlowLabel                             uint32
	LID, _                                uint16
	SourceGID, HopLimit, TrafficClass, SL uint8
	PathBits, Rate, Global, Port          uint8
}

type modifyQPCommand struct {
	Path, _                                                         addressVector
	Handle                                                          uint32
	Mask                                                            attrMask
	QKey, ReceivePSN, SendPSN, DestQPN, Access                      uint32
	PKeyIndex, _                                                    uint16
	State, CurrentState, MTU, _, NotifyDrained                      uint8
	ReadsOut, ReadsIn, RNRTimer, Port, Timeout, Retries, RNRRetries uint8
}

type queryQPReply struct {
	Path, _                                                         addressVector
	Capacity                                                        capacity
	QKey, ReceivePSN, SendPSN, DestQPN, Access                      uint32
	PKeyIndex, _                                                    uint16
	State, CurrentState, MTU, _, Draining                           uint8
	ReadsOut, ReadsIn, RNRTimer, Port, Timeout, Retries, RNRRetries uint8
	_, _, SignalAll                                                 uint8
}

type asyncEvent struct {
	Element uint64
	Type, _ uint32
}
