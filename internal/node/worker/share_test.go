package worker_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/node/inject"
	"verbstress/internal/node/protocol"
	"verbstress/internal/node/pump"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

var shareTests = map[string]workerTest{
	"unlike links share one PD, CQ and SRQ":       unlikeMembers,
	"a payload is checked by its own link":        wrongPayloadOnShare,
	"a killed sender is nothing to the others":    killedSender,
	"a failed member is blamed alone":             failedMember,
	"an idle member keeps its errors":             idleMemberKeepsErrors,
	"members come and go without losing receives": membersComeAndGo,
	"a slow member does not hold up the others":   slowMember,
	"a stalled member stalls alone":               stalledMember,
	"a failed poll fails every member once":       failedPoll,
	"a drained SRQ stops every member":            drainedSRQ,
	"what a share cannot do is refused":           refusals,
}

// shareFor has room for so many QPs, and for messages of this size.
func shareFor(qps, size int) *protocol.SharedSpec {
	return &protocol.SharedSpec{
		Name: "pool", Completions: 2 * depth * qps,
		Receives: pump.Receives{Depth: depth * qps, Size: size, SGEs: 1, Checked: true},
	}
}

func onSRQ(share *protocol.SharedSpec) settings {
	return settings{srq: true, share: share, size: share.Receives.Size}
}

// undisturbed runs endless traffic on the link while act does, and checks that it moves on afterwards.
func undisturbed(l *testLink, act func()) {
	wait := l.start(0)
	l.awaitTraffic(1)
	act()
	l.awaitTraffic(3 * depth)
	l.steer(l.from, protocol.SteerStop)
	l.passed(wait())
}

