package pair

import (
	"context"
	"errors"
	"time"

	"verbstress/results"
	"verbstress/runner/plan"
	"verbstress/runner/protocol"
	"verbstress/scenarios"
	"verbstress/verbs/inject"
)

// recoveryBudget bounds the canary and the ladder together.
const recoveryBudget = 45 * time.Second

// aftermath looks into a failure: why it came, whether the pair still works, and what it takes to mend it.
func (x *execution) aftermath() (after results.Aftermath) {
	if x.endJournal(); len(x.record.Seen) == 0 {
		return after
	}
	judged := x.judge()
	unexpected := judged.Verdict == results.VerdictFail
	if judged.Failure == nil || x.stop.Err() != nil || x.recordErr != nil {
		return after
	}
	x.forgetDevices()
	workers := x.workerPIDs()
	if unexpected && x.Diagnose != nil {
		probing := *x.Pair
		if x.route.A.Device.Name != "" {
			probing.Wants = results.Pair[plan.Want]{A: x.route.A.Narrow(), B: x.route.B.Narrow()}
		}
		after.Probes, after.Findings = x.Diagnose(x.stop, &probing, x.record)
	}
	x.heal()

	ctx, cancel := context.WithTimeout(x.stop, recoveryBudget)
	defer cancel()
	workersKept := x.Nodes.A.worker == results.Alive && x.Nodes.B.worker == results.Alive && workers == x.workerPIDs()
	passed := x.canary(ctx, x.Pair)
	if after.Canary = results.VerdictFail; passed {
		after.Canary = results.VerdictPass
	}
	if unexpected || !passed {
		after.Recovery = x.climb(ctx, passed, workersKept)
	}
	if x.stop.Err() != nil {
		after.Canary, after.Recovery = "", ""
	}
	return after
}

func (x *execution) workerPIDs() results.Pair[int] {
	return results.Pair[int]{A: x.Nodes.A.workerPID, B: x.Nodes.B.workerPID}
}

// scratch is an execution that keeps no record, and whose calls end with ctx.
func (p *Pair) scratch(ctx context.Context, steps ...scenarios.Step) *execution {
	x := p.newExecution(ctx, scenarios.Case{Steps: steps}, nil)
	x.calls, x.linkPrefix = ctx, "canary "
	return x
}

// canary is a one-byte RC ping-pong on fresh objects, addressed as the case's own traffic was.
func (x *execution) canary(ctx context.Context, on *Pair) bool {
	connect := &scenarios.Connect{Attributes: scenarios.Attributes{RetryCount: new(3)}}
	probing := *on
	if l := x.lastLink; l != nil && on == x.Pair {
		probing.Wants = results.Pair[plan.Want]{A: l.Route.A.Narrow(), B: l.Route.B.Narrow()}
	}
	scenarios.Walk(x.scenario.Steps, func(step *scenarios.Step) {
		if c := step.Connect; c != nil {
			connect.SL, connect.TrafficClass, connect.PKey, connect.HopLimit = c.SL, c.TrafficClass, c.PKey, c.HopLimit
		}
	})
	pingPong := scenarios.Traffic{Pattern: scenarios.PingPong, Size: &scenarios.Size{Bytes: 1}, Iters: 1}
	canary := probing.scratch(ctx, scenarios.Step{Connect: connect}, scenarios.Step{Traffic: &pingPong})
	// The failed case's QPs may still be raising events.
	canary.echoes = true
	err := canary.prepareRoute()
	if err == nil {
		err = canary.steps(place{stop: ctx}, canary.scenario.Steps)
	}
	return canary.disconnectAll() == nil && err == nil
}

// climb finds the cheapest rung after which a ping-pong passes. The canary was the third, unless it took a new worker.
func (x *execution) climb(ctx context.Context, canaryPassed, workersKept bool) results.Recovery {
	if x.Nodes.A.Lost() != nil || x.Nodes.B.Lost() != nil {
		return results.RecoveryNone
	}
	if x.lastLink != nil && x.links[x.lastLink.Connect.Link] == x.lastLink {
		if x.retryLink(ctx, false) {
			return results.RecoveryResetQP
		}
		if x.retryLink(ctx, true) {
			return results.RecoveryNewQP
		}
	}
	switch {
	case canaryPassed && workersKept:
		return results.RecoveryNewCQAndPD
	case canaryPassed:
		return results.RecoveryNewProcess
	}
	if workersKept && x.scratch(ctx).release(true) == nil && x.canary(ctx, x.Pair) {
		return results.RecoveryReopen
	}
	if workersKept {
		if x.Nodes.A.worker, x.Nodes.B.worker = "", ""; x.canary(ctx, x.Pair) {
			return results.RecoveryNewProcess
		}
	}
	return x.wedgedOrCutOff(ctx)
}

