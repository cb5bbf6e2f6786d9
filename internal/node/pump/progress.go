package pump

// #include "clock.h"
// #include "pump.h"
import "C"

import (
	"time"

	"verbstress/verbs/ibv"
)

// Phase is how far a flow has come.
type Phase int

// The phases, in the order in which they hold up a link: it is in the least of its pumps' phases.
const (
	// Sending has requests to post or to complete.
	Sending Phase = iota
	// Paused has finished a round, and waits for Resume.
	Paused
	// Sent has nothing more to start, and waits for the peer's messages.
	Sent
	// Done has ended, with or without a failure.
	Done
)

const (
	// After a failure, the pump collects flushes until it has been quiet for linger, or for longestLinger.
	linger        = 40 * time.Millisecond
	longestLinger = 2 * time.Second
	// A longer gap between slices means that this process was not running, which is no stall of the device's.
	longestGap = 500 * time.Millisecond

	firstPingWait   = 50 * time.Millisecond
	longestPingWait = 500 * time.Millisecond
	// roomForLatePings is more than the pings that are sent in the time that a message may still come.
	roomForLatePings = 8
)

// progress is the Go side of a flow's state.
type progress struct {
	flow Flow
	// goal is how many requests each QP is to send, and allowed how many of those it may send in this round.
	goal, allowed               int64
	stopped, abandoned, settled bool
	// cutShort is set if the peer has ended with requests outstanding.
	cutShort bool

	// began is zero until Start.
	began, lastSlice, endingSince time.Time
	elapsed, longestWait          time.Duration
	// The poller's count of idle ticks, at the start and at the last slice.
	idleFrom, idleUntil C.uint64_t
	// activity and arrivals are the counts at the last slice; quiet and silence are how long each has stood still.
	activity, arrivals int64
	quiet, silence     time.Duration
	lastProgress       time.Time
	window             window
	whereabouts        whereabouts

	// What Settle has found on UC and UD.
	writesArrived, writtenOff, lost, heard int64
	heardAt                                time.Time

	troubled bool
	failures []Failure
	errors   errorLog
}

// Start sets a flow going, once. The peer must have begun too.
func (p *Pump) Start() {
	if p.started.Swap(true) || p.Phase() == Done {
		return
	}
	defer p.cutIn()()
	run, now := &p.run, time.Now()
	run.began, run.lastSlice, run.lastProgress, run.idleFrom = now, now, now, p.poller.c.idle_ticks
	run.idleUntil = run.idleFrom
	p.poller.listRunning()
	p.joinSRQ() // Once more, since only a running flow hears that the SRQ has refused a receive.
	p.poller.wake()
}

// Phase is the flow's phase. It does not disturb a running slice.
func (p *Pump) Phase() Phase { return Phase(p.phase.Load()) }

func (p *Pump) setPhase(phase Phase) {
	if Phase(p.phase.Swap(int32(phase))) == phase {
		return
	}
	if phase == Done {
		c := p.c
		c.halted, c.takes_receives = c.halted || C.bool(p.run.abandoned), false
		// UC keeps the receive of a message whose end was lost.
		p.filling = p.filling && (bool(c.halted) || p.run.cutShort || p.config.Plan.Transport == ibv.UC)
	}
	select {
	case p.config.PhaseChanged <- struct{}{}:
	default:
	}
}

// beforeSlice says what is to end the slice early, and returns for how long the poller may sleep.
func (p *Pump) beforeSlice() time.Duration {
	c, run := p.c, &p.run
	c.return_when_sent, c.return_when_done = C.bool(p.Phase() == Sending && !run.abandoned), p.Phase() == Sent
	if bool(c.halted || c.poller.polls_held || c.pings && !c.reliable) || run.abandoned {
		return shortNap
	}
	if deadline, known := p.deadline(); known && run.flow.Starts && !run.stopped {
		return max(deadline-time.Since(run.began), 0)
	}
	return nap
}

func (p *Pump) afterSlice(now time.Time, on Processor) {
	p.run.idleUntil = p.poller.c.idle_ticks
	p.run.whereabouts.add(on)
	p.watchClocks(now)
	p.moveWindow()
	if !p.c.halted {
		p.keepDeadlines(now)
		p.deepen(now)
	}
	p.setPhase(p.nextPhase(now))
}

