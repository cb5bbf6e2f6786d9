package verbs

/*
#include <endian.h>
#include <infiniband/verbs.h>

struct send_request {
	uint64_t id, remote_address, compare_add, swap;
	uint32_t opcode, flags, immediate, rkey, remote_qpn, qkey;
	struct ibv_ah *ah;
};

static int post_send(struct ibv_qp *qp, struct send_request r, struct ibv_sge *sges, int count)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = r.id, .sg_list = sges, .num_sge = count, .opcode = r.opcode, .send_flags = r.flags,
		.imm_data = htobe32(r.immediate),
	};

	if (r.ah) {
		wr.wr.ud.ah = r.ah;
		wr.wr.ud.remote_qpn = r.remote_qpn;
		wr.wr.ud.remote_qkey = r.qkey;
	} else if (r.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || r.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = r.remote_address;
		wr.wr.atomic.rkey = r.rkey;
		wr.wr.atomic.compare_add = r.compare_add;
		wr.wr.atomic.swap = r.swap;
	} else {
		wr.wr.rdma.remote_addr = r.remote_address;
		wr.wr.rdma.rkey = r.rkey;
	}
	return ibv_post_send(qp, &wr, &bad);
}

static int post_receive(struct ibv_qp *qp, struct ibv_srq *srq, uint64_t id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = sges, .num_sge = count};

	return srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}
*/
import "C"

import (
	"unsafe"

	"verbstress/verbs/ibv"
)

// SGE is one piece of a local buffer. It is laid out as struct ibv_sge.
type SGE struct {
	Address uint64
	Length  uint32
	LKey    uint32
}

// SendRequest is a work request for a send queue.
type SendRequest struct {
	ID               uint64
	Op               ibv.Opcode
	SGEs             []SGE
	Signaled, Inline bool
	Immediate        uint32

	// RemoteAddress and RKey are for reads, writes and atomics.
	RemoteAddress uint64
	RKey          uint32
	// CompareAdd is the value to compare or to add.
	CompareAdd, Swap uint64

	// AH, RemoteQPN and QKey are for UD.
	AH              *AH
	RemoteQPN, QKey uint32
}

// PostSend posts one request. Each post crosses cgo, so sustained load belongs in package pump.
func (q *QP) PostSend(r SendRequest) error {
	request := C.struct_send_request{
		id: C.uint64_t(r.ID), opcode: C.uint32_t(r.Op), immediate: C.uint32_t(r.Immediate),
		flags:          C.uint32_t(bit(r.Signaled)*C.IBV_SEND_SIGNALED | bit(r.Inline)*C.IBV_SEND_INLINE),
		remote_address: C.uint64_t(r.RemoteAddress), rkey: C.uint32_t(r.RKey), compare_add: C.uint64_t(r.CompareAdd),
		swap: C.uint64_t(r.Swap), remote_qpn: C.uint32_t(r.RemoteQPN), qkey: C.uint32_t(r.QKey),
	}
	if r.AH != nil {
		request.ah = r.AH.c
	}
	status, errno := C.post_send(q.c, request, sgesToC(r.SGEs), C.int(len(r.SGEs)))
	return failure("ibv_post_send", status, errno)
}

// PostReceive posts one receive.
func (q *QP) PostReceive(id uint64, sges ...SGE) error {
	status, errno := C.post_receive(q.c, nil, C.uint64_t(id), sgesToC(sges), C.int(len(sges)))
	return failure("ibv_post_recv", status, errno)
}

// PostReceive posts one receive.
func (s *SRQ) PostReceive(id uint64, sges ...SGE) error {
	status, errno := C.post_receive(nil, s.c, C.uint64_t(id), sgesToC(sges), C.int(len(sges)))
	return failure("ibv_post_srq_recv", status, errno)
}

func sgesToC(sges []SGE) *C.struct_ibv_sge {
	return (*C.struct_ibv_sge)(unsafe.Pointer(unsafe.SliceData(sges)))
}
