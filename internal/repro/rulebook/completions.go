package rulebook

import (
	"slices"
	"time"

	"verbstress/internal/calls"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const (
	// unsureCount is how many completions a poll takes when none is foreseen, and unsureWait how long it waits.
	unsureCount = 8
	unsureWait  = scenarios.Duration(5 * time.Millisecond)
	// refusalWait is for the completion of a request that the library may have refused.
	refusalWait = scenarios.Duration(300 * time.Millisecond)
)

var flushed = []string{ibv.Flushed.String()}

// completion is one that is due.
type completion struct {
	rule    string
	allowed []string
	bytes   *int64
	// Only the completions of one queue have an order. sender is nil for a receive.
	sender, receiver *object
	// of is the request that has then ended, with all before it.
	of *request
	// fillsAtPoll is the memory of a message so short that the library may put it there only in the poll.
	fillsAtPoll span
	// then is what else is sure once it has come.
	then func()
}

func bytesOf(n int64) scenarios.Bytes { return scenarios.Bytes(n) }

func (m *model) complete(cq *object, c completion) {
	otherQueue := func(earlier completion) bool { return earlier.sender != c.sender || earlier.receiver != c.receiver }
	if slices.ContainsFunc(cq.due, otherQueue) || !m.calm {
		m.giveUp()
		return
	}
	isFlush, driver := slices.Equal(c.allowed, flushed), m.providerOf(cq)
	if len(c.allowed) > 0 && !isFlush && (m.Providers.A.OwnStatuses || m.Providers.B.OwnStatuses) {
		c.allowed = append(slices.Clip(c.allowed), calls.AnyError)
	}
	// A library that makes up flushes in the poll has nothing to raise an event for.
	wakes := !slices.Contains(c.allowed, calls.Stall) && (!isFlush || !driver.MayNotFlushPosts) &&
		!slices.Contains(m.Waived, c.rule)
	cq.due, cq.armed, cq.eventDue = append(cq.due, c), false, cq.eventDue || cq.armed && wakes
}

func (m *model) succeed(r *request) {
	if !m.must("a valid request is accepted", m.calm) {
		return
	}
	m.inFlight = append(m.inFlight, r)
	done := completion{rule: "a valid " + r.op + " completes", sender: r.qp, of: r}
	if r.qp.state == "sqd" {
		done.rule = resumeRule
	}
	if m.IWARP && !r.fetches() {
		done.of = nil // It completes once TCP has it, so it stays in flight until a read has come back.
	}
	if !m.call.Unsignalled {
		m.complete(r.qp.sendCQ, done)
	}
}

// doom readies the model for a request that must fail, and says whether the way in which it does is sure.
func (m *model) doom(r *request, rule string) bool {
	if !m.must(rule, !m.busy() && r.qp.state == "rts") {
		return false
	}
	m.doomed, m.inFlight = true, []*request{r}
	return true
}

// refuse is for a request that its own side must fail: at the post, or in its completion.
func (m *model) refuse(r *request, rule, status string) {
	if m.doom(r, rule) {
		m.call.Allow = []string{calls.Any}
		m.complete(r.qp.sendCQ, completion{rule: rule, allowed: []string{status, calls.Stall}, sender: r.qp, of: r})
	}
}

// deny is for a request that the other side must turn down. Its QP is then in error, and may go on being judged.
func (m *model) deny(r *request) {
	rule := "a request fails if its remote key does not give it that access"
	if window := r.target.of; window.kind == calls.MW && window.memory != nil && !r.target.fits() {
		rule = "a request fails if it reaches outside its window"
	}
	qp, peer := r.qp, r.qp.peer
	if m.IWARP {
		m.anything()
	}
	if m.IWARP || !m.doom(r, rule) {
		return
	}
	if !r.target.fits() {
		r.target.forget()
	}
	if r.fetches() {
		r.local.forget()
	}
	failure := r.turnedDown(rule, ibv.RemoteAccess.String(), ibv.RemoteInvalid.String())
	if len(qp.receives)+len(peer.receives) == 0 && peer.srq == nil && qp.srq == nil && qp != peer {
		failure.then = func() { m.doomed, qp.state, qp.broken, peer.state = false, "err", true, "" }
	}
	m.complete(qp.sendCQ, failure)
}

// turnedDown is the completion of a request that its responder fails. A QP that is its own peer enters the error state
// as the responder, which may flush the request before the NAK arrives.
func (r *request) turnedDown(rule string, statuses ...string) completion {
	if r.qp == r.qp.peer {
		statuses = append(statuses, flushed...)
	}
	return completion{rule: rule, allowed: statuses, sender: r.qp, of: r}
}

func (m *model) breakBoth(r *request, arrival completion, rule string, atSender, atReceiver ibv.Status) {
	if m.IWARP || len(r.qp.receives) > 0 {
		m.anything()
	} else if m.doom(r, rule) {
		arrival.rule, arrival.allowed = rule, []string{atReceiver.String()}
		m.complete(r.qp.peer.receiveCQ, arrival)
		m.complete(r.qp.sendCQ, r.turnedDown(rule, atSender.String()))
	}
}

// heldBySQD says whether a request may have to wait for its QP to go back to RTS.
func (m *model) heldBySQD() bool {
	return slices.ContainsFunc(m.inFlight, func(r *request) bool { return r.qp.state == "sqd" })
}

func (m *model) poll() {
	c, cq := m.call, m.use(calls.CQ, m.call.CQ)
	m.keepOffTraffic(cq)
	*c = scenarios.Call{Verb: c.Verb, CQ: c.CQ, Thread: c.Thread, Times: c.Times}
	var next completion
	if len(cq.due) > 0 {
		next = cq.due[0]
	} else {
		next.rule = "no completion comes that no request has earned"
	}
	if !m.must(next.rule, m.calm && m.handles(cq) && !m.heldBySQD() && (len(cq.due) > 0 || !m.doomed), next.allowed...) {
		c.Allow, c.Count, c.Wait = []string{calls.Any, calls.Stall}, new(unsureCount), new(unsureWait)
		return
	}
	if len(cq.due) == 0 {
		c.Count, c.Wait = new(0), new(unsureWait)
		return
	}
	if slices.Contains(next.allowed, calls.Stall) {
		c.Wait = new(refusalWait)
	}
	if next.bytes != nil {
		c.Size = new(bytesOf(*next.bytes))
	}
	cq.due, m.inFlight = cq.due[1:], m.inFlight[slices.Index(m.inFlight, next.of)+1:]
	if next.then != nil {
		next.then()
	}
	if m.doomed && !m.busy() {
		m.giveUp()
	}
}

func (m *model) arm() {
	cq := m.use(calls.CQ, m.call.CQ)
	m.keepOffTraffic(cq)
	hasChannel := cq.own || len(cq.needs) > 0
	m.invalid = m.invalid || !hasChannel
	// A completion that was on its way may use the request up, and its event then stands in for a later one.
	cq.armed = m.must("a CQ can be armed", m.handles(cq)) && !m.call.Solicited && (cq.armed || !m.busy())
}

func (m *model) awaitCQEvent() {
	const rule = "an armed CQ raises an event for its next completion"
	cq := m.use(calls.CQ, m.call.CQ)
	m.keepOffTraffic(cq)
	if m.calm && cq.eventDue && !m.heldBySQD() && !slices.Contains(m.Waived, rule) {
		m.call.Because = rule
	} else {
		m.call.Allow, m.call.Wait = []string{calls.Any}, new(unsureWait)
	}
	cq.armed, cq.eventDue = false, false // ConnectX ignores an arming that came before its last event was taken.
}
