package rulebook

import (
	"slices"

	"verbstress/internal/calls"
	"verbstress/internal/optional"
)

var everyRight = []string{"local_write", "remote_write", "remote_read", "remote_atomic", "mw_bind"}

// region is an MR or a window. A window that is not bound has no memory.
type region struct {
	memory       *memory
	start, bytes int64
	rights       []string
	// goneAt is the model's keysMade when the object went.
	goneAt     int
	windowType int
	// boundBy is the QP through which a window of type 2 was bound.
	boundBy *object
}

func newRegion(bytes int64, rights []string) region {
	if rights == nil {
		rights = everyRight
	}
	return region{memory: &memory{stores: []store{{to: bytes, known: true}}}, bytes: bytes, rights: rights}
}

func (r region) has(right string) bool { return slices.Contains(r.rights, right) }

func (r region) writable() bool {
	return slices.ContainsFunc(everyRight, func(right string) bool { return right != "remote_read" && r.has(right) })
}

func (r region) writableOnlyFromAfar() bool {
	return (r.has("remote_write") || r.has("remote_atomic")) && !r.has("local_write")
}

// span is some bytes of a region, which may lie outside it.
type span struct {
	of            *object
	offset, bytes int64
}

func (s span) fits() bool {
	return s.of.memory != nil && s.offset >= 0 && s.offset+s.bytes <= s.of.bytes
}

func (s span) from() int64 { return s.of.start + s.offset }

func (s span) overlaps(other span) bool {
	return s.of != nil && other.of != nil && s.of.memory == other.of.memory && s.from() < other.from()+other.bytes &&
		other.from() < s.from()+s.bytes
}

// memory holds what has been stored, oldest first.
type memory struct{ stores []store }

type store struct {
	from, to int64
	known    bool
	pattern  int
	// skip is how far into the pattern the bytes start.
	skip int64
}

// content is known only where one store covers all of the span.
func (s span) content() store {
	for _, last := range slices.Backward(s.of.memory.stores) {
		if last.from < s.from()+s.bytes && s.from() < last.to {
			last.known = last.known && last.from <= s.from() && s.from()+s.bytes <= last.to
			last.skip += s.from() - last.from
			return last
		}
	}
	return store{}
}

func (s span) store(content store) {
	if content.from, content.to = s.from(), s.from()+s.bytes; s.of.memory != nil && s.bytes > 0 {
		s.of.memory.stores = append(s.of.memory.stores, content)
	}
}

// local is the memory that the call names on its own side.
func (m *model) local() span {
	defaults := calls.Find(m.call.Verb, m.call.Op, "").Defaults
	bytes := int64(defaults["size"])
	if m.call.Size != nil {
		bytes = int64(*m.call.Size)
	}
	if optional.Or(m.call.SGEs, 1) == 0 {
		bytes = 0
	}
	// A link's region grows to hold a longer call.
	m.invalid = m.invalid || bytes > calls.LinkBytes
	return span{m.find(m.side, calls.MR, m.call.MR), int64(m.call.Offset), bytes}
}

func (m *model) fill() {
	at := m.local()
	m.invalid = m.invalid || !at.fits() || at.of.presence == perhaps
	m.keepOffTraffic(at.of)
	m.disturb()
	at.store(store{known: true, pattern: optional.Or(m.call.Pattern, 1), skip: int64(m.call.Skip)})
}

func (m *model) check() bool {
	const rule = "memory holds what the requests that succeeded have put there, and nothing else"
	at := m.local()
	if m.invalid || !m.calm || m.busy() || !at.fits() || !at.content().known || slices.Contains(m.Waived, rule) {
		return false
	}
	content := at.content()
	m.call.Pattern, m.call.Skip, m.call.Because = &content.pattern, 0, rule
	if content.pattern != 0 {
		m.call.Skip = bytesOf(content.skip)
	}
	return true
}

func (m *model) reregister() {
	c := m.call
	mr, pd := m.use(calls.MR, c.MR), m.useIfNamed(calls.PD, c.PD)
	changed := mr.region
	if c.Access != nil {
		changed.rights = c.Access
	}
	if c.Size != nil {
		changed = newRegion(int64(*c.Size), changed.rights)
	}
	// After a failure, a region is good only for being deregistered.
	m.invalid = m.invalid || mr.own || mr.presence != there || c.Over != "" || c.Offset != 0 ||
		changed.writableOnlyFromAfar() || c.Access == nil && c.Size == nil && pd == nil
	held := slices.ContainsFunc(m.all, func(o *object) bool { return o.presence != gone && slices.Contains(o.held, mr) })
	if m.disturb(); slices.ContainsFunc(m.all, func(o *object) bool { return len(o.receives) > 0 }) {
		m.giveUp() // The region's keys may change.
	}
	m.keysMade++
	// Linux has pinned the pages of a region that nobody may write for reading only, and does not pin them again.
	gainsWrites := changed.writable() && !mr.writable()
	switch sure := m.must("a region can be registered anew", m.handles(mr, pd) && !held && !gainsWrites); {
	case !sure:
		mr.presence, mr.needs = perhaps, append(mr.needs, pd)
	case pd != nil:
		mr.region, mr.pd, mr.needs = changed, pd, []*object{pd}
	default:
		mr.region = changed
	}
}
