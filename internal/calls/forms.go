package calls

import (
	"slices"
	"strings"
)

const (
	// LinkBytes is the least that a link's region holds for calls, and the default size of any other.
	LinkBytes = 64 << 10
	// LinkQueue is the least that a link's queues hold for calls, and the default size of any other.
	LinkQueue = 64
)

var (
	messageDefaults = map[string]uint64{"size": 64, "sges": 1}
	atomicDefaults  = map[string]uint64{"size": 8, "sges": 1, "add": 1, "compare": 0, "swap": 1}
	bindDefaults    = map[string]uint64{"size": 4096}
	qpDefaults      = map[string]uint64{"sends": LinkQueue, "receives": LinkQueue, "sges": 1}
	patternDefaults = map[string]uint64{"size": 64, "pattern": 1}

	regionFacts = []Reading[Fact]{{Address, "(uintptr_t)$it->addr"}, {LKey, "$it->lkey"}, {RKey, "$it->rkey"}}
	qpFacts     = []Reading[Fact]{{QPN, "$it->qp_num"}}
)

const (
	sgList   = ".sg_list = $sg_list, .num_sge = $num_sge"
	rdma     = sgList + ", .wr.rdma = {.remote_addr = $remote_addr, .rkey = $rkey}"
	datagram = ", .wr.ud = {.ah = $ah, .remote_qpn = $dest_qpn, .remote_qkey = $qkey}"
	imm      = ", .imm_data = htobe32($imm)"
	atomic   = sgList + ", .wr.atomic = {.remote_addr = $remote_addr, .rkey = $rkey, "
	bindInfo = ".bind_info = {.mr = $mr, .addr = $address, .length = $size, .mw_access_flags = $access}"
	receive  = "&(struct ibv_recv_wr){.wr_id = $id, " + sgList + "}, &bad_recv)"
	qpInit   = ".qp_type = $transport, .send_cq = $send_cq, .recv_cq = $recv_cq, .srq = $srq, .sq_sig_all = $sig_all, " +
		".cap = {.max_send_wr = $sends, .max_recv_wr = $receives, .max_send_sge = $sges, .max_recv_sge = $sges, " +
		".max_inline_data = $max_inline}"
)

