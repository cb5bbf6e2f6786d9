package search

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"verbstress/internal/engine"
	"verbstress/internal/engine/batch"
	"verbstress/internal/engine/plan"
	"verbstress/internal/engine/site"
	"verbstress/internal/lab"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// request is what a made-up device sees of one shape of a traffic step.
type request struct {
	scenarios.Connect
	scenarios.Traffic               `json:"traffic"`
	op                              scenarios.Op
	size, sges, qps, mtu, destroyed int
	srq                             bool
	// nodes are the places of the link's ends in the list of sides.
	nodes [2]int
	// sharers counts the sides whose links are in the share of the link's second end.
	sharers int
}

// oracle is a made-up pair of nodes. The lab tests do the same with real verbs.
type oracle struct {
	// bug says how a request fails, or nil. delay, if set, adds to its time.
	bug   func(request) *results.Observation
	delay func(request) time.Duration
	// wedges has a failure last until this renewal.
	wedges   renewal
	noGuests bool
	// onlyUD has every other transport skipped.
	onlyUD bool
	iWARP  bool
	// counter, if set, names the error counter that a case moves.
	counter func(scenarios.Case) string
	// call, if set, says how a single call fails, or nil.
	call func(*call) *results.Observation
	// after is called after each case.
	after func()

	wedged               *results.Observation
	destroyed, inSession int
	reboots              int
	ran                  []scenarios.Case
}

func status(s ibv.Status) *results.Observation {
	return &results.Observation{Kind: scenarios.KindCompletion, Status: &s}
}

func failsIf(condition func(request) bool) func(request) *results.Observation {
	return func(r request) *results.Observation {
		if condition(r) {
			return status(ibv.RemoteAccess)
		}
		return nil
	}
}

func (o *oracle) try(_ context.Context, c scenarios.Case, seed uint64, _ engine.Recorder) (trial, error) {
	if err := c.Check(); err != nil {
		panic(err)
	}
	o.ran = append(o.ran, c)
	port := results.Endpoint{ActiveMTU: 1024}
	if o.iWARP {
		port.GIDType = ibv.GIDIWARP
	}
	record := results.CaseRecord{Begin: results.Begin{Scenario: c, Seed: seed}, Outcome: &results.Outcome{}}
	t, links := trial{}, map[string]*scenarios.Connect{}
	for _, side := range c.AllSides() {
		record.Endpoints.Set(side, port)
		t.destroyedBefore.Set(side, o.inSession)
	}
	o.steps(&record, links, "", c.Steps)
	for _, connect := range links {
		o.destroy(connect)
	}
	t.record, t.result = record, record.Judge()
	if o.after != nil {
		o.after()
	}
	return t, nil
}

func (o *oracle) destroy(c *scenarios.Connect) {
	o.destroyed, o.inSession = o.destroyed+max(c.QPs, 1), o.inSession+max(c.QPs, 1)
}

func (o *oracle) steps(record *results.CaseRecord, links map[string]*scenarios.Connect, prefix string, all steps) {
	for i := 0; i < len(all) && len(record.Seen) == 0; i++ {
		switch step, path := all[i], prefix+strconv.Itoa(i+1); {
		case step.Connect != nil && o.onlyUD && step.Connect.Transport != scenarios.UD:
			record.Outcome.Skipped = "no such QPs"
			return
		case step.Connect != nil:
			links[step.Connect.Link] = step.Connect
		case step.Disconnect != nil:
			o.destroy(links[step.Disconnect.Link])
			delete(links, step.Disconnect.Link)
		case step.Repeat != nil:
			for range max(step.Repeat.Times, 1) {
				o.steps(record, links, path+".", step.Repeat.Steps)
			}
		case step.Calls != nil && o.call != nil:
			plan.EachCall(&step, func(side scenarios.Side, c *call) {
				if failure := o.call(c); failure != nil {
					failure.Side, failure.Step = side, path
					record.Seen = append(record.Seen, *failure)
				}
			})
		case step.Traffic != nil:
			for _, name := range step.Traffic.AllLinks() {
				o.traffic(record, path, request{Connect: *links[name], Traffic: *step.Traffic, sharers: sharers(links, name)})
			}
			o.steps(record, links, path+".", step.During)
		}
	}
}

func sharers(links map[string]*scenarios.Connect, name string) int {
	sides, own := map[scenarios.Side]bool{}, links[name].For(links[name].Ends()[1]).Share
	for _, c := range links {
		if share := c.For(links[name].Ends()[1]).Share; own != nil && share != nil && *share == *own {
			sides[c.Ends()[0]] = true
		}
	}
	return len(sides)
}

