package rulebook

import (
	"cmp"
	"slices"

	"verbstress/internal/calls"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
)

// presence says whether an object, or an attachment, is there.
type presence int

const (
	gone presence = iota
	perhaps
	there
)

type name struct {
	side scenarios.Side
	kind calls.Kind
	// given is empty for the link's own.
	given string
}

// object has the fields of every kind.
type object struct {
	name
	presence
	own bool
	pd  *object
	// needs lists what cannot be destroyed before this, and held what may or may not refuse to be.
	needs, held []*object

	region
	queuePair
	// receives is an SRQ's, or a QP's own.
	receives []span
	// due holds a CQ's completions that are sure to come, in order.
	due             []completion
	armed, eventDue bool
}

func (m *model) add(side scenarios.Side, kind calls.Kind, given string, needs ...*object) *object {
	o := &object{name: name{side, kind, given}, presence: there, own: given == ""}
	o.needs = slices.DeleteFunc(needs, func(needed *object) bool { return needed == nil })
	if len(o.needs) > 0 && o.needs[0].kind == calls.PD {
		o.pd = o.needs[0]
	}
	m.objects[o.name], m.all = o, append(m.all, o)
	return o
}

func (m *model) begin(connect *scenarios.Connect) {
	*m = model{Book: m.Book, connect: connect, objects: map[name]*object{}, posted: map[scenarios.Side]int{}, calm: true}
	var qps []*object
	for _, side := range results.Sides() {
		set, transport := connect.For(side), cmp.Or(connect.Transport, scenarios.RC)
		m.invalid = m.invalid || set.Share != nil
		pd, cq := m.add(side, calls.PD, ""), m.add(side, calls.CQ, "")
		m.add(side, calls.MR, "", pd).region = newRegion(calls.LinkBytes, nil)
		var srq *object
		if optional.Or(set.SRQ, false) {
			srq = m.add(side, calls.SRQ, "", pd)
		}
		if transport == scenarios.UD {
			m.add(side, calls.AH, "").held = []*object{pd}
		}
		qp := m.add(side, calls.QP, "", pd, cq, srq)
		qp.queuePair = queuePair{
			transport: transport, state: "rts", sendCQ: cq, receiveCQ: cq, srq: srq, grants: everyRight,
			inline: int(optional.Or(set.Inline, 0)), wasReady: true,
		}
		qps = append(qps, qp)
	}
	qps[0].peer, qps[0].inStep, qps[1].peer, qps[1].inStep = qps[1], true, qps[0], true
}

// find gives an object whether it has gone or not. One that was never made makes the sequence invalid.
func (m *model) find(side scenarios.Side, kind calls.Kind, given string) *object {
	if given == calls.LinksOwn {
		given = ""
	}
	if o := m.objects[name{side, kind, given}]; o != nil {
		return o
	}
	m.invalid = true
	return &object{region: newRegion(0, nil), queuePair: queuePair{sendCQ: &object{}, receiveCQ: &object{}}}
}

// use gives an object of the calling side whose handle is needed.
func (m *model) use(kind calls.Kind, given string) *object {
	o := m.find(m.side, kind, given)
	m.invalid = m.invalid || o.presence == gone
	return o
}

// useIfNamed is nil for an object that the call can do without.
func (m *model) useIfNamed(kind calls.Kind, given string) *object {
	if given == "" {
		return nil
	}
	return m.use(kind, given)
}

// handles says whether the call is sure to be made, since it is passed over if an object is not there.
func (m *model) handles(objects ...*object) bool {
	return !slices.ContainsFunc(objects, func(o *object) bool { return o != nil && o.presence != there })
}

