package rulebook

import (
	"cmp"
	"slices"

	"verbstress/internal/calls"
	"verbstress/internal/optional"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

type queuePair struct {
	transport scenarios.Transport
	// state is empty if it is not sure.
	state                  string
	sendCQ, receiveCQ, srq *object
	inline                 int
	grants                 []string
	groups                 map[int]presence

	peer *object
	// inStep is set once two QPs are sure to agree on packet numbers, and fresh while this one's are still 0.
	inStep, fresh bool
	// broken is set once a request has put the QP in error, which its driver may not know.
	broken bool
	// wasReady is set from RTS until RESET. libmlx5 refuses every send before that, even in the error state.
	wasReady bool
	// draining holds from SQD until its event, and notifies if that will come.
	draining, notifies bool
}

func (q queuePair) takesPackets() bool {
	return q.state == "rtr" || q.state == "rts" || q.state == "sqd"
}

// moves lists where a QP may go from each state, apart from RESET and ERR.
var moves = map[string][]string{
	"reset": {"init"}, "init": {"init", "rtr"}, "rtr": {"rts"}, "rts": {"rts", "sqd"}, "sqd": {"rts"},
}

func (m *model) modifyQP() {
	c := m.call
	qp := m.use(calls.QP, c.QP)
	if m.doomed {
		m.giveUp() // A request may or may not have put the QP in error yet.
	}
	from, to := qp.state, cmp.Or(c.State, qp.state)
	peer := m.peerNamed(qp)
	if m.beside && qp.own {
		m.invalid = m.invalid || m.racing || m.IWARP || c.Access != nil || to != "rts" && to != "sqd" ||
			from == "sqd" && qp.draining || c.State == "" ||
			to == "sqd" && (slices.Contains(m.Waived, drainRule) || slices.Contains(m.Waived, resumeRule))
	}
	arrives := from != to && from != "sqd" && (to == "init" || to == "rtr" || to == "rts")
	switch sure := m.handles(qp, peer) && !m.IWARP && c.State != "" && !c.AltPath; {
	case to == "reset" || to == "err":
		m.disturb()
		if m.must("a QP can be moved to "+to+" at any time", sure && (to == "reset" || from != "reset" && from != "")) {
			m.leave(qp, to)
			return
		}
	case from == "" || qp.broken || qp.draining || from == "sqd" && to == "sqd":
		m.anything()
	case !slices.Contains(moves[from], to):
		if m.must("a QP cannot move from "+from+" to "+to, sure, calls.AnyError) {
			return
		}
	case len(c.Omit) > 0:
		sure = sure && arrives && qp.transport == scenarios.RC && m.omitsRequired(to, qp.transport)
		if m.must("a move to "+to+" needs every attribute that it requires", sure, calls.AnyError) {
			return
		}
	case c.MinRNRTimer != nil && (qp.transport != scenarios.RC || to != "rts") ||
		c.Access != nil && (qp.transport == scenarios.UD || qp.transport == scenarios.UC && m.onAdapter() || to == "sqd") ||
		c.NotifyDrained && to != "sqd":
		m.anything()
	case m.must("a QP can move from "+from+" to "+to, sure):
		m.arrive(qp, to, peer)
		return
	}
	m.invalid = m.invalid || m.beside && qp.own
	qp.state = ""
}

// peerNamed is the QP that a move to RTR connects to, and otherwise nil.
func (m *model) peerNamed(qp *object) *object {
	if m.call.State != "rtr" || qp.transport == scenarios.UD {
		return nil
	}
	if own := m.objects[name{m.side, calls.QP, m.call.Peer}]; own != nil && !own.own {
		return own
	}
	return m.find(m.side.Other(), calls.QP, m.call.Peer)
}

func (m *model) omitsRequired(to string, transport scenarios.Transport) bool {
	return slices.ContainsFunc(calls.QPAttributes, func(a calls.QPAttribute) bool {
		return slices.Contains(m.call.Omit, a.Slot) && slices.Contains(a.Requirers(to), string(transport))
	})
}

func (m *model) leave(qp *object, to string) {
	if to == "err" && m.calm {
		for range qp.receives {
			m.complete(qp.receiveCQ, completion{
				rule: "a QP that enters the error state flushes its receives", allowed: flushed, receiver: qp,
			})
		}
	}
	qp.state, qp.receives, qp.inStep, qp.fresh, qp.draining = to, nil, false, false, false
	qp.broken, qp.wasReady = qp.broken && to == "err", qp.wasReady && to == "err"
}

func (m *model) arrive(qp *object, to string, peer *object) {
	if m.call.Access != nil {
		m.disturb()
		qp.grants = m.call.Access
	} else if to == "init" && qp.state == "reset" {
		qp.grants = everyRight
	}
	if to == "rtr" {
		qp.peer, qp.fresh = peer, true
	}
	qp.draining, qp.notifies, qp.wasReady = to == "sqd", m.call.NotifyDrained, qp.wasReady || to == "rts"
	// A request from before SQD may not have started by then, and is held like one that was posted in it.
	stranded := qp.state == "sqd" && slices.Contains(m.Waived, resumeRule) &&
		slices.ContainsFunc(m.inFlight, func(r *request) bool { return r.qp == qp })
	if qp.state = to; !m.calm || stranded {
		m.giveUp()
	}
}

const (
	drainRule  = "a QP that was asked to tell when its send queue has drained does so"
	resumeRule = "a request that was posted in SQD completes once the QP is back in RTS"
)

func (m *model) awaitDrained() {
	at := slices.IndexFunc(m.all, func(o *object) bool { return o.side == m.side && o.state == "sqd" && o.draining })
	isDue := at >= 0 && m.all[at].notifies && optional.Or(m.call.Event, 0) == ibv.EventSQDrained &&
		!slices.ContainsFunc(m.all[at+1:], func(o *object) bool { return o.draining })
	if m.must(drainRule, isDue) {
		m.all[at].draining = false
	}
}

func (m *model) queryQP() {
	qp := m.use(calls.QP, m.call.QP)
	*m.call = scenarios.Call{Verb: m.call.Verb, QP: m.call.QP, Thread: m.call.Thread, Times: m.call.Times}
	if m.must("a query gives the state that a QP is in", m.handles(qp)) && !m.doomed && !m.IWARP {
		m.call.State = qp.state
	}
}
