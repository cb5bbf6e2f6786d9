package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// caseRules read a failed case's record.
var caseRules = []rule{
	eitherSide(portWentDown), eitherSide(lidChanged), wrongResult, cqOverran,
	sendQueueFull, mtusDiffer, accessRefused,
	receiveTooSmall, localAccessRefused, messageTooLong, eitherSide(peerTerminated), requestMalformed,
	eitherSide(peerQPNotReady), connectionRefused, callRefused, noReceivePosted, completionLost, corrupted,
}

const (
	notThePath     = "the path: this error is raised by the node's own device"
	pathAnswered   = "the path: the peer's answer came back"
	checkRemoteKey = "Check the rkey, address and length against the peer's region, its access flags, " +
		"and that it is still registered."
)

func portWentDown(o *Observations, side scenarios.Side) *finding {
	if !o.isDown(side) {
		return nil
	}
	return o.blame(results.CausePortDown, side, "The port went down.").
		because(fmt.Sprintf("%s is in %s", portOf(o.Case.Endpoints.Get(side)), o.Case.Evidence.Get(side).Port.State)).
		fix(advice("Check the cable and the switch's port."), "rdma link show")
}

func lidChanged(o *Observations, side scenarios.Side) *finding {
	used, now := o.Case.Endpoints.Get(side), o.Case.Evidence.Get(side).Port
	if now == nil || now.LID == used.LID || now.LID == 0 || used.LID == 0 {
		return nil
	}
	const lids = "%s had LID %d when the QPs were connected, and has LID %d now"
	return o.blame(results.CauseLIDChanged, side,
		"The port was given another LID, and its peer still sends to the old one.").
		because(fmt.Sprintf(lids, portOf(used), used.LID, now.LID)).rulingOut("the link: the port is active").
		fix(advice("Connect anew after IBV_EVENT_LID_CHANGE. To see whether another subnet manager has taken over:"),
			"sudo sminfo")
}

// wrongResult comes before the rules that take the calls to be those of well-behaved traffic.
func wrongResult(o *Observations) *finding {
	seen := o.Case.Failure
	unanswered := seen.Status != nil && *seen.Status == ibv.RetryExceeded
	unexplained := seen.Kind == scenarios.KindStall || seen.Kind == scenarios.KindCorruption
	if seen.Position == 0 || unanswered || seen.Gave == "" && seen.Rule == "" && !unexplained {
		return nil
	}
	return o.blame(results.CauseWrongResult, seen.Side, "A single call gave a result that the scenario does not allow.").
		fix(advice("If the calls before it are right, this is a defect of the driver. To send its maintainers a program:"),
			"verbstress export verbstress-runs >repro.c")
}

func cqOverran(o *Observations) *finding {
	seen, ok := find(o.Case.Seen, func(s results.Observation) bool { return hasEvent(s, ibv.EventCQError) })
	if !ok {
		return nil
	}
	return o.blame(results.CauseCQOverrun, seen.Side, "A completion queue took more completions than it has room for.").
		because(o.saw(seen)).rulingOut("the path, which cannot cause this event").
		fix(advice("Give the CQ an entry for every signalled send and every receive of all its QPs, or poll it sooner."))
}

func sendQueueFull(o *Observations) *finding {
	seen := o.Case.Failure
	if seen.Errno != "ENOMEM" || seen.Call != "ibv_post_send" && seen.Call != "ibv_wr_complete" {
		return nil
	}
	return o.blame(results.CauseSendQueueFull, seen.Side, "More requests were posted than the send queue holds.").
		rulingOut("the memlock limit: posting pins no memory").
		fix(advice("Keep at most max_send_wr requests outstanding, and signal and poll at least one in each queue's worth."))
}

func mtusDiffer(o *Observations) *finding {
	a, b := o.Case.qp(sideA), o.Case.qp(sideB)
	hasPath := func(qp results.QPView) bool { return connected(qp) && !inState(qp, ibv.QPReset, ibv.QPInit) }
	if !hasPath(a) || !hasPath(b) || a.Attr.PathMTU == b.Attr.PathMTU {
		return nil
	}
	smaller, least, size := sideA, min(a.Attr.PathMTU, b.Attr.PathMTU), optional.Or(o.Case.Failure.Size, 0)
	if size <= int64(least) {
		return nil
	}
	if b.Attr.PathMTU == least {
		smaller = sideB
	}
	return o.blame(results.CauseMTUMismatch, smaller,
		"The two QPs have different path MTUs, and the message needs more than one packet.").
		because(fmt.Sprintf("the path MTU is %d on %s and %d on %s; the message has %d bytes",
			a.Attr.PathMTU, o.name(sideA), b.Attr.PathMTU, o.name(sideB), size)).
		fix(advice("Exchange MTUs when connecting, and give both QPs the smaller: %d.", least))
}