func (m *model) create(kind calls.Kind) {
	c := m.call
	var needs []*object
	switch kind {
	case calls.CQ:
		needs = []*object{m.useIfNamed(calls.Channel, c.Channel)}
		m.invalid = m.invalid || optional.Or(c.Entries, calls.LinkQueue) < calls.LinkQueue
	case calls.QP:
		needs = []*object{
			m.use(calls.PD, c.PD), m.use(calls.CQ, c.SendCQ), m.use(calls.CQ, c.RecvCQ), m.useIfNamed(calls.SRQ, c.SRQ),
		}
		if c.SRQ != "" {
			m.keepOffTraffic(needs[2], needs[3]) // Its receives are posted without naming it.
		}
	case calls.MR, calls.MW, calls.SRQ, calls.AH:
		needs = []*object{m.use(calls.PD, c.PD)}
	default:
	}
	old := m.objects[name{m.side, kind, c.Name}]
	if m.invalid = m.invalid || c.Name == "" || old != nil && old.presence != gone || c.Over != "" || c.Offset != 0 ||
		cmp.Or(c.Sends, c.Receives) != nil; m.invalid {
		return
	}
	o := m.add(m.side, kind, c.Name, slices.Clone(needs)...)
	switch kind {
	case calls.MR:
		o.region = newRegion(int64(optional.Or(c.Size, calls.LinkBytes)), c.Access)
		m.keysMade++
	case calls.MW:
		o.region, o.windowType = region{}, cmp.Or(c.Type, 2)
		m.keysMade++
	case calls.AH:
		o.needs, o.held = nil, needs // Some libraries keep address handles from the kernel.
	case calls.QP:
		o.queuePair = queuePair{
			transport: cmp.Or(c.Transport, m.connect.Transport, scenarios.RC), state: "reset", sendCQ: needs[1],
			receiveCQ: needs[2], srq: needs[3], inline: optional.Or(c.MaxInline, 0),
		}
	default:
	}
	switch {
	case kind == calls.MR && o.writableOnlyFromAfar():
		o.presence = perhaps
		if m.must("a region that others may write needs local write", m.handles(needs...), calls.AnyError) {
			delete(m.objects, o.name)
			o.presence = gone
		}
	case !m.must("a valid "+c.Verb+" succeeds", m.handles(needs...)):
		o.presence, o.state = perhaps, ""
	}
}

func (m *model) destroy(kind calls.Kind) {
	c := m.call
	o := m.use(kind, cmp.Or(c.PD, c.MR, c.MW, c.Channel, c.CQ, c.SRQ, c.QP, c.AH, c.Membership))
	// Linux locks an object even for a destroy that it refuses, and fails the traffic's calls on it with EBUSY.
	m.keepOffTraffic(o)
	needed, held := gone, false
	for _, other := range m.all {
		if slices.Contains(other.needs, o) {
			needed = max(needed, other.presence)
		}
		held = held || other.presence != gone && slices.Contains(other.held, o)
	}
	for _, attached := range o.groups {
		needed = max(needed, attached)
	}
	// A driver that gets this wrong is left with a broken object, so to waive the rule is to leave the call out.
	rule := c.Verb + " fails while its object is in use"
	m.invalid = m.invalid || needed != gone && slices.Contains(m.Waived, rule)
	if needed == there && m.must(rule, m.handles(o), calls.AnyError) {
		return
	}
	m.invalid = m.invalid || kind == calls.PD && held // An address handle may point into its PD.
	if kind == calls.QP && (len(o.receives) > 0 || m.IWARP && o.own) || kind == calls.QP && o.srq != nil && m.busy() {
		m.giveUp() // What it has posted may or may not complete, and an iWARP peer loses its connection.
	}
	if kind == calls.QP || kind == calls.MR || kind == calls.MW {
		m.disturb()
	}
	sure := m.must(c.Verb+" succeeds once its object is not in use", m.handles(o) && needed == gone && !held)
	if o.presence, o.state, o.goneAt = perhaps, "", m.keysMade; sure {
		o.presence = gone
	}
}

func (m *model) resizeCQ() {
	m.invalid = m.invalid || optional.Or(m.call.Entries, calls.LinkQueue) < calls.LinkQueue
	cq := m.use(calls.CQ, m.call.CQ)
	if m.must("a CQ can be resized to hold what is in it", m.handles(cq)) && m.providerOf(cq).RefusesSameCQSize {
		m.call.Allow = []string{calls.Any} // The CQ works on either way.
	}
}

func (m *model) modifySRQ() {
	srq := m.use(calls.SRQ, m.call.SRQ)
	m.invalid = m.invalid || optional.Or(m.call.Receives, calls.LinkQueue) < calls.LinkQueue
	m.keepOffTraffic(srq)
	// A limit above the size is an error, and the link's own SRQ may be small.
	m.must("an SRQ can be armed, and resized to hold what is in it", m.handles(srq) && (!srq.own || m.call.Limit == nil))
}

func (m *model) attach() {
	qp, group, attaches := m.use(calls.QP, m.call.QP), max(m.call.Group, 1), m.call.Verb == "attach_mcast"
	if qp.groups == nil {
		qp.groups = map[int]presence{}
	}
	ready := qp.transport == scenarios.UD && (qp.state == "init" || qp.takesPackets())
	switch sure := m.handles(qp) && ready && (attaches || qp.groups[group] == there); {
	case !m.must("a UD QP can be attached to a group, and detached again", sure):
		qp.groups[group] = perhaps
	case attaches:
		qp.groups[group] = there
	default:
		qp.groups[group] = gone
	}
}
