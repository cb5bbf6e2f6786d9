package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// lastRules read a case whose cause neither its record nor any probe has shown directly. They need the probes.
var lastRules = []rule{lostInPassing, neverCompleted, unresolvedInPassing}

func peerQPNotReady(o *Observations, side scenarios.Side) *finding {
	why := o.whyNotReady(side)
	if why == "" {
		return nil
	}
	return o.blame(results.CausePeerNotReady, side, "The QP on %s was in no state to answer.", o.name(side)).
		because(why).rulingOut("the death of its process, which is " + string(o.Case.Evidence.Get(side).Process)).
		fix(advice("Post only after both ends have reached RTR with each other's QP numbers, " +
			"and tell the peer before a QP is closed."))
}

func (o *Observations) whyNotReady(side scenarios.Side) string {
	c := o.Case
	qp, sender, tcp := c.qp(side), c.qp(side.Other()), overTCP(c.Endpoints.Get(side))
	waited := slices.ContainsFunc(c.Seen, func(s results.Observation) bool {
		return s.Side != side && (unanswered(s) || s.Kind == scenarios.KindLoss) && !inConnectionManager(s)
	})
	// A QP that failed in its own work is in error too, but that is an effect.
	ownFailure := o.rise(side, provider.CounterRequest) > 0 ||
		slices.ContainsFunc(c.Seen, func(s results.Observation) bool { return s.Side == side && !s.Benign && !s.IsFlush() })
	onlyReceivesFlushed := c.Failure.Side == side && c.Failure.IsFlush() &&
		!slices.ContainsFunc(c.Seen, func(s results.Observation) bool { return s.Queue == "send" })
	switch {
	case qp.Destroyed && (waited || tcp && c.Failure.Side != side):
		return fmt.Sprintf("QP %#x on %s has been destroyed", qp.QPN, o.name(side))
	case tcp: // Whichever end closes the connection, both QPs are then in error.
	case inState(qp, ibv.QPReset, ibv.QPInit) && waited,
		inState(qp, ibv.QPError) && !ownFailure && (waited || onlyReceivesFlushed):
		return fmt.Sprintf("QP %#x on %s is in %s, with no error of its own", qp.QPN, o.name(side), qp.State)
	case waited && connected(sender) && connected(qp) && qp.Attr.DestQPN == sender.QPN && sender.Attr.DestQPN != qp.QPN:
		const misdirected = "%s sends to QP %#x, but its partner is QP %#x"
		return fmt.Sprintf(misdirected, o.name(side.Other()), sender.Attr.DestQPN, qp.QPN)
	}
	return ""
}

func connectionRefused(o *Observations) *finding {
	seen, ok := find(o.Case.Seen, func(s results.Observation) bool { return s.Errno == "ECONNREFUSED" })
	if !ok {
		return nil
	}
	return o.blame(results.CausePeerNotReady, seen.Side.Other(),
		"The peer was not listening, or rejected the connection.").
		because(o.saw(seen)).rulingOut(pathAnswered).fix(advice("See what listens there:"), "rdma resource show cm_id")
}

// noReceivePosted leaves out reads, which need no receive: rxe answers one with RNR if it cannot send the reply.
func noReceivePosted(o *Observations) *finding {
	seen := o.Case.Failure
	receiver, requests := seen.Side.Other(), o.Case.Evidence.Get(seen.Side).LastRequests
	reading := len(requests) > 0 &&
		!slices.ContainsFunc(requests, func(r results.Request) bool { return r.Opcode != ibv.OpRead.String() })
	process := o.Case.Evidence.Get(receiver).Process
	refusals := o.rise(seen.Side, provider.CounterNotReady) + o.rise(receiver, provider.CounterNotReady)
	waiting := seen.Kind == scenarios.KindStall && !seen.Unwoken &&
		(process == results.Stopped || refusals > o.rise(seen.Side, provider.CounterLoss) && o.Case.sendsOwed())
	if reading || !hasStatus(seen, ibv.RNRRetryExceeded) && !waiting {
		return nil
	}
	f := o.blame(results.CauseReceiverNotReady, receiver, "Messages found no receive posted.").
		because(fmt.Sprintf("the process on %s is %s", o.name(receiver), process)).
		fix(advice("Post receives before the peer sends, and more of them. rnr_retry 7 waits for ever in place of failing."))
	if refusals > 0 || !waiting {
		f.rulingOut(pathAnswered)
	}
	return f
}