// Forms declares every call. After a change, run `make docs`.
var Forms = slices.Concat([]*Form{
	{Verb: "alloc_pd", About: "Makes a protection domain.", C: "ibv_alloc_pd($context)", Makes: PD},
	destroyer("dealloc_pd", PD, "protection domain"),

	{
		Verb: "reg_mr", About: "Registers new zeroed memory, or the memory of the region `over`.",
		C: "ibv_reg_mr($pd, $memory, $size, $access)", Makes: MR, Learns: regionFacts,
		Defaults: map[string]uint64{"size": LinkBytes},
	},
	{
		Verb: "rereg_mr", Subject: "mr", Learns: regionFacts,
		About: "Changes a region's `access`, its `pd`, or with `size`, `offset` or `over` its memory.",
		C:     "(ibv_rereg_mr($mr, $changes, $pd, $memory, $size, $access) ? -1 : 0)",
	},
	destroyer("dereg_mr", MR, "region. Its memory stays mapped"),

	{
		Verb: "alloc_mw", About: "Makes a memory window.", C: "ibv_alloc_mw($pd, $type)", Makes: MW,
		Learns: []Reading[Fact]{{RKey, "$it->rkey"}}, Defaults: map[string]uint64{"type": 2},
	},
	{
		Verb: "bind_mw", About: "Binds a window of type 1, or with `size: 0` unbinds it.", Subject: "mw",
		C:      "ibv_bind_mw($qp, $mw, &(struct ibv_mw_bind){.wr_id = $id, .send_flags = $flags, " + bindInfo + "})",
		Learns: []Reading[Fact]{{Address, "$address"}, {RKey, "$it->rkey"}}, Defaults: bindDefaults,
	},
	destroyer("dealloc_mw", MW, "window"),

	{
		Verb: "create_comp_channel", About: "Makes a completion channel.", C: "ibv_create_comp_channel($context)",
		Makes: Channel,
	},
	destroyer("destroy_comp_channel", Channel, "completion channel"),

	{
		Verb: "create_cq", About: "Makes a CQ, which has a completion channel only if one is named.",
		C: "ibv_create_cq($context, $entries, NULL, $channel, $vector)", Makes: CQ,
		Defaults: map[string]uint64{"entries": 4 * LinkQueue},
	},
	{
		Verb: "resize_cq", About: "Resizes a CQ.", C: "ibv_resize_cq($cq, $entries)", Subject: "cq",
		Defaults: map[string]uint64{"entries": 16 * LinkQueue},
	},
	{
		Verb: "modify_cq", About: "Has a CQ raise an event only after `count` completions or `period` microseconds.",
		C: "ibv_modify_cq($cq, &(struct ibv_modify_cq_attr){.attr_mask = IBV_CQ_ATTR_MODERATE, " +
			".moderate = {$count, $period}})",
		Subject: "cq",
	},
	{
		Verb: "poll_cq", Subject: "cq", Returns: Completions,
		About: "Polls until `count` completions have come, and fails on one with an error. With `count: 0`, none may " +
			"come. `id`, `size` and `imm` state what the first must hold.",
		C: "poll_for($cq, $count, $wait, wc)", Uses: []string{"clock", "poll_for"},
		Answers:  []Reading[string]{{"id", "wc[0].wr_id"}, {"size", "wc[0].byte_len"}, {"imm", "be32toh(wc[0].imm_data)"}},
		Defaults: map[string]uint64{"count": 1},
	},
	{
		Verb: "req_notify_cq", About: "Arms a CQ, for any completion or only for a `solicited` one.",
		C: "ibv_req_notify_cq($cq, $solicited)", Subject: "cq",
	},
	{
		Verb: "get_cq_event", About: "Waits for a CQ's event and acknowledges it. If none comes, the result is `ETIMEDOUT`.",
		C: "await_cq_event($cq, $wait)", Uses: []string{"await_cq_event"}, Subject: "cq",
	},
	destroyer("destroy_cq", CQ, "CQ"),

	{
		Verb: "create_srq", About: "Makes a shared receive queue.", Makes: SRQ,
		C: "ibv_create_srq($pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = $receives, .max_sge = $sges, " +
			".srq_limit = $limit}})",
		Defaults: map[string]uint64{"receives": LinkQueue, "sges": 1},
	},
	{
		Verb: "modify_srq", About: "Resizes an SRQ, or arms its `limit`.", Subject: "srq",
		C: "ibv_modify_srq($srq, &(struct ibv_srq_attr){.max_wr = $receives, .srq_limit = $limit}, $srq_mask)",
	},
	{
		Verb: "query_srq", About: "Queries an SRQ. `limit` states what the answer must be.", Subject: "srq",
		C: "ibv_query_srq($srq, &srq_attr)", Uses: []string{"srq_attr"},
		Answers: []Reading[string]{{"limit", "srq_attr.srq_limit"}},
	},
	{
		Verb: "post_srq_recv", About: "Posts a receive to an SRQ.", C: "ibv_post_srq_recv($srq, " + receive,
		Subject: "srq", Uses: []string{"bad_recv"}, Defaults: messageDefaults,
	},
	destroyer("destroy_srq", SRQ, "shared receive queue"),

	{
		Verb: "create_qp", When: Extended, function: "ibv_create_qp_ex", Makes: QP, Learns: qpFacts, Defaults: qpDefaults,
		C: "ibv_create_qp_ex($context, &(struct ibv_qp_init_attr_ex){" + qpInit + ", .pd = $pd, " +
			".comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = $send_ops})",
	},
	{
		Verb: "create_qp", About: "Makes a QP in the RESET state. It uses an SRQ only if one is named.",
		C: "ibv_create_qp($pd, &(struct ibv_qp_init_attr){" + qpInit + "})", Makes: QP, Learns: qpFacts,
		Defaults: qpDefaults,
	},
	{
		Verb: "modify_qp", Subject: "qp",
		About: "Sets the attributes that are given. A move to `init`, `rtr` or `rts` also sets those that it requires, " +
			"unless `omit` lists them.",
		C: "ibv_modify_qp($qp, &(struct ibv_qp_attr){" + qpMembers() + "}, $mask)",
	},
	{
		Verb: "query_qp", About: "Queries a QP. Each attribute that is given states what the answer must be.",
		C: "ibv_query_qp($qp, &qp_attr, $query_mask, &qp_init_attr)", Uses: []string{"qp_attr"}, Subject: "qp",
		Answers: qpAnswers(),
	},
	destroyer("destroy_qp", QP, "QP"),

	{
		Verb: "create_ah", About: "Makes an address handle, to the link's other end or to a multicast `group`.",
		C: "ibv_create_ah($pd, &(struct ibv_ah_attr){" + addressMembers("", "") + "})", Makes: AH,
	},
	destroyer("destroy_ah", AH, "address handle"),
	{
		Verb: "attach_mcast", About: "Attaches a UD QP to a multicast group.", Subject: "qp", Undo: "detach_mcast",
		C: "ibv_attach_mcast($qp, &$group_gid, $group_lid)", Defaults: map[string]uint64{"group": 1},
	},
	{
		Verb: "detach_mcast", About: "Detaches a QP from a multicast group.", Subject: "qp",
		C: "ibv_detach_mcast($qp, &$group_gid, $group_lid)", Defaults: map[string]uint64{"group": 1},
	},
	{
		Verb: "join_group", function: "setsockopt", Makes: Membership,
		About: "Has the host join an IPv4 group through IGMP. On RoCE no packet comes for a group without that.",
		C:     "join_group(&$group_gid, &$own_gid)", Uses: []string{"join_group"}, Defaults: map[string]uint64{"group": 1},
	},
	{
		Verb: "leave_group", function: "fclose", About: "Has the host leave a group.", C: "fclose($membership)",
		Subject: "membership", Destroys: true,
	},

	{
		Verb: "post_recv", About: "Posts a receive.", C: "ibv_post_recv($qp, " + receive, Subject: "qp",
		Uses: []string{"bad_recv"}, Defaults: messageDefaults,
	},
}, onEitherTransport(
	request("send", "SEND", "Posts a send.", sgList),
	request("send_imm", "SEND_WITH_IMM", "Posts a send with immediate data.", sgList+imm),
), []*Form{
	request("send_inv", "SEND_WITH_INV", "Posts a send that invalidates a key of the receiver.",
		sgList+", .invalidate_rkey = $invalidated"),
	request("write", "RDMA_WRITE", "Posts an RDMA write.", rdma),
	request("write_imm", "RDMA_WRITE_WITH_IMM", "Posts an RDMA write with immediate data.", rdma+imm),
	request("read", "RDMA_READ", "Posts an RDMA read.", rdma),
	request("fetch_add", "ATOMIC_FETCH_AND_ADD", "Posts an atomic fetch and add.",
		atomic+".compare_add = $add}").withDefaults(atomicDefaults),
	request("cmp_swap", "ATOMIC_CMP_AND_SWP", "Posts an atomic compare and swap.",
		atomic+".compare_add = $compare, .swap = $swap}").withDefaults(atomicDefaults),
	// The program must keep the window's key up to date, since the next bind names the window by it.
	request("bind_mw", "BIND_MW", "Binds a window of type 2, under the key that follows its last.",
		".bind_mw = {.mw = $mw, .rkey = $next_rkey, "+bindInfo+"}").withDefaults(bindDefaults).
		learning("mw", []Reading[Fact]{{Address, "$address"}, {RKey, "$it->rkey = $next_rkey"}}),
	request("local_inv", "LOCAL_INV", "Invalidates a key of this side.", ".invalidate_rkey = $invalidated").
		withDefaults(nil),
	{
		Verb: "post_send", Op: "atomic_write", function: "ibv_wr_complete", Subject: "qp",
		About: "Writes the 8 bytes of `value` at once. It needs rdma-core 44.",
		C:     "post_atomic_write($qp, $id, $flags, $rkey, $remote_addr, $value)",
		Uses:  []string{"later_requests", "post_atomic_write"}, Defaults: map[string]uint64{"value": 1},
	},
	{
		Verb: "post_send", Op: "flush", function: "ibv_wr_complete", Subject: "qp",
		About: "Flushes earlier writes to a range, or to the `whole` region. It needs rdma-core 45.",
		C:     "post_flush($qp, $id, $flags, $rkey, $remote_addr, $size, $placement, $whole)",
		Uses:  []string{"later_requests", "post_flush"}, Defaults: map[string]uint64{"size": 64},
	},

	{
		Verb: "get_async_event",
		About: "Waits for an async event, unless one has come that no call has taken. If none comes, the result is " +
			"`ETIMEDOUT`.",
		C: "await_async_event($event, $wait)", Uses: []string{"clock", "await_async_event"},
	},
	{
		Verb: "fill", function: "fill", About: "Writes a pattern into a region's memory. Pattern 0 is zeroes.",
		C: "put_pattern((void *)$address, $size, $pattern, $skip)", Uses: []string{"pattern", "fill"},
		Defaults: patternDefaults,
	},
	{
		Verb: "check", function: "check", Returns: WrongOffset,
		About: "Fails as `corruption` unless a region's memory holds a pattern.",
		C:     "first_wrong((void *)$address, $size, $pattern, $skip)", Uses: []string{"pattern", "first_wrong"},
		Defaults: patternDefaults,
	},
	{
		Verb: "fork", function: "fork", About: "Forks a child that shares the process's pages for as long as `wait`.",
		C: "fork_idle_child($wait)", Uses: []string{"fork_idle_child"}, Defaults: map[string]uint64{"wait": 1000},
	},
	{
		Verb: "sleep", function: "poll", About: "Does nothing for as long as `wait`.", C: "poll(NULL, 0, $wait) > 0",
		Defaults: map[string]uint64{"wait": 10},
	},
})