func steps(seen []results.Observation) (all []string) {
	for _, o := range seen {
		all = append(all, o.ConnectStep)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// incast has each sender in a process of its own.
func incast(t *testing.T, senders int) {
	b, share := newSide(t), shareFor(senders, 4096)
	var links []*testLink
	for i := range senders {
		links = append(links, connect(fmt.Sprint(i), newSide(t), b, onSRQ(share)))
	}
	carry(50, links...)
	assert.Empty(t, b.takeFailures())
	assert.Len(t, must(b, protocol.Inspect, b.port).QPs, senders)
}

func unlikeMembers(t *testing.T, a, b *side) {
	var links []*testLink
	// UD gets no RNR, so the SRQ has a receive for every message of the test.
	share := shareFor(64, 4096)
	for name, set := range kindsOfLink {
		set.share = share
		links = append(links, connect(name, a, b, set))
	}
	assert.Equal(t, []int{1, 1, 1}, []int{b.calls["ibv_alloc_pd"], b.calls["ibv_create_cq"], b.calls["ibv_create_srq"]})
	for ; len(links) > 0; links = links[1:] {
		carry(30, links...)
		assert.Zero(t, b.calls["ibv_destroy_cq"])
		links[0].destroy()
	}
	assert.Empty(t, append(a.takeFailures(), b.takeFailures()...))
	b.assertNothingHeld()
	carry(3, connect("again", a, b, onSRQ(share)))
}

func wrongPayloadOnShare(t *testing.T, a, b *side) {
	set := onSRQ(shareFor(2, 1000))
	good, bad := connect("good", a, b, set), planLink("bad", a, b, set)
	bad.from.spec.SendSeed = good.from.spec.SendSeed
	bad.create()
	undisturbed(good, func() { assert.True(t, bad.start(50)().to.Failed) })
	seen := b.takeFailures()
	assert.Equal(t, []string{"bad"}, steps(seen))
	assert.Equal(t, scenarios.KindCorruption, seen[0].Kind)
}

func killedSender(t *testing.T, a, b *side) {
	set := onSRQ(shareFor(2, 64<<10))
	alive, doomed := connect("alive", a, b, set), connect("doomed", newSide(t), b, set)
	undisturbed(alive, func() {
		wait := doomed.start(0)
		doomed.awaitTraffic(5)
		doomed.from.kill()
		assert.Error(t, wait().err)
	})
	carry(20, alive)
	must(b, protocol.Destroy, protocol.LinkName{Link: doomed.name})
	carry(20, alive)
	assert.Empty(t, b.takeFailures())
}

func failedMember(t *testing.T, a, b *side) {
	share := shareFor(3, 1000)
	healthy := connect("healthy", a, b, onSRQ(share))
	flushed := connect("flushed", a, b, settings{share: share})
	misread := connect("misread", a, b, settings{share: share, srq: true, op: new(ibv.OpRead)})
	undisturbed(healthy, func() {
		// A slow sender leaves receives to be flushed. rxe never flushes those that are posted after the error.
		flushed.from.flow.Rate = 5
		wait := flushed.start(0)
		flushed.awaitTraffic(1)
		flushed.stage(flushed.to, scenarios.FaultQPError)
		assert.True(t, wait().to.Failed)
		flushed.renew(false)
		flushed.from.flow.Rate = 0
		flushed.stage(flushed.from, scenarios.FaultQPError)
		assert.True(t, flushed.start(1)().from.Failed)
		flushed.renew(false)
		carry(20, flushed)
	})
	assert.Equal(t, []string{"flushed"}, steps(b.takeFailures()))

	undisturbed(healthy, func() {
		misread.stage(misread.from, scenarios.FaultBadRKey)
		assert.True(t, misread.start(5)().from.Failed)
	})
	assert.Subset(t, []string{"misread"}, steps(b.takeFailures()))
	assert.Equal(t, []string{"flushed", "misread"}, steps(a.takeFailures()))
}

func idleMemberKeepsErrors(t *testing.T, a, b *side) {
	share := shareFor(2, 1000)
	busy, idle := connect("busy", a, b, onSRQ(share)), connect("idle", a, b, settings{share: share})
	undisturbed(idle, func() {}) // An endless flow leaves its receives posted.
	undisturbed(busy, func() { idle.stage(idle.to, scenarios.FaultQPError) })
	assert.Empty(t, b.takeFailures())

	idle.stage(idle.from, scenarios.FaultQPError)
	idle.start(1)()
	seen := b.takeFailures()
	require.Equal(t, []string{"idle"}, steps(seen))
	assert.Equal(t, ibv.Flushed, *seen[0].Status)
	assert.GreaterOrEqual(t, seen[0].Count, int64(depth))
}

// A QP that is cut off in the middle of a message takes its receive with it. More go here than the SRQ has.
func membersComeAndGo(t *testing.T, a, b *side) {
	share := shareFor(1, 256<<10)
	share.Completions *= 4
	stays := connect("stays", a, b, settings{share: share, srq: true})
	faults := []scenarios.FaultKind{scenarios.FaultQPReset, scenarios.FaultQPDestroy, scenarios.FaultQPError}
	undisturbed(stays, func() {
		for i := range 6 * depth {
			l := connect(fmt.Sprint(i), a, b, onSRQ(share))
			wait := l.start(0)
			l.awaitTraffic(1)
			l.stage(l.from, scenarios.FaultQPReset)
			l.stage(l.to, faults[i%len(faults)])
			l.steer(l.to, protocol.SteerAbandon)
			wait()
			if i%2 == 0 {
				l.renew(true)
				carry(2, l)
			}
			l.destroy()
		}
	})
	assert.NotContains(t, steps(append(a.takeFailures(), b.takeFailures()...)), "stays")

	// With no receive posted again, a sender gets through as many messages as the SRQ holds.
	counter := connect("counter", a, b, settings{share: share, srq: true, rnrRetry: 1})
	counter.stage(counter.to, scenarios.FaultWithholdReceives)
	assert.EqualValues(t, share.Receives.Depth, counter.start(100)().to.Tally.Received)
}

func slowMember(t *testing.T, a, b *side) {
	share := shareFor(3, 1000)
	fast := connect("fast", a, b, onSRQ(share))
	starved, paced := connect("starved", a, b, settings{share: share}), connect("paced", a, b, onSRQ(share))
	starved.stage(starved.to, scenarios.FaultWithholdReceives)
	paced.from.flow.Rate, paced.to.flow.Wait = 50, pump.WaitEvent
	waitForStarved, waitForPaced := starved.start(1), paced.start(0)
	carry(300, fast)
	paced.awaitTraffic(2)
	paced.steer(paced.from, protocol.SteerStop)
	paced.passed(waitForPaced())
	assert.Empty(t, b.takeFailures())

	starved.stage(starved.from, scenarios.FaultQPError)
	assert.Zero(t, waitForStarved().from.Tally.Completed)
}

func stalledMember(t *testing.T, a, b *side) {
	share := shareFor(2, 1000)
	share.Receives = pump.Receives{}
	var links []*testLink
	for _, name := range []string{"moving", "stalled"} {
		l := planLink(name, b, a, settings{})
		l.from.spec.Share, l.from.flow.Wait = share, pump.WaitEvent
		links = append(links, l.create())
	}
	moving, stalled := links[0], links[1]
	stalled.stage(stalled.to, scenarios.FaultWithholdReceives)
	stalled.from.flow.Stall = 200 * time.Millisecond
	undisturbed(moving, func() { assert.True(t, stalled.start(1)().from.Failed) })
	seen := b.takeFailures()
	require.Equal(t, []string{"stalled"}, steps(seen))
	assert.Equal(t, []any{scenarios.KindStall, false}, []any{seen[0].Kind, seen[0].Unwoken})
}

func failedPoll(t *testing.T, a, b *side) {
	set := onSRQ(shareFor(2, 1000))
	one, other := connect("one", a, b, set), connect("other", a, b, set)
	one.from.flow.Stall, other.from.flow.Stall = time.Second, time.Second // They are left with no receives.
	waits := []func() outcome{one.start(0), other.start(0)}
	must(b, protocol.Inject, protocol.InjectRequest{Fault: inject.PollError, Nth: 10})
	for _, wait := range waits {
		assert.True(t, wait().to.Failed)
	}
	seen := b.takeFailures()
	require.Len(t, seen, 1)
	assert.Equal(t, []any{scenarios.KindPoll, ""}, []any{seen[0].Kind, seen[0].ConnectStep})
}

func drainedSRQ(t *testing.T, a, b *side) {
	set := onSRQ(shareFor(2, 1000))
	set.rnrRetry = 2
	one, other := connect("one", a, b, set), connect("other", a, b, set)
	carry(1, one)
	one.stage(one.to, scenarios.FaultDrainSRQ)
	assert.True(t, other.start(100)().from.Failed)
	assert.Equal(t, ibv.RNRRetryExceeded, statuses(a.takeFailures())[0])
}

func refusals(t *testing.T, a, b *side) {
	l := connect("l", a, b, onSRQ(shareFor(1, 1000)))
	reply, err := call(b, protocol.StageLinkFault, protocol.LinkFaultRequest{Link: "l", Kind: scenarios.FaultDeregisterMR})
	require.NoError(t, err)
	assert.Contains(t, reply.Unsupported, "memory that belongs to share pool")

	_, err = call(b, protocol.Create, planLink("m", a, b, onSRQ(shareFor(2, 1000))).to.spec)
	assert.ErrorContains(t, err, `share "pool" exists`)
	carry(3, l)
}