// retryLink mends the link that failed, and sends one byte over it.
func (x *execution) retryLink(ctx context.Context, newQPs bool) bool {
	l, retry := x.lastLink, x.scratch(ctx)
	if !x.holds(l, scenarios.SideA) || !x.holds(l, scenarios.SideB) {
		return false
	}
	at := place{stop: ctx, path: "1"}
	retry.links[""], retry.echoes = l, true
	return retry.rejoin(at, l, newQPs, nil) == nil && retry.step(at, plan.OneByte) == nil
}

// wedgedOrCutOff has each port talk to itself, which needs nothing of the path between the nodes.
func (x *execution) wedgedOrCutOff(ctx context.Context) results.Recovery {
	for _, side := range results.Sides() {
		n, want := x.node(side), *x.Wants.Of(side)
		if n.worker == results.Hung || n.worker == results.Crashed {
			return results.RecoveryWedged
		}
		if route := x.route.Of(side); route.Device.Name != "" {
			want = route.Narrow()
		}
		if _, err := plan.Usable(n.describe(), want); err != nil || n.Lost() != nil {
			continue // A port that is down, or gone, is not wedged.
		}
		alone := &Pair{Nodes: results.Pair[*Node]{A: n, B: n}, Wants: results.Pair[plan.Want]{A: want, B: want}, Seed: x.Seed}
		if !x.canary(ctx, alone) && ctx.Err() == nil {
			return results.RecoveryWedged
		}
	}
	return results.RecoveryNone
}

// heal undoes the case's faults. What it sees on the way is no part of the case.
func (x *execution) heal() {
	x.quietly(func(at place) {
		if err := x.undoFaults(at); err != nil && !isFailure(err) {
			x.cleanUpErr = err
		}
	})
}

func (x *execution) disconnectAll() (err error) {
	x.quietly(func(at place) {
		for _, name := range x.linkNames() {
			err = worse(err, x.disconnect(at, name))
		}
	})
	return err
}

// quietly acts with the record shut.
func (x *execution) quietly(act func(place)) {
	var before bool
	x.locked(func() { before, x.shut = x.shut, true })
	defer x.locked(func() { x.shut = before })
	act(place{stop: x.calls})
}

func (x *execution) release(devices bool) error {
	return x.both(func(side scenarios.Side) error {
		if x.liveness(side) != results.Alive {
			return nil
		}
		_, err := call(x, place{stop: x.calls}, side, protocol.Release, protocol.ReleaseRequest{Devices: devices})
		return err
	})
}

func (x *execution) forgetDevices() {
	x.locked(func() { x.Nodes.A.devicesFresh, x.Nodes.B.devicesFresh = false, false })
}

func (x *execution) endJournal() {
	if !x.scenario.Journal {
		return
	}
	x.quietly(func(at place) {
		_ = x.both(func(side scenarios.Side) error { // A worker that cannot be told is about to be replaced.
			if x.node(side).onAnnouncement(nil); x.liveness(side) == results.Alive {
				_, _ = call(x, at, side, protocol.Journal, protocol.JournalRequest{})
			}
			return nil
		})
	})
}

// cleanUp leaves the workers as the next case expects them: with no link, no fault and no event of this case.
func (x *execution) cleanUp() {
	x.heal()
	if len(x.record.Seen) == 0 && len(x.record.Staged) == 0 && len(x.links) == 0 {
		return
	}
	x.forgetDevices()
	x.Nodes.A.markedAt, x.Nodes.B.markedAt = time.Time{}, time.Time{}
	x.quietly(func(place) {
		for _, side := range results.Sides() {
			if n := x.node(side); n.injection.Fault != inject.None {
				n.injection = protocol.InjectRequest{}
				n.worker = ""
			}
		}
		if x.disconnectAll() != nil || x.release(true) != nil {
			x.Nodes.A.worker, x.Nodes.B.worker = "", ""
		}
		for _, staged := range x.record.Staged {
			if side := staged.Fault.Side; staged.Fault.Kind == scenarios.FaultLinkDown && x.node(side).Lost() == nil {
				_, err := Ask(x.calls, x.node(side), protocol.RenewDevices, protocol.Nothing{})
				x.cleanUpErr = errors.Join(x.cleanUpErr, err)
			}
		}
	})
}
