package verbs

// #include <infiniband/verbs.h>
import "C"

import (
	"unsafe"

	"verbstress/verbs/ibv"
)

// AH is an address handle, which UD requests name their destination by.
type AH struct{ c *C.struct_ibv_ah }

// CreateAH makes a handle. On RoCE it resolves the neighbour, and so may wait about a second.
func (p *PD) CreateAH(address ibv.Address) (*AH, error) {
	attr := addressToC(address)
	c, err := create("ibv_create_ah", func() (*C.struct_ibv_ah, error) {
		c, errno := C.ibv_create_ah(p.c, &attr)
		return c, errno
	})
	if err != nil {
		return nil, err
	}
	return &AH{c}, nil
}

// Handle is the struct ibv_ah, for C code. It is valid until Close.
func (a *AH) Handle() unsafe.Pointer { return unsafe.Pointer(a.c) }

// Close destroys the handle.
func (a *AH) Close() error {
	return destroy("ibv_destroy_ah", &a.c, func() (C.int, error) {
		status, errno := C.ibv_destroy_ah(a.c)
		return status, errno
	})
}

func addressToC(a ibv.Address) C.struct_ibv_ah_attr {
	attr := C.struct_ibv_ah_attr{dlid: C.uint16_t(a.LID), sl: C.uint8_t(a.SL), port_num: C.uint8_t(a.Port)}
	if a.Global {
		attr.is_global = 1
		attr.grh = C.struct_ibv_global_route{
			dgid: C.union_ibv_gid(a.GID), flow_label: C.uint32_t(a.FlowLabel), sgid_index: C.uint8_t(a.SourceGID),
			hop_limit: C.uint8_t(a.HopLimit), traffic_class: C.uint8_t(a.TrafficClass),
		}
	}
	return attr
}

func addressFromC(a C.struct_ibv_ah_attr) ibv.Address {
	return ibv.Address{
		Port: int(a.port_num), LID: uint16(a.dlid), SL: uint8(a.sl), Global: a.is_global != 0, GID: ibv.GID(a.grh.dgid),
		SourceGID: int(a.grh.sgid_index), HopLimit: uint8(a.grh.hop_limit), TrafficClass: uint8(a.grh.traffic_class),
		FlowLabel: uint32(a.grh.flow_label),
	}
}