// sendsOwed says that a stalled side has requests outstanding which the peer has not received.
func (c *FailedCase) sendsOwed() bool {
	own, peer := c.Tallies.Get(c.Failure.Side), c.Tallies.Get(c.Failure.Side.Other())
	return optional.Or(c.Failure.Posted, 0) > optional.Or(c.Failure.Completed, 0) && peer.Received < own.Posted
}

// nothingRetried needs counters on both sides that would have shown a retry.
func (o *Observations) nothingRetried() bool {
	quiet := func(side scenarios.Side) bool {
		return o.Case.Evidence.Get(side).CountersUnavailable == "" &&
			o.rise(side, provider.CounterLoss, provider.CounterRequest) == 0
	}
	return quiet(sideA) && quiet(sideB)
}

func (o *Observations) lostCompletion(summary, ruledOut string) *finding {
	return o.blame(results.CauseLostCompletion, o.Case.Failure.Side, "%s", summary).rulingOut(ruledOut).
		fix(advice("The provider or driver dropped it. Report this with the run's folder and:"), "ibv_devinfo -v")
}

func completionLost(o *Observations) *finding {
	const carriedOut = "A request was carried out, but its completion never reached the program."
	switch seen := o.Case.Failure; {
	case seen.Kind != scenarios.KindStall, inConnectionManager(seen):
	case seen.Unwoken:
		return o.lostCompletion("Completions sat in the CQ, and nothing woke the program.",
			"the path and the peer: the requests did complete").
			fix(advice("Poll the CQ once more after ibv_req_notify_cq, before sleeping."))
	case strings.Contains(seen.Detail, "later ones on the same QP did"):
		return o.lostCompletion(carriedOut, "the path and the peer: a QP completes in order, and later requests completed")
	case !o.Case.sendsOwed() && o.nothingRetried():
		return o.lostCompletion(carriedOut, "the path: every request was acknowledged or received, and neither side retried")
	}
	return nil
}

// lostInPassing is for UC and UD traffic of which only some arrived.
func lostInPassing(o *Observations) *finding {
	seen := o.Case.Failure
	if seen.Kind != scenarios.KindLoss || seen.Lost >= o.Case.Tallies.Get(seen.Side.Other()).Completed {
		return nil
	}
	return o.packetLoss(o.Paths[0], seen.Side, "Some messages %s were lost, though probes afterwards lost none.",
		o.way(seen.Side.Other())).because(o.report(o.Paths[0], LoadUD)...).rulingOut("a blocked path, and steady loss")
}

// neverCompleted comes after the probes, since a cut path and long timers also give a stall with nothing retried.
func neverCompleted(o *Observations) *finding {
	qp := o.Case.qp(o.Case.Failure.Side)
	mustEnd := connected(qp) && inState(qp, ibv.QPReadyToSend) && qp.Attr.Timeout != 0 && qp.Attr.MaxRdAtomic != 0
	stalled := o.Case.Failure.Kind == scenarios.KindStall && !inConnectionManager(o.Case.Failure)
	if !stalled || !mustEnd || !o.nothingRetried() || !o.pathWorks() {
		return nil
	}
	return o.lostCompletion("A request was neither completed nor retried.",
		"the path: no retry was counted, and fresh QPs pass")
}

func unresolvedInPassing(o *Observations) *finding {
	if !failsToResolve(o.Case.Failure) {
		return nil
	}
	return o.blame(results.CauseNeighbourUnresolved, o.Case.Failure.Side,
		"The address that the QP was given did not resolve, though the peer's own does now.").
		because(o.report(o.Paths[0], SmallRC)...).rulingOut("a lasting fault on the path").
		fix(advice("Check the destination GID, and look for FAILED entries:"), "ip neigh show")
}
