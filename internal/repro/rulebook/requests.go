package rulebook

import (
	"cmp"
	"slices"

	"verbstress/internal/calls"
	"verbstress/internal/optional"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// request is one that has been posted to a send queue.
type request struct {
	qp *object
	op string
	// local is its own memory, and target where it lands or what it reads. Either may name no region.
	local, target span
}

// longestInCQE is the longest message that libmlx5 copies out of a completion itself, without looking at any key.
const longestInCQE = 64

var rightFor = map[string]string{
	"write": "remote_write", "write_imm": "remote_write", "read": "remote_read", "fetch_add": "remote_atomic",
	"cmp_swap": "remote_atomic",
}

func (r *request) fetches() bool { return r.op == "read" || r.isAtomic() }

func (r *request) isAtomic() bool { return rightFor[r.op] == "remote_atomic" }

func (r *request) takesReceive() bool { return calls.TakesReceive(r.op) }

func (m *model) count() {
	m.posted[m.side] += max(m.call.Times, 1)
	m.invalid = m.invalid || m.posted[m.side] > mostPosted
}

func (m *model) post() {
	c := m.call
	r := &request{qp: m.use(calls.QP, c.QP), op: cmp.Or(c.Op, "send")}
	if c.Verb == "bind_mw" {
		r.op = "bind_mw"
	}
	m.sent = true
	m.count()
	m.name(r)
	qp := r.qp
	m.keepOffTraffic(qp.sendCQ, r.local.of, r.target.of)
	if c.Inline {
		m.invalid = m.invalid || !r.local.fits() || r.local.bytes > int64(qp.inline) || r.fetches()
	}
	if qp.transport == scenarios.UD {
		m.use(calls.AH, c.AH)
		m.invalid = m.invalid || r.op != "send" && r.op != "send_imm"
	}
	plain := m.calm && !m.doomed && m.handles(qp) && qp.transport == scenarios.RC && c.Times <= 1 && c.LKey == nil &&
		c.RKey == nil && optional.Or(c.SGEs, 1) <= 2 && (qp.own || optional.Or(c.SGEs, 1) <= 1) &&
		!slices.ContainsFunc(m.inFlight, func(earlier *request) bool { return earlier.qp != qp })
	if r.op == "local_inv" || r.op == "send_inv" {
		defer m.mindInvalidation()
	}
	switch {
	case m.invalid:
	case plain && qp.state == "err" && qp.wasReady && !c.Unsignalled &&
		r.op != "bind_mw" && r.op != "local_inv" && m.isSound(r):
		const rule = "a request that is posted in the error state is flushed"
		if m.must(rule, !m.providerOf(qp).MayNotFlushPosts) {
			m.complete(qp.sendCQ, completion{rule: rule, allowed: flushed, sender: qp})
		}
	case plain && (qp.state == "rts" || qp.state == "sqd" && !qp.draining) && m.connects(qp):
		m.perform(r)
	default:
		m.anything()
		qp.state = ""
	}
}

// mindInvalidation gives a rule to an invalidation that may meet a key which is not valid. Its result is not judged, so
// to waive the rule is to leave such requests out.
func (m *model) mindInvalidation() {
	const rule = "invalidating a key that is not valid does no harm"
	if m.call.Because == "" {
		m.call.Because, m.invalid = rule, m.invalid || slices.Contains(m.Waived, rule)
	}
}

// name finds the objects that a request names.
func (m *model) name(r *request) {
	c := m.call
	switch r.op {
	case "local_inv":
		r.target.of = m.find(m.side, calls.MW, c.MW)
		return
	case "bind_mw":
		r.local, r.target.of = m.local(), m.use(calls.MW, c.MW)
		m.use(calls.MR, c.MR)
		// Whatever comes of it, the window may now hold these.
		r.target.of.held = append(r.target.of.held, r.local.of, r.qp)
		m.keysMade++
		return
	case "flush", "atomic_write":
		m.giveUp()
	}
	r.local = m.local()
	if r.op == "send" || r.op == "send_imm" {
		return
	}
	r.target = span{offset: int64(c.RemoteOffset), bytes: r.local.bytes}
	for _, side := range []scenarios.Side{m.side, m.side.Other()} {
		for _, kind := range []calls.Kind{calls.MR, calls.MW} {
			r.target.of = cmp.Or(m.objects[name{side, kind, c.Remote}], r.target.of)
		}
	}
	if r.target.of == nil {
		r.target.of = m.find(m.side.Other(), calls.MR, c.Remote)
	}
}

// connects says whether a QP's packets are sure to be taken.
func (m *model) connects(qp *object) bool {
	peer := qp.peer
	if peer == nil || peer.presence != there || peer.peer != qp || !peer.takesPackets() || peer.transport != qp.transport {
		return false
	}
	if qp.fresh && peer.fresh {
		qp.inStep, qp.fresh, peer.inStep, peer.fresh = true, false, true, false
	}
	return qp.inStep && peer.inStep
}

// verdict is whether a key gives access.
type verdict int

const (
	unsure verdict = iota
	granted
	denied
)

// access judges a span for a QP. A right of "" is that of reading locally.
func (m *model) access(at span, through *object, right string) verdict {
	o := at.of
	switch {
	case o.presence == perhaps || o.presence == gone && o.goneAt != m.keysMade || o.side != through.side:
		return unsure
	case o.own && (at.offset+at.bytes > o.bytes || right == "remote_atomic" && m.connect.Transport != "" &&
		m.connect.Transport != scenarios.RC) || o.own && m.connect.Transport == scenarios.UD && right != "" ||
		o.own && m.connect.Transport == scenarios.UC && right == "remote_read":
		return unsure // The link's own region may be longer, and has the rights of its transport.
	case o.presence == there && o.pd == through.pd && at.fits() && (right == "" || o.has(right)) &&
		(o.boundBy == nil || o.boundBy == through):
		return granted
	case at.bytes == 0 || o.boundBy != nil && o.boundBy.presence != there:
		return unsure
	}
	return denied
}

func (m *model) localAccess(r *request) verdict {
	switch {
	case r.op == "read" && (m.onAdapter() && r.local.bytes == 0 || m.IWARP && !r.local.of.has("remote_write")):
		return unsure // On iWARP, a read's answer may need the right that a write would.
	case m.call.Inline || optional.Or(m.call.SGEs, 1) == 0:
		return granted
	case r.local.bytes == 0:
		return unsure // To some adapters a length of 0 is the longest.
	case r.fetches() && m.access(r.local, r.qp, "local_write") == granted:
		return granted
	case r.fetches() && r.local.bytes <= longestInCQE:
		return unsure
	case r.fetches():
		return m.access(r.local, r.qp, "local_write")
	}
	return m.access(r.local, r.qp, "")
}

func (m *model) isSound(r *request) bool {
	return m.localAccess(r) == granted && m.handles(r.target.of)
}

func (m *model) perform(r *request) {
	c := m.call
	switch r.op {
	case "bind_mw":
		m.bind(r)
		return
	case "local_inv":
		if m.invalidates(r.target.of, r.qp) {
			m.succeed(r)
		}
		return
	}
	local, remote := m.localAccess(r), granted
	if right := rightFor[r.op]; right != "" {
		remote = m.access(r.target, r.qp.peer, right)
		switch withheld := !slices.Contains(r.qp.peer.grants, right); {
		case remote != granted:
		case withheld && m.providerOf(r.qp.peer).KeepsQPRights, r.isAtomic() && r.target.of.kind == calls.MW && m.onAdapter():
			remote = unsure
		case withheld || optional.Or(c.RKeyOffset, 0) != 0:
			remote = denied
		}
		if optional.Or(c.RKeyOffset, 0) != 0 && r.target.of.kind == calls.MW && r.target.of.memory == nil ||
			remote == denied && r.target.bytes == 0 || r.isAtomic() && (r.local.bytes != 8 || r.target.from()%8 != 0) {
			remote = unsure
		}
	}
	switch {
	case local == unsure || remote == unsure || local == denied && (remote == denied || r.takesReceive()) ||
		r.takesReceive() && remote == denied:
		m.anything()
	case local == denied:
		m.refuse(r, "a request fails if its own memory is not registered for it", ibv.LocalProtection.String())
	case remote == denied:
		m.deny(r)
	case r.takesReceive():
		m.deliver(r)
	default:
		m.transfer(r)
		m.succeed(r)
	}
}

// transfer moves a request's bytes.
func (m *model) transfer(r *request) {
	from, to := r.local, r.target
	if r.fetches() {
		from, to = to, from
	}
	if r.local.bytes == 0 {
		return
	}
	content := from.content()
	for _, earlier := range m.inFlight {
		for _, theirs := range []span{earlier.local, earlier.target} {
			if theirs.overlaps(from) || theirs.overlaps(to) {
				content.known = false
				earlier.local.forget()
				earlier.target.forget()
			}
		}
	}
	for _, o := range m.all {
		for _, unpolled := range o.due {
			if late := unpolled.fillsAtPoll; late.overlaps(from) || late.overlaps(to) {
				content.known = false
				late.forget()
			}
		}
	}
	if content.known = content.known && !r.isAtomic() && !from.overlaps(to); r.isAtomic() {
		from.forget()
	}
	to.store(content)
}

func (s span) forget() {
	if s.of != nil {
		s.store(store{})
	}
}

// deliver follows a request that takes a receive.
func (m *model) deliver(r *request) {
	peer := r.qp.peer
	queue := &cmp.Or(peer.srq, peer).receives
	if len(*queue) == 0 {
		m.anything() // It waits for one, or on iWARP ends the connection.
		return
	}
	into := (*queue)[0]
	*queue = (*queue)[1:]
	arrival := completion{rule: "a receive completes with the size of its message", receiver: peer}
	if r.op != "write_imm" {
		usable := m.access(into, cmp.Or(peer.srq, peer), "local_write")
		switch {
		case usable == unsure || r.op == "send_inv" && (usable == denied || m.onAdapter()) ||
			usable == denied && r.local.bytes <= longestInCQE ||
			usable == denied && r.local.bytes > into.bytes:
			m.anything()
			return
		case usable == denied:
			m.breakBoth(r, arrival, "a receive fails if its memory is no longer registered for it",
				ibv.RemoteOperation, ibv.LocalProtection)
			return
		case r.local.bytes > into.bytes:
			m.breakBoth(r, arrival, "a message that is longer than its receive fails at both ends",
				ibv.RemoteInvalid, ibv.LocalLength)
			return
		case r.op == "send_inv" && !m.invalidates(r.target.of, peer):
			return
		}
		into.bytes, arrival.bytes = r.local.bytes, new(r.local.bytes)
		if r.target = into; into.bytes <= longestInCQE {
			arrival.fillsAtPoll = into
		}
	}
	m.transfer(r)
	m.complete(peer.receiveCQ, arrival)
	m.succeed(r)
}

// invalidates frees a window, if that is sure to work.
func (m *model) invalidates(window, through *object) bool {
	if window.presence != there || window.boundBy != through || optional.Or(m.call.RKeyOffset, 0) != 0 {
		m.anything()
		return false
	}
	window.memory, window.boundBy = nil, nil
	return true
}

func (m *model) bind(r *request) {
	c, window, mr := m.call, r.target.of, r.local.of
	rights := c.Access
	if rights == nil {
		rights = []string{"remote_write", "remote_read"}
	}
	bound := region{
		memory: mr.memory, start: r.local.from(), bytes: r.local.bytes, rights: rights, windowType: window.windowType,
	}
	const rule = "a bind fails unless "
	lacksRights := !mr.has("mw_bind") || bound.writableOnlyFromAfar() && !mr.has("local_write")
	switch {
	case !m.handles(window, mr) || (window.windowType == 1) != (c.Verb == "bind_mw") || c.RKeyOffset != nil ||
		r.local.bytes == 0 || mr.own && !r.local.fits() || window.pd != mr.pd ||
		m.providerOf(window).LaxBinds && (lacksRights || !r.local.fits() || window.pd != r.qp.pd):
		m.anything()
	case window.boundBy != nil:
		m.refuse(r, rule+"a window of type 2 is free", calls.AnyError)
	case window.pd != r.qp.pd:
		m.refuse(r, rule+"the QP is in the window's PD", calls.AnyError)
	case lacksRights:
		m.refuse(r, rule+"the region has the rights for it", calls.AnyError)
	case !r.local.fits():
		m.refuse(r, rule+"the window lies within the region", calls.AnyError)
	default:
		if window.region = bound; window.windowType == 2 {
			window.boundBy = r.qp
		}
		r.local, r.target = span{}, span{}
		m.succeed(r)
	}
}

func (m *model) receive() {
	c, at := m.call, m.local()
	var owner *object
	if c.Verb == "post_srq_recv" {
		owner = m.use(calls.SRQ, c.SRQ)
	} else {
		owner = m.use(calls.QP, c.QP)
	}
	m.count()
	m.invalid = m.invalid || owner.srq != nil
	m.keepOffTraffic(owner, owner.receiveCQ, at.of)
	isOpen := owner.kind == calls.SRQ || owner.state != "" && owner.state != "reset"
	sure := m.calm && !m.doomed && isOpen && m.handles(owner) && c.LKey == nil && c.SGEs == nil && at.bytes > 0 &&
		m.access(at, owner, "local_write") == granted
	const flushRule = "a receive that is posted in the error state is flushed"
	rule := "a valid receive is accepted"
	if owner.state == "err" {
		rule, sure = flushRule, sure && !m.providerOf(owner).MayNotFlushPosts
	}
	if !m.must(rule, sure) {
		owner.state = ""
		return
	}
	for range max(c.Times, 1) {
		if owner.state == "err" {
			m.complete(owner.receiveCQ, completion{rule: flushRule, allowed: flushed, receiver: owner})
		} else {
			owner.receives = append(owner.receives, at)
		}
	}
}
