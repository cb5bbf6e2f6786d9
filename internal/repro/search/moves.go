package search

import (
	"cmp"

	"verbstress/internal/calls"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

type call = scenarios.Call

// move adds a few calls to a sequence. The rulebook turns down those that make no sense after the calls before.
type move struct {
	add func(*sequence)
	// percent is how many sequences have the move at all, and weight how often they draw it.
	percent, weight int
	needs           feature
}

var moves = []move{
	{(*sequence).transfer, 85, 5, ""},
	{(*sequence).makeRegion, 60, 2, ""},
	{(*sequence).makePD, 25, 1, ""},
	{(*sequence).makeCQ, 35, 1, ""},
	{(*sequence).makeSRQ, 25, 1, featureSRQ},
	{(*sequence).makePair, 35, 1, featureStates},
	{(*sequence).makeLoneQP, 20, 1, featureStates},
	{(*sequence).makeAH, 15, 1, featureUD},
	{(*sequence).bindWindow, 40, 3, featureWindows},
	{(*sequence).invalidate, 40, 2, featureWindows},
	{(*sequence).reregister, 30, 2, featureRereg},
	{(*sequence).changeState, 40, 2, featureStates},
	{(*sequence).reconnect, 25, 1, featureStates},
	{(*sequence).drain, 20, 1, featureSQD},
	{(*sequence).resizeCQ, 30, 2, featureResizeCQ},
	{(*sequence).modifySRQ, 25, 2, featureResizeSRQ},
	{(*sequence).arm, 30, 2, featureEvents},
	{(*sequence).multicast, 15, 3, featureMulticast},
	{(*sequence).receive, 40, 2, ""},
	{(*sequence).poll, 70, 3, ""},
	{(*sequence).check, 30, 1, ""},
	{(*sequence).destroy, 50, 2, ""},
	{(*sequence).flood, 20, 2, ""},
	{(*sequence).fork, 4, 1, ""},
}

func init() {
	moves = append(moves, move{(*sequence).addRace, 25, 2, ""}) // It draws from the moves above.
}

func (q *sequence) bytes(sizes ...scenarios.Bytes) *scenarios.Bytes {
	return new(pick(q.drawer, sizes...))
}

// rights is nil for the default in most draws.
func (q *sequence) rights(percent int, from ...string) (rights []string) {
	if !q.chance(percent) {
		return nil
	}
	for _, right := range from {
		lacking := right == "remote_atomic" && !q.has(featureAtomics) || right == "mw_bind" && !q.has(featureWindows)
		if q.chance(65) && !lacking {
			rights = append(rights, right)
		}
	}
	if len(rights) == 0 {
		return []string{"none"}
	}
	return rights
}

func (q *sequence) regionRights(percent int) []string {
	return q.rights(percent, "local_write", "remote_write", "remote_read", "remote_atomic", "mw_bind")
}

func (q *sequence) makePD() {
	side := q.anySide()
	q.add(side, call{Verb: "alloc_pd", Name: nameOf(calls.PD, side, 1)})
}

func (q *sequence) makeRegion() {
	side := q.anySide()
	q.add(side, call{
		Verb: "reg_mr", Name: nameOf(calls.MR, side, 1+q.IntN(2)), PD: q.some(calls.PD, side, 60),
		Size: q.bytes(1, 4096, 4097, 16384, 16384), Access: q.regionRights(35),
	})
}

func (q *sequence) reregister() {
	side := q.anySide()
	c := call{Verb: "rereg_mr", MR: q.some(calls.MR, side, 0), Access: q.regionRights(80), PD: q.some(calls.PD, side, 60)}
	if q.has(featureReregMemory) && q.chance(30) {
		c.Size = q.bytes(4096, 16384)
	}
	q.add(side, c)
}

func (q *sequence) makeCQ() {
	side := q.anySide()
	c := call{Verb: "create_cq", Name: nameOf(calls.CQ, side, 1), Entries: new(pick(q.drawer, 64, 127, 128))}
	if q.has(featureEvents) && q.chance(50) {
		c.Channel = nameOf(calls.Channel, side, 1)
		q.add(side, call{Verb: "create_comp_channel", Name: c.Channel})
	}
	q.add(side, c)
}

func (q *sequence) makeSRQ() {
	side := q.anySide()
	q.add(side, call{Verb: "create_srq", Name: nameOf(calls.SRQ, side, 1), PD: q.some(calls.PD, side, 80)})
}

func (q *sequence) makeAH() {
	side := q.anySide()
	q.add(side, call{Verb: "create_ah", Name: nameOf(calls.AH, side, 1), PD: q.some(calls.PD, side, 50)})
}

func (q *sequence) createQP(side scenarios.Side, number int, transport scenarios.Transport) string {
	c := call{
		Verb: "create_qp", Name: nameOf(calls.QP, side, number), Transport: transport, PD: q.some(calls.PD, side, 70),
		SendCQ: q.some(calls.CQ, side, 40), RecvCQ: q.some(calls.CQ, side, 40),
	}
	if transport != scenarios.UC {
		c.SRQ = q.some(calls.SRQ, side, 30)
	}
	q.add(side, c)
	return c.Name
}

func modify(qp, state string) call { return call{Verb: "modify_qp", QP: qp, State: state} }

// join takes a QP from RESET to RTS.
func (q *sequence) join(side scenarios.Side, qp, peer string) {
	ready := modify(qp, "rtr")
	ready.Peer = peer
	q.add(side, modify(qp, "init"), ready, modify(qp, "rts"))
}

func (q *sequence) makePair() {
	a, b := q.createQP(scenarios.SideA, 1, scenarios.RC), q.createQP(scenarios.SideB, 1, scenarios.RC)
	q.join(scenarios.SideA, a, b)
	q.join(scenarios.SideB, b, a)
}

// makeLoneQP leaves a QP in some state, connected to itself.
func (q *sequence) makeLoneQP() {
	side, transport := q.anySide(), scenarios.RC
	if q.has(featureUD) && q.chance(50) {
		transport = scenarios.UD
	}
	qp := q.createQP(side, 2, transport)
	q.join(side, qp, qp)
	q.placed = q.placed[:len(q.placed)-q.IntN(4)]
}

func (q *sequence) peerOf(side scenarios.Side, qp string) (scenarios.Side, string) {
	switch qp {
	case "":
		return side.Other(), ""
	case nameOf(calls.QP, side, 1):
		return side.Other(), nameOf(calls.QP, side.Other(), 1)
	}
	return side, qp
}

func (q *sequence) changeState() {
	side := q.anySide()
	c := modify(q.some(calls.QP, side, 50), pick(q.drawer, "reset", "init", "rtr", "rts", "rts", "err", "err"))
	switch kind := q.IntN(10); {
	case kind == 0 && q.has(featureSQD):
		c.State = "sqd"
	case kind == 1:
		c.Omit = []string{pick(q.drawer, calls.Words("omit")...)}
	case kind < 5 && c.State == "rts":
		c.MinRNRTimer = new(pick(q.drawer, 1, 14))
	case kind < 8 && c.State == "rts":
		c.Access = q.rights(100, "remote_write", "remote_read", "remote_atomic")
	}
	if c.State == "rtr" {
		_, c.Peer = q.peerOf(side, c.QP)
	}
	q.add(side, c)
	if q.chance(40) {
		q.add(side, call{Verb: "query_qp", QP: c.QP})
	}
}

func (q *sequence) reconnect() {
	qps := results.Pair[string]{A: q.some(calls.QP, scenarios.SideA, 50)}
	if far, qp := q.peerOf(scenarios.SideA, qps.A); far == scenarios.SideB {
		qps.B = qp
		for _, side := range results.Sides() {
			q.add(side, modify(qps.Get(side), "reset"))
			q.join(side, qps.Get(side), qps.Get(side.Other()))
		}
	}
}

func (q *sequence) drain() {
	side := q.anySide()
	pause := modify(q.some(calls.QP, side, 60), "sqd")
	pause.NotifyDrained = true
	q.add(side, pause, call{Verb: "get_async_event", Event: new(ibv.EventSQDrained)})
	if q.traffic == nil && q.chance(50) {
		q.add(side, call{Verb: "post_send", QP: pause.QP, Op: "write"}, call{Verb: "sleep"})
	}
	q.add(side, modify(pause.QP, "rts"))
}

func (q *sequence) resizeCQ() {
	side := q.anySide()
	entries := pick(q.drawer, 64, 65, 255, 256, 1000)
	if q.traffic != nil {
		entries += 1000 // The traffic may have hundreds of completions waiting.
	}
	q.add(side, call{Verb: "resize_cq", CQ: q.some(calls.CQ, side, 50), Entries: &entries})
}

func (q *sequence) modifySRQ() {
	side := q.anySide()
	c := call{Verb: "modify_srq", SRQ: q.some(calls.SRQ, side, 30), Receives: new(pick(q.drawer, 64, 127, 128, 500))}
	if q.chance(30) {
		c.Receives, c.Limit = nil, new(1+q.IntN(3))
	}
	q.add(side, c, call{Verb: "query_srq", SRQ: c.SRQ})
}

func (q *sequence) arm() {
	side := q.anySide()
	q.add(side, call{Verb: pick(q.drawer, "req_notify_cq", "get_cq_event"), CQ: q.some(calls.CQ, side, 50)})
}

func (q *sequence) multicast() {
	side, group := q.anySide(), 1+q.IntN(2)
	switch qp := q.some(calls.QP, side, 40); q.IntN(4) {
	case 0:
		q.add(side, call{Verb: "detach_mcast", QP: qp, Group: group})
	case 1:
		ah := nameOf(calls.AH, side, 2)
		q.add(side, call{Verb: "create_ah", Name: ah, Group: group}, call{Verb: "post_send", QP: qp, AH: ah, Times: 3})
	default:
		q.add(side, call{Verb: "attach_mcast", QP: qp, Group: group})
	}
}

func (q *sequence) destroy() {
	side, kind := q.anySide(), pick(q.drawer, calls.TeardownOrder...)
	q.add(side, destroyCall(kind, q.some(kind, side, 25)))
}

func (q *sequence) fork() {
	q.add(q.anySide(), call{Verb: "fork"})
}

func (q *sequence) poll() {
	side := q.anySide()
	q.add(side, call{Verb: "poll_cq", CQ: q.some(calls.CQ, side, 60)})
}

func (q *sequence) check() {
	side := q.anySide()
	q.add(side, call{Verb: "check", MR: q.some(calls.MR, side, 40), Size: q.bytes(1, 64, 4096)})
}

// receiveOn is the call that gives a QP a receive, on its SRQ if it has one.
func (q *sequence) receiveOn(side scenarios.Side, qp string) call {
	c := call{Verb: "post_recv", QP: qp, MR: q.some(calls.MR, side, 60), Size: q.bytes(4096, 4096, 4096, 64)}
	if srq := q.made[qp].SRQ; srq != "" || qp == "" && q.connect.SRQ != nil {
		c.Verb, c.QP, c.SRQ = "post_srq_recv", "", srq
	}
	return c
}

func (q *sequence) receive() {
	side := q.anySide()
	q.add(side, q.receiveOn(side, q.some(calls.QP, side, 50)))
}

// request draws one to a region or window of the QP's peer. Now and then it is out of bounds, or has a wrong key.
func (q *sequence) request(side scenarios.Side, qp string) call {
	far, _ := q.peerOf(side, qp)
	ops := []string{"send", "send", "write", "write", "read", "read"}
	if !q.iWARP() {
		ops = append(ops, "send_imm", "write_imm")
	}
	if q.has(featureAtomics) {
		ops = append(ops, "fetch_add", "cmp_swap")
	}
	c := call{
		Verb: "post_send", QP: qp, Op: pick(q.drawer, ops...), MR: q.some(calls.MR, side, 60),
		Size: q.bytes(1, 64, 64, 1024, 1025, 4096), Fence: q.chance(10) && !q.iWARP(),
		Unsignalled: q.chance(10) && !q.iWARP(),
		Offset:      maybe[scenarios.Bytes](q.drawer, 15, 8, 4090, 16380),
	}
	if c.Op != "send" && c.Op != "send_imm" {
		c.Remote = cmp.Or(q.some(calls.MW, far, 30), q.some(calls.MR, far, 30))
		c.RemoteOffset, c.RKeyOffset = maybe[scenarios.Bytes](q.drawer, 20, 8, 4096, -8), maybeSet(q.drawer, 4, 1, -1)
	}
	switch kind := q.IntN(20); {
	case c.Op == "fetch_add" || c.Op == "cmp_swap":
		c.Size, c.Offset = nil, 0
	case kind == 0 && !q.iWARP():
		c.Size, c.SGEs = nil, new(0)
	case kind < 3 && *c.Size > 1 && q.sges(scenarios.Op(c.Op)) > 1:
		c.SGEs = new(2)
	case kind < 6 && c.Op != "read":
		c.Inline = true
	}
	return c
}

// transfer posts a request with all that it needs, and mostly also takes its completions and checks its bytes.
func (q *sequence) transfer() {
	side := q.anySide()
	qp := q.some(calls.QP, side, 40)
	far, peer := q.peerOf(side, qp)
	c := q.request(side, qp)
	own := call{MR: c.MR, Offset: c.Offset, Size: c.Size}
	there := call{MR: c.Remote, Offset: c.RemoteOffset, Size: c.Size}
	if c.Remote == nameOf(calls.MW, far, 1) || c.Remote == nameOf(calls.MW, far, 2) {
		there.MR = q.some(calls.MR, far, 50)
	}
	takesReceive := calls.TakesReceive(c.Op)
	if takesReceive && q.chance(90) {
		receive := q.receiveOn(far, peer)
		if q.add(far, receive); c.Op != "write_imm" {
			there.MR = receive.MR
		}
	}
	source, from, target, to := own, side, there, far
	if c.Op == "read" {
		source, from, target, to = there, far, own, side
	}
	source.Verb, source.Pattern, target.Verb = "fill", new(1+q.IntN(255)), "check"
	if q.chance(60) {
		q.try(func(q *sequence) { q.add(from, source) })
	}
	if q.add(side, c); q.chance(25) {
		return
	}
	sendCQ := call{Verb: "poll_cq", CQ: q.made[qp].SendCQ}
	if q.add(side, sendCQ); q.iWARP() && c.Op != "read" {
		q.add(side, call{Verb: "post_send", QP: qp, Op: "read", Offset: 32 << 10, RemoteOffset: 32 << 10}, sendCQ)
	}
	if takesReceive {
		q.add(far, call{Verb: "poll_cq", CQ: q.made[peer].RecvCQ})
	}
	q.add(to, target)
}

// flood leaves many requests under way, for the next move to disturb.
func (q *sequence) flood() {
	side := q.anySide()
	c := q.request(side, q.some(calls.QP, side, 50))
	if c.Times = pick(q.drawer, 4, 12); c.Size != nil && !c.Inline {
		c.Size = q.bytes(4096, 16384)
	}
	q.add(side, c)
}

func (q *sequence) bindWindow() {
	side, windowType := q.anySide(), 2
	if q.has(featureWindows1) && q.chance(30) {
		windowType = 1
	}
	window := nameOf(calls.MW, side, windowType)
	if _, made := q.made[window]; !made || q.chance(20) {
		q.add(side, call{Verb: "alloc_mw", Name: window, Type: windowType, PD: q.some(calls.PD, side, 80)})
	}
	c := call{
		Verb: "post_send", Op: "bind_mw", QP: q.some(calls.QP, side, 60), MW: window, MR: q.some(calls.MR, side, 50),
		Size: q.bytes(4096, 4096, 64, 8192), Offset: maybe[scenarios.Bytes](q.drawer, 25, 8, 4096),
		Access: q.rights(30, "remote_write", "remote_read", "remote_atomic"),
	}
	if windowType == 1 {
		c.Verb, c.Op = "bind_mw", ""
	}
	if q.add(side, c); q.chance(90) {
		q.add(side, call{Verb: "poll_cq", CQ: q.made[c.QP].SendCQ})
	}
}

func (q *sequence) invalidate() {
	side := q.anySide()
	window, qp := q.some(calls.MW, side, 0), q.some(calls.QP, side, 60)
	if far, peer := q.peerOf(side, qp); q.chance(50) {
		q.add(side, q.receiveOn(side, qp))
		target := cmp.Or(window, q.some(calls.MR, side, 0), calls.LinksOwn)
		q.add(far, call{Verb: "post_send", Op: "send_inv", QP: peer, Remote: target},
			call{Verb: "poll_cq", CQ: q.made[peer].SendCQ})
		q.add(side, call{Verb: "poll_cq", CQ: q.made[qp].RecvCQ})
		return
	}
	q.add(side, call{Verb: "post_send", Op: "local_inv", QP: qp, MW: window}, call{Verb: "poll_cq", CQ: q.made[qp].SendCQ})
}

// addRace runs two moves side by side, in two threads on each side that they use.
func (q *sequence) addRace() {
	if q.racing {
		return
	}
	q.race, q.racing = q.race+1, true
	defer func() { q.racing = false }()
	for thread := range 2 {
		from := len(q.placed)
		if m := pick(q.drawer, moves...); m.needs == "" || q.has(m.needs) {
			m.add(q)
		}
		for i := range q.placed[from:] {
			c := &q.placed[from+i]
			form := calls.Find(c.Verb, c.Op, "")
			if c.Thread = 2 * thread; c.Times == 0 && form.Makes == "" && !form.Destroys && c.Verb != "fork" &&
				c.Verb != "poll_cq" && c.Verb != "get_cq_event" && c.Verb != "get_async_event" {
				c.Times = maybe(q.drawer, 60, 3, 10)
			}
		}
	}
}