func (p *Pump) watchClocks(now time.Time) {
	c, run := p.c, &p.run
	gap := min(now.Sub(run.lastSlice), longestGap)
	run.lastSlice = now
	run.quiet += gap
	run.silence += gap
	arrivals := int64(c.arrived + c.repeated)
	if arrivals != run.arrivals || bool(c.pings) && c.answered >= c.posted {
		run.arrivals, run.silence = arrivals, 0
	}
	activity := int64(c.completed+c.arrived+c.confirmed-C.uint64_t(c.confirming)) + run.errors.total
	if activity != run.activity {
		// A slice may have slept after its last completion. That time belongs to the next wait.
		since := min(p.idleFor(), gap)
		run.longestWait = max(run.longestWait, run.quiet-since)
		run.activity, run.quiet, run.lastProgress = activity, 0, now
		if p.waiting() {
			run.quiet, run.lastProgress = since, now.Add(-since)
		}
		if p.Phase() == Sending {
			run.elapsed = now.Sub(run.began)
		}
	} else if !p.waiting() && run.endingSince.IsZero() {
		run.quiet, run.lastProgress = 0, now
	}
}

// idleFor is how long the poller has found nothing to do.
func (p *Pump) idleFor() time.Duration {
	now, since := C.clock_ticks(), p.poller.c.idle_since
	if since == 0 || since > now {
		return 0
	}
	return p.duration(now - since)
}

// waiting says whether something is owed to this side. Waiting for a peer that may still be sending is not.
func (p *Pump) waiting() bool {
	c := p.c
	return bool(c.completed < c.posted || c.confirming > 0 || c.binding > 0 ||
		c.reliable && c.pings && c.answered < c.posted || C.bool(p.run.settled) && c.arrived < c.arrival_limit)
}

func (p *Pump) keepDeadlines(now time.Time) {
	c, run := p.c, &p.run
	deadline, known := p.deadline()
	expired := known && now.Sub(run.began) >= deadline
	unanswered := bool(c.pings && !c.reliable) && run.silence > run.flow.Stall
	if !run.stopped && (expired || unanswered || bool(c.completion_skipped)) {
		p.stop(0)
	}
	if c.pings && !c.reliable {
		patience := 4 * p.duration(c.latency.max)
		if bool(c.watches_memory) || p.config.Plan.Receives.Depth < roomForLatePings {
			// A ping that was only late would be overwritten by the next, or leave that no receive.
			patience = max(patience, min(finalGrace, run.flow.Stall/2))
		}
		C.pump_expire_pings(c, C.uint64_t(max(firstPingWait, patience)), C.uint64_t(max(longestPingWait, patience)))
	}
	if run.quiet > run.flow.Stall && run.endingSince.IsZero() {
		p.stall()
	}
}

func (p *Pump) nextPhase(now time.Time) Phase {
	c, run := p.c, &p.run
	if bool(c.halted) || run.abandoned && p.signalledAllCompleted() {
		if run.endingSince.IsZero() {
			run.endingSince, run.quiet = now, 0
			c.poller.asleep, c.poller.polls_held = false, false
		}
		if run.quiet >= linger || now.Sub(run.endingSince) > longestLinger {
			return Done
		}
		return Sending
	}
	sent := bool(C.pump_sent_all(c))
	switch {
	case run.flow.Starts && !sent:
		return Sending
	case run.flow.Starts && !run.stopped && run.allowed < run.goal:
		return Paused
	case sent && c.arrived >= c.arrival_limit && c.binding == 0:
		return Done
	default:
		return Sent
	}
}

func (p *Pump) signalledAllCompleted() bool {
	for i := range p.qps {
		if p.qps[i].completed < p.qps[i].signalled {
			return false
		}
	}
	return p.c.rescan_from >= p.c.qp_count && p.c.confirming == 0
}

func (p *Pump) duration(ticks C.uint64_t) time.Duration {
	return time.Duration(C.double(ticks) / p.poller.c.ticks_per_ns)
}