func (o *oracle) traffic(record *results.CaseRecord, path string, r request) {
	c, t := r.Connect, r.Traffic
	r.qps, r.mtu, r.srq = max(c.QPs, 1), int(*cmp.Or(c.MTU, new(scenarios.Bytes(1024)))), c.SRQ != nil && *c.SRQ
	r.Iters, r.destroyed = cmp.Or(t.Iters, 100), o.destroyed
	for i, side := range c.Ends() {
		r.nodes[i] = slices.Index(record.Scenario.AllSides(), side)
	}
	shapes := t.Mix
	if len(shapes) == 0 {
		shapes = []scenarios.Shape{{Op: t.Op, Size: t.Size, SGEs: t.SGEs}}
	}
	ran := results.Traffic{Step: path}
	ran.Sides.A = results.Tally{Completed: 1, Elapsed: time.Millisecond}
	for _, shape := range shapes {
		size := cmp.Or(shape.Size, &scenarios.Size{Bytes: 64})
		r.op, r.sges = cmp.Or(shape.Op, scenarios.OpSend), max(shape.SGEs, 1)
		limits := map[scenarios.Limit]int{scenarios.LimitMTU: r.mtu, scenarios.LimitInline: 200}
		r.size = int(size.Bytes) + limits[size.From]
		if r.op.IsAtomic() {
			r.size = 8
		}
		ran.Size = int64(r.size)
		if c.Transport == scenarios.UD && r.size > r.mtu {
			record.Outcome.Skipped = "too long"
			return
		}
		if o.delay != nil {
			ran.Sides.A.Elapsed += o.delay(r)
		}
		if failure := cmp.Or(o.wedged, o.bug(r)); failure != nil {
			seen := *failure
			seen.Side, seen.Step, seen.QPsDestroyed = c.Ends()[0], path, o.inSession
			record.Seen = append(record.Seen, seen)
			if o.wedges != renewNothing {
				o.wedged = failure
			}
			break
		}
	}
	record.Outcome.Traffic = append(record.Outcome.Traffic, ran)
}

func (o *oracle) renew(_ context.Context, what renewal) error {
	if what == renewGuests && o.noGuests {
		return errStaysBroken
	}
	o.inSession = 0
	if what >= o.wedges {
		o.wedged = nil
	}
	if what == renewGuests {
		o.destroyed, o.reboots = 0, o.reboots+1
	}
	return nil
}

func (o *oracle) movedCounters(context.Context) []results.CounterChange {
	if o.counter == nil || o.counter(o.ran[len(o.ran)-1]) == "" {
		return nil
	}
	return []results.CounterChange{{Name: o.counter(o.ran[len(o.ran)-1]), Delta: 1, Error: true}}
}

func (o *oracle) experimenter() *experimenter {
	if o.noGuests {
		return newExperimenter(o, Options{})
	}
	return newExperimenter(o, Options{Options: batch.Options{Where: site.Where{Lab: &lab.Config{}}}})
}

// failing runs a scenario until it fails, and leaves the nodes as new.
func (o *oracle) failing(t *testing.T, text string) trial {
	t.Helper()
	c := parse(t, text)
	for range 100 {
		if ran, _ := o.try(t.Context(), c, 1, nil); ran.failed() {
			o.wedged, o.destroyed, o.inSession, o.ran = nil, 0, 0, nil
			return ran
		}
	}
	t.Fatal("the scenario does not fail")
	return trial{}
}

func parse(t *testing.T, text string) scenarios.Case {
	t.Helper()
	scenario, err := scenarios.Parse("test.yaml", []byte(text))
	require.NoError(t, err)
	cases, err := scenarios.Expand([]*scenarios.Scenario{scenario}, nil)
	require.NoError(t, err)
	return cases[0]
}

func stepsText(c scenarios.Case) string {
	_, text, _ := strings.Cut(string(c.YAML()), "steps:\n")
	return text
}

// oneIn lets a bug strike in one of n cases.
func (o *oracle) oneIn(n int, seed uint64) *oracle {
	random, bug := rand.New(rand.NewPCG(seed, 0)), o.bug
	strikes := false
	o.after = func() { strikes = random.IntN(n) == 0 }
	o.bug = func(r request) *results.Observation {
		if !strikes {
			return nil
		}
		return bug(r)
	}
	return o
}

func softLimits() limits {
	end := plan.Choice{
		Device: results.Device{Driver: "rxe", DeviceAttr: ibv.DeviceAttr{
			MaxQP: 1 << 20, MaxQPWR: 1 << 20, MaxSGE: 32, MaxReadSGE: 32, MaxCQE: 32767, MaxMR: 1 << 19,
			MaxSRQ: 1 << 19, MaxSRQWR: 16384,
			MaxSRQSGE: 27, MaxReadsIn: 128, MaxReadsOut: 128, Atomics: true,
		}},
		Port: results.Port{Number: 1, PortAttr: ibv.PortAttr{LinkLayer: ibv.Ethernet, ActiveMTU: 1024, MaxMessage: 1 << 23}},
		GID:  ibv.GIDEntry{GID: netip.MustParseAddr("192.0.2.1").As16()},
	}
	return limits{route: plan.Route{A: end, B: end}, pinned: mostPinned}
}