func accessRefused(o *Observations) *finding {
	seen, ok := find(o.Case.Seen, func(s results.Observation) bool {
		return s.Queue == "send" && hasStatus(s, ibv.RemoteAccess, ibv.RemoteInvalid)
	})
	if !ok {
		return nil
	}
	f := o.blame(results.CauseRemoteAccess, seen.Side.Other(), "The peer refused access to its memory.").
		because(o.saw(seen)).rulingOut(pathAnswered)
	if hasStatus(seen, ibv.RemoteAccess) {
		return f.fix(advice(checkRemoteKey))
	}
	// rxe calls a request invalid if it is the QP that lacks the right.
	peer := o.Case.qp(f.side)
	if !connected(peer) || peer.Attr.Access&(ibv.AccessRemoteWrite|ibv.AccessRemoteRead) != 0 {
		return nil
	}
	return f.because("the QP on " + o.name(f.side) + " allows neither remote reads nor remote writes").
		fix(advice("Set qp_access_flags when the peer's QP moves to INIT."))
}

// receiveTooSmall takes rxe's word too, which is the same for a receive with a bad key.
func receiveTooSmall(o *Observations) *finding {
	seen, ok := find(o.Case.Seen, func(s results.Observation) bool {
		vague := hasStatus(s, ibv.LocalQPOperation) && o.Case.provider(s.Side).VagueLocalErrors
		return s.Queue == "receive" && (hasStatus(s, ibv.LocalLength) || vague)
	})
	if !ok {
		return nil
	}
	f := o.blame(results.CauseReceiveTooSmall, seen.Side, "A message did not fit the receive that was posted for it.").
		because(o.saw(seen)).rulingOut("the path: the message arrived")
	if hasStatus(seen, ibv.LocalQPOperation) {
		f.because("rxe gives the same status for a receive with a bad lkey, which is not ruled out")
	}
	return f.fix(advice("Post receives as long as the longest message, and on UD 40 bytes longer."))
}

func localAccessRefused(o *Observations) *finding {
	seen, ok := find(o.Case.Seen, func(s results.Observation) bool {
		return hasStatus(s, ibv.LocalProtection, ibv.LocalAccess)
	})
	if !ok {
		return nil
	}
	return o.blame(results.CauseLocalAccess, seen.Side, "A request named local memory that its key does not cover.").
		because(o.saw(seen)).rulingOut(notThePath).
		fix(advice("Check the lkey, address and length against the region, that it is still registered, " +
			"and that it allows local writes."))
}

func messageTooLong(o *Observations) *finding {
	seen := o.Case.Failure
	if seen.Queue != "send" || !hasStatus(seen, ibv.LocalLength) {
		return nil
	}
	mtu := o.Case.Endpoints.Get(seen.Side).ActiveMTU
	return o.blame(results.CauseMessageTooLong, seen.Side, "A message was longer than the QP can send.").
		rulingOut(notThePath).
		fix(advice("Keep a UD message within the MTU of %d, and any other within the port's max_msg_sz.", mtu))
}

// requestMalformed leaves rxe's to the probes, since it gives this status for a packet that it cannot route, too.
func requestMalformed(o *Observations) *finding {
	seen := o.Case.Failure
	closed := overTCP(o.Case.Endpoints.Get(seen.Side)) // iWARP gives it to the request under way when the peer hangs up.
	if !hasStatus(seen, ibv.LocalQPOperation) || closed || o.Case.provider(seen.Side).VagueLocalErrors && !o.pathWorks() {
		return nil
	}
	return o.blame(results.CauseLocalOperation, seen.Side, "The device could not carry out a request as it was posted.").
		rulingOut(notThePath).
		fix(advice("Check the request's opcode, lkeys and number of SGEs against what the QP was created with."))
}

// callRefused leaves out the calls that look up the peer's address, which fail for the path's sake too.
func callRefused(o *Observations) *finding {
	seen := o.Case.Failure
	if seen.Kind != scenarios.KindCall || slices.Contains([]string{"EIO", "ETIMEDOUT", "ENODEV"}, seen.Errno) ||
		seen.Call == "ibv_create_ah" || inConnectionManager(seen) ||
		strings.Contains(seen.Detail, "moving to RTR") {
		return nil
	}
	return o.blame(results.CauseCallRefused, seen.Side, "The driver refused %s.", seen.Call).rulingOut(notThePath).
		fix(advice("Compare the settings with the device's limits, and see what the driver logged:"),
			command("ibv_devinfo -v -d %s", o.Case.Endpoints.Get(seen.Side).Device), "sudo dmesg | tail -n 20")
}

func corrupted(o *Observations) *finding { return o.corruption(o.Case.Failure) }

func (o *Observations) corruption(seen results.Observation) *finding {
	if seen.Kind != scenarios.KindCorruption {
		return nil
	}
	return o.blame(results.CauseDataCorruption, seen.Side, "A request succeeded, but the data was wrong.").
		because(o.saw(seen)).rulingOut("damage on the wire, which the packets' CRC turns into loss").
		fix(advice("Check that both ends agree on the first PSN, then the driver and the memory:"),
			"sudo dmesg | grep -iE 'WARNING|edac|mce|aer'")
}
