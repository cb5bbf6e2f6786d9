package engine

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"verbstress/internal/calls"
	"verbstress/internal/node/protocol"
	"verbstress/results"
	"verbstress/scenarios"
)

// sideCalls is one side's part in one run of a calls step.
type sideCalls struct {
	*side
	written []scenarios.Call
	request protocol.CallsRequest
}

// singleCalls runs a calls step. Every side's calls are worked out first, from what earlier steps have left.
func (x *execution) singleCalls(at place, step *scenarios.Calls) error {
	var parts []*sideCalls
	for _, name := range step.Sides() {
		part := &sideCalls{side: x.sides.named(name), written: step.For(name)}
		if err := x.links.prepareCalls(part); err != nil {
			return err
		}
		parts = append(parts, part)
	}
	from := len(x.log.seen())
	err := together(parts, func(part *sideCalls) error { return part.run(at, x.links) })
	// The failures that calls expected are on record too, and only the verdict tells them from the others.
	if x.log.failedSince(from, func(o results.Observation) bool { return o.Step == at.path }) &&
		x.log.judge().Verdict == results.VerdictFail {
		return errFailed
	}
	if err == nil && at.stop.Err() != nil {
		return errInterrupted
	}
	return err
}

func (t *linkTable) prepareCalls(part *sideCalls) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	threads := map[int][]protocol.Call{}
	for i, c := range part.written {
		statement, err := t.script.Statement(part.name, c)
		if err != nil {
			return err
		}
		l := t.live[statement.Link]
		if l == nil {
			return errors.New("the link is not connected")
		}
		own := l.end(part.name)
		if !own.held() {
			return part.absent()
		}
		if !t.localise(&statement, own) {
			part.notePassedOver()
			continue
		}
		if statement.Silences() || statement.Revives() {
			own.silenced.Store(statement.Silences())
		}
		thread := max(c.Thread, 1)
		threads[thread] = append(threads[thread], protocol.Call{Statement: statement, Position: i + 1, Expect: c.Expect})
	}
	part.request.Run = rand.Uint64() | 1
	for _, thread := range slices.Sorted(maps.Keys(threads)) {
		part.request.Threads = append(part.request.Threads, threads[thread])
	}
	return nil
}

// localise gives a statement the worker's names for its own links, and numbers for the objects of other sides. It
// returns false if one of those was never made.
func (t *linkTable) localise(s *calls.Statement, own *linkEnd) (whole bool) {
	whole, s.Link = true, own.name
	if s.Subject != nil {
		s.Subject.Link = own.name
	}
	s.EachOperand(func(o *calls.Operand) {
		if o.Of == nil {
			return
		}
		l := t.live[o.Of.Link]
		if l == nil {
			whole = false
			return
		}
		end := l.end(scenarios.Side(o.Of.Side))
		o.Of.Link = end.name
		if end.side != own.side {
			facts := end.factsOf(*o.Of)
			whole, *o = whole && len(facts) > 0, calls.Operand{Number: o.From(facts)}
		}
	})
	return whole
}

// factsOf needs the table's lock.
func (e *linkEnd) factsOf(o calls.Object) calls.Facts {
	if learnt, has := e.learnt[o]; has || o.Name != "" {
		return learnt
	}
	for _, lane := range e.address.Lanes {
		if o.Index < len(lane.QPNs) && len(lane.RKeys) > 0 {
			return calls.Facts{
				calls.QPN: uint64(lane.QPNs[o.Index]), calls.Address: lane.Address, calls.RKey: uint64(lane.RKeys[0]),
			}
		}
		o.Index -= len(lane.QPNs)
	}
	return nil
}

func (t *linkTable) learn(s *side, all []protocol.Learnt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, learnt := range all {
		for _, l := range t.live {
			if end := l.end(s.name); end != nil && end.name == learnt.Object.Link {
				end.learnt[learnt.Object] = learnt.Facts
			}
		}
	}
}

func (p *sideCalls) notePassedOver() {
	p.log.note("side %s passed over calls that need an object which was not made, or has been destroyed", p.name)
}

func (p *sideCalls) run(at place, links *linkTable) error {
	release := onStop(at.stop, func() {
		_ = tell(p.side, at, protocol.StopCalls, p.request.CallsRun) // The call below meets the same trouble.
	})
	made, err := call(p.side, at, protocol.MakeCalls, p.request)
	release()
	links.learn(p.side, made.Learnt)
	if made.PassedOver > 0 {
		p.notePassedOver()
	}
	for _, notable := range made.Notable {
		if notable.Position < 1 || notable.Position > len(p.written) {
			return fmt.Errorf("%s answered for a call that it was not given", p.node.Name)
		}
		err = worse(err, p.record(at, notable))
	}
	return err
}

// record puts a call's failure on record, with the check of any that it expected.
func (p *sideCalls) record(at place, notable protocol.NotableCall) error {
	written, seen := p.written[notable.Position-1], notable.Failure
	if seen != nil {
		seen.Time, seen.Position, seen.Rule = seen.Time.Add(-p.node.readClock().offset), notable.Position, written.Because
		where := strings.TrimSpace(fmt.Sprintf("call %d of side %s, %s %s", seen.Position, p.name, written.Verb, written.Op))
		seen.Detail = strings.TrimSuffix(where+": "+seen.Detail, ": ")
		if seen.Rule != "" {
			seen.Detail += ". The rule is that " + seen.Rule
		}
		*seen = p.placed(at, *seen)
	}
	if len(written.Expect) == 0 && seen != nil {
		p.log.observe(*seen)
		return errFailed
	}
	p.log.observeExpected(seen, results.Check{Step: at.path, Expect: scenarios.Expect{}.With(p.name, written.Expect)})
	if seen == nil || !slices.ContainsFunc(written.Expect, seen.Matches) {
		return errFailed
	}
	p.log.noteFailure()
	return nil
}
