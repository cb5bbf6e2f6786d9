// Package rulebook knows which results the verbs specification allows a sequence of single calls. It follows the
// calls with no device, and judges only what is sure on any: once an outcome depends on timing or on a vendor's choice,
// it lets requests and completions give anything. Crashes, hangs and kernel reports are failures even then.
package rulebook

import (
	"slices"

	"verbstress/internal/calls"
	"verbstress/internal/engine/plan"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// Book holds what the rules depend on.
type Book struct {
	IWARP     bool
	Providers results.Pair[provider.Provider]
	// Waived lists rules that are not to be judged.
	Waived []string
}

// mostPosted is how many requests a side may post in all. No queue or CQ that a sequence uses is smaller.
const mostPosted = calls.LinkQueue - 4

// model is what is sure after the calls so far.
type model struct {
	Book
	connect *scenarios.Connect
	objects map[name]*object
	all     []*object
	posted  map[scenarios.Side]int
	// keysMade counts the calls that may have given out a key.
	keysMade int

	// calm holds for as long as every completion is foreseen. doomed is set while the last of those are due.
	calm, doomed bool
	// inFlight has the requests that may not have ended, all of one QP.
	inFlight []*request
	// racing is set in a step whose calls run side by side, and beside in one that runs beside traffic.
	racing, beside bool
	// sent is set once any request has been posted to a send queue.
	sent, invalid bool

	// side makes the call that is being judged.
	side scenarios.Side
	call *scenarios.Call
}

// Judge writes into each call the results that it may give and the rule for that, and what it must find. It leaves out
// checks of memory whose content is not sure. It returns false for steps that are a program's own mistake, such as a
// use of freed memory, and for any but one link between a and b with one QP.
func (b Book) Judge(steps []scenarios.Step) ([]scenarios.Step, bool) {
	// Once a check has gone, the calls beside it may be racing no more.
	for range 2 {
		m := &model{Book: b}
		// A request that may fail may raise an event, which is harmless only if some post or poll allows an error.
		steps = m.steps(steps)
		if m.invalid || m.sent && (m.doomed || !m.calm) && !slices.Contains(plan.HarmlessEvents(steps), ibv.EventQPFatal) {
			return nil, false
		}
	}
	return steps, true
}

// Foresees says whether every completion is still sure after these steps.
func (b Book) Foresees(steps []scenarios.Step) bool {
	m := &model{Book: b}
	m.steps(steps)
	return m.calm
}

func (m *model) steps(steps []scenarios.Step) (kept []scenarios.Step) {
	for _, step := range steps {
		switch {
		case step.Connect != nil && m.connect == nil && step.Connect.Link == "" && step.Connect.QPs <= 1 &&
			step.Connect.Ends() == results.Sides():
			m.begin(step.Connect)
		case m.connect == nil || step.Expect != nil:
			m.invalid = true
		case step.Calls != nil:
			if step.Calls = m.callsStep(*step.Calls); len(step.Calls.Sides()) == 0 {
				continue
			}
		case step.Traffic != nil && len(kept) == 1:
			m.calm, m.beside = false, true
			step.During = m.steps(step.During)
			m.invalid = m.invalid || slices.ContainsFunc(m.all, func(o *object) bool { return o.own && o.state == "sqd" })
			m.beside = false
			m.giveUp()
		case step.Disconnect != nil && !m.beside:
			m.connect = nil
		case step.Sleep == nil:
			m.invalid = true
		}
		if m.invalid {
			return nil
		}
		kept = append(kept, step)
	}
	return kept
}

func (m *model) callsStep(step scenarios.Calls) *scenarios.Calls {
	m.racing = len(step.Sides()) > 1
	for _, side := range step.Sides() {
		list := step.For(side)
		otherThread := func(c scenarios.Call) bool { return max(c.Thread, 1) != max(list[0].Thread, 1) }
		m.racing = m.racing || slices.ContainsFunc(list, otherThread)
	}
	if m.racing {
		m.giveUp()
	}
	var judged scenarios.Calls
	for _, side := range step.Sides() {
		var list []scenarios.Call
		for _, c := range step.For(side) {
			c.Allow, c.Expect, c.Because, c.Wait = nil, nil, "", nil
			if m.side, m.call = side, &c; !m.invalid && m.follow() {
				list = append(list, c)
			}
		}
		judged = judged.With(side, list)
	}
	return &judged
}

// follow judges the call, and says whether it is worth making.
func (m *model) follow() bool {
	form := calls.Find(m.call.Verb, m.call.Op, "")
	follow := followers[m.call.Verb]
	switch {
	case form == nil || m.call.Link != "" || len(m.call.Pieces) > 0 ||
		m.side != scenarios.SideA && m.side != scenarios.SideB:
		m.invalid = true
	case m.call.Verb == "check":
		return m.check()
	case m.call.Times > 1 && m.call.Verb != "post_send" && m.call.Verb != "post_recv" && m.call.Verb != "post_srq_recv" &&
		!m.racing:
		m.invalid = true
	case form.Makes != "":
		m.create(form.Makes)
	case form.Destroys:
		m.destroy(calls.Kind(form.Subject))
	case follow != nil:
		follow(m)
	default:
		m.invalid = true
	}
	return true
}

var followers = map[string]func(*model){
	"rereg_mr": (*model).reregister, "bind_mw": (*model).post, "post_send": (*model).post,
	"post_recv": (*model).receive, "post_srq_recv": (*model).receive, "poll_cq": (*model).poll,
	"resize_cq": (*model).resizeCQ, "req_notify_cq": (*model).arm, "get_cq_event": (*model).awaitCQEvent,
	"modify_srq": (*model).modifySRQ, "modify_qp": (*model).modifyQP, "query_qp": (*model).queryQP,
	"attach_mcast": (*model).attach, "detach_mcast": (*model).attach, "get_async_event": (*model).awaitDrained,
	"fill": (*model).fill, "sleep": func(*model) {},
	"query_srq": func(m *model) { m.must("an SRQ can be queried", m.handles(m.use(calls.SRQ, m.call.SRQ))) },
	"fork": func(m *model) {
		m.invalid = m.invalid || m.beside // Without help from the kernel, the parent loses its registered pages.
		m.anything()
	},
}

// must has the call give one of these results, or success if none is listed. If its outcome is not sure, or the rule
// is waived, it allows anything and returns false.
func (m *model) must(rule string, sure bool, allowed ...string) bool {
	if !sure || m.racing || slices.Contains(m.Waived, rule) {
		m.anything()
		return false
	}
	m.call.Allow, m.call.Because = allowed, rule
	return true
}

func (m *model) anything() {
	m.call.Allow = []string{calls.Any}
	m.giveUp()
}

// giveUp foresees no more completions. A QP that can take packets may fail at any time from here on.
func (m *model) giveUp() {
	m.calm, m.doomed, m.inFlight = false, false, nil
	for _, o := range m.all {
		if o.due = nil; o.takesPackets() && (!m.beside || !o.own) {
			o.state = ""
		}
	}
}

func (m *model) providerOf(o *object) provider.Provider { return m.Providers.Get(o.side) }

// onAdapter is for an outcome that firmware decides, and that some adapter is reported to get wrong.
func (m *model) onAdapter() bool { return !m.Providers.A.Software || !m.Providers.B.Software }

// keepOffTraffic makes a call invalid that would disturb the completions, memory or objects of traffic beside it.
func (m *model) keepOffTraffic(objects ...*object) {
	m.invalid = m.invalid || m.beside && slices.ContainsFunc(objects, func(o *object) bool { return o != nil && o.own })
}

func (m *model) busy() bool {
	return len(m.inFlight) > 0 || slices.ContainsFunc(m.all, func(o *object) bool { return len(o.due) > 0 })
}

// disturb is for a call that changes what a request under way may depend on.
func (m *model) disturb() {
	if m.busy() {
		m.giveUp()
	}
}