func destroyer(verb string, kind Kind, what string) *Form {
	return &Form{
		Verb: verb, About: "Destroys a " + what + ".", C: "ibv_" + verb + "($" + string(kind) + ")",
		Subject: string(kind), Destroys: true,
	}
}

func request(op, opcode, about, members string) *Form {
	return &Form{
		Verb: "post_send", Op: op, About: about, Subject: "qp", Uses: []string{"bad_send"}, Defaults: messageDefaults,
		C: "ibv_post_send($qp, &(struct ibv_send_wr){.wr_id = $id, .opcode = IBV_WR_" + opcode +
			", .send_flags = $flags, " + members + "}, &bad_send)",
	}
}

func (f *Form) withDefaults(defaults map[string]uint64) *Form {
	f.Defaults = defaults
	return f
}

func (f *Form) learning(subject string, facts []Reading[Fact]) *Form {
	f.Subject, f.Learns = subject, facts
	return f
}

// onEitherTransport puts a form for UD before each.
func onEitherTransport(connected ...*Form) (forms []*Form) {
	for _, f := range connected {
		ud := *f
		ud.When, ud.About, ud.C = OnUD, "", strings.Replace(f.C, "}, &bad_send", datagram+"}, &bad_send", 1)
		forms = append(forms, &ud, f)
	}
	return forms
}

// TakesReceive says whether a request of this operation uses up one of the peer's receives. The default is a send.
func TakesReceive(op string) bool {
	return slices.Contains([]string{"", "send", "send_imm", "send_inv", "write_imm"}, op)
}
