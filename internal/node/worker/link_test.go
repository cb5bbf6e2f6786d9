package worker_test

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/node/protocol"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// workerTest runs on each kind of device, with two fresh workers.
type workerTest func(t *testing.T, a, b *side)

func runAll(t *testing.T, tests map[string]workerTest) {
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		t.Run(name, func(t *testing.T) { tests[name](t, newSide(t), newSide(t)) })
	}
}

var linkTests = map[string]workerTest{
	"every kind of link carries traffic":    everyKindOfLink,
	"a renewed link works again":            renewAfterFailure,
	"a bad key fails the sender":            badKey,
	"a wrong payload is corruption":         wrongPayload,
	"an overwritten ping is not corruption": overwrittenPing,
	"release frees every object":            releaseEverything,
	"63 links run at once":                  manyLinks,
	"a link is known by its name":           linkNames,
}

var kindsOfLink = map[string]settings{
	"sends":     {},
	"ping-pong": {pingPong: true},
	"writes":    {op: new(ibv.OpWrite), size: 3000},
	"reads":     {op: new(ibv.OpRead), size: 3000},
	"srq":       {srq: true, lanes: []int{3}, size: 4096},
	"uc":        {transport: ibv.UC},
	"ud":        {transport: ibv.UD, size: 200},
	"ud on srq": {transport: ibv.UD, srq: true, size: 300},
}

func everyKindOfLink(t *testing.T, a, b *side) {
	links := []*testLink{connect("threads", a, b, settings{lanes: []int{2, 1}})}
	for name, set := range kindsOfLink {
		links = append(links, connect(name, a, b, set))
	}
	carry(30, links...)
	carry(1, links...)
	for _, l := range links {
		l.destroy()
	}
	assert.Empty(t, append(a.takeFailures(), b.takeFailures()...))
}

func renewAfterFailure(t *testing.T, a, b *side) {
	l := connect("l", a, b, settings{lanes: []int{2}})
	for _, newQPs := range []bool{false, true} {
		wait := l.start(0)
		l.awaitTraffic(10)
		l.stage(l.from, scenarios.FaultQPError)
		assert.True(t, wait().from.Failed)
		assert.Contains(t, statuses(a.takeFailures()), ibv.Flushed)
		created := a.calls["ibv_create_qp"]
		l.renew(newQPs)
		assert.Equal(t, newQPs, a.calls["ibv_create_qp"] > created)
		carry(20, l)
	}
}

// While the peer is not running, the sender gives up on each ping and writes the next to the same place.
func overwrittenPing(t *testing.T, a, b *side) {
	l := connect("l", a, b, settings{transport: ibv.UC, op: new(ibv.OpWriteImm), pingPong: true})
	wait := l.start(0)
	l.awaitTraffic(2)
	func() {
		b.process.Signal(syscall.SIGSTOP)
		defer b.process.Signal(syscall.SIGCONT)
		l.awaitTraffic(3)
	}()
	l.awaitTraffic(3)
	for _, e := range l.ends() {
		l.steer(e, protocol.SteerAbandon)
	}
	require.NoError(t, wait().err)
	assert.Empty(t, append(a.takeFailures(), b.takeFailures()...))
}

func badKey(t *testing.T, a, b *side) {
	l := connect("l", a, b, settings{op: new(ibv.OpRead)})
	l.stage(l.from, scenarios.FaultBadRKey)
	assert.True(t, l.start(5)().from.Failed)
	first, qpn := a.takeFailures()[0], l.from.made.Lanes[0].QPNs[0]
	assert.Equal(t, []any{ibv.RemoteAccess, qpn, "send"}, []any{*first.Status, first.QPN, first.Queue})

	evidence := must(a, protocol.Inspect, a.port)
	assert.Equal(t, ibv.QPError, *evidence.QPs[0].State)
	require.NotEmpty(t, evidence.LastRequests)
	assert.NotEqual(t, l.to.made.Lanes[0].RKeys[0], evidence.LastRequests[0].RKey)
}

func wrongPayload(t *testing.T, a, b *side) {
	l := planLink("l", a, b, settings{})
	l.from.spec.SendSeed++
	l.create()
	assert.True(t, l.start(2)().to.Failed)
	seen := b.takeFailures()
	require.Len(t, seen, 1)
	assert.Equal(t, scenarios.KindCorruption, seen[0].Kind)
	assert.Contains(t, seen[0].Detail, "message 0 has")
}

func releaseEverything(t *testing.T, a, b *side) {
	carry(3, connect("idle", a, b, settings{transport: ibv.UD, srq: true}))
	running := connect("running", a, b, settings{})
	wait := running.start(0)
	running.awaitTraffic(10)
	for _, s := range []*side{a, b} {
		must(s, protocol.Release, protocol.ReleaseRequest{Devices: true})
	}
	wait() // Its replies may carry some of the release's calls.
	for _, s := range []*side{a, b} {
		s.assertNothingHeld()
		assert.Equal(t, s.calls["ibv_open_device"], s.calls["ibv_close_device"])
	}
}

func (s *side) assertNothingHeld() {
	s.mu.Lock()
	defer s.mu.Unlock()
	assert.Positive(s.t, s.calls["ibv_alloc_pd"])
	for create, destroy := range map[string]string{
		"ibv_alloc_pd": "ibv_dealloc_pd", "ibv_reg_mr": "ibv_dereg_mr", "ibv_create_cq": "ibv_destroy_cq",
		"ibv_create_srq": "ibv_destroy_srq", "ibv_create_qp": "ibv_destroy_qp", "ibv_create_ah": "ibv_destroy_ah",
		"ibv_create_comp_channel": "ibv_destroy_comp_channel",
	} {
		assert.Equal(s.t, s.calls[create], s.calls[destroy], destroy)
	}
}

func linkNames(t *testing.T, a, b *side) {
	l := connect("l", a, b, settings{})
	_, err := call(a, protocol.Create, l.from.spec)
	assert.EqualError(t, err, `link "l" exists`)
	l.destroy()
	l.destroy()
	_, err = call(a, protocol.Begin, protocol.BeginRequest{Link: "l"})
	assert.EqualError(t, err, `no link "l"`)
}

func manyLinks(t *testing.T, a, b *side) {
	var links []*testLink
	for i := range 63 {
		links = append(links, connect(fmt.Sprint(i), a, b, settings{pingPong: i%2 == 0}))
	}
	carry(20, links...)
	assert.Empty(t, append(a.takeFailures(), b.takeFailures()...))
}
