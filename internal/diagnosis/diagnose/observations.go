// Package diagnose says why RDMA fails between two nodes. It gathers Observations, from a failed case's record and
// from short probes, and Judge turns them into findings. It stages no fault, and never learns of one that was staged.
package diagnose

import (
	"slices"
	"strings"
	"time"

	"verbstress/internal/diagnosis/doctor"
	"verbstress/internal/engine/plan"
	"verbstress/internal/node/host"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// Observations are all that the rules see.
type Observations struct {
	// Nodes has devices only once they have been read.
	Nodes results.Pair[results.Node] `json:"nodes"`
	// Settings are the application's own.
	Settings scenarios.Attributes `json:"settings"`
	// Case is set when a failed case is being looked into.
	Case *FailedCase `json:"case,omitempty"`

	// Workers are what limits each side's process, where that was read.
	Workers results.Pair[*host.Confinement] `json:"workers,omitzero"`
	// Hosts holds the devices in question, for doctor's rules.
	Hosts []doctor.Observation `json:"hosts,omitempty"`
	// NoPorts and Broken are what stopped the probes, and CameBack a port that was down and then was not.
	NoPorts  *plan.NoPorts        `json:"no_ports,omitempty"`
	Broken   *results.Observation `json:"broken,omitempty"`
	CameBack *plan.NoPorts        `json:"came_back,omitempty"`

	// Paths starts with the one that the application would use.
	Paths []*Path `json:"paths,omitempty"`
	// Counters moved on the first path's ports during the case, or else the probes. Other jobs move them too.
	Counters results.Pair[[]results.CounterChange] `json:"counters,omitzero"`
	// InUse is the ports of a doctor step or of a slow link, as the nodes describe them now.
	InUse *plan.Route `json:"in_use,omitempty"`
	// Loopbacks are what each port of a slow link reached with the same traffic to itself, where that was tried.
	Loopbacks results.Pair[*results.Metrics] `json:"loopbacks,omitzero"`
	// OutOfTime is set if some probes were left out.
	OutOfTime bool `json:"out_of_time,omitempty"`
}

// FailedCase is what the two ends of the link that failed saw, as sides a and b, with nothing of the scenario.
type FailedCase struct {
	// Names are the ends' own, in a case that lists its sides.
	Names     results.Pair[scenarios.Side]    `json:"names,omitzero"`
	Failure   results.Observation             `json:"failure"`
	Seen      []results.Observation           `json:"seen"`
	Endpoints results.Pair[results.Endpoint]  `json:"endpoints"`
	Evidence  results.Pair[results.Evidence]  `json:"evidence"`
	QPNumbers results.Pair[results.QPNumbers] `json:"qp_numbers,omitzero"`
	Consoles  []results.Console               `json:"consoles,omitempty"`
	// Tallies are those of the traffic that failed.
	Tallies results.Pair[results.Tally] `json:"tallies"`
	// Objects is at least as many verbs objects as the link needs at each end.
	Objects int `json:"objects,omitempty"`
	// OtherLinks are each end's links to further sides.
	OtherLinks results.Pair[OtherLinks] `json:"other_links,omitzero"`
}

// Path is a pair of ports and GIDs, and what was measured over it.
type Path struct {
	Endpoints results.Pair[results.Endpoint] `json:"endpoints"`
	// Preferred marks the GIDs that suit these ports best, and OneSubnet ports that ought to reach each other.
	Preferred bool      `json:"preferred,omitempty"`
	OneSubnet bool      `json:"one_subnet,omitempty"`
	Measures  []Measure `json:"measures"`
	// Edge is where messages stop getting through, if that was found.
	Edge *Edge `json:"edge,omitempty"`
	// Shortest is the smallest datagram that passes, on a path that drops smaller ones.
	Shortest *Shortest `json:"shortest,omitempty"`
	// Asides are probes that differ from the application's traffic, and so say nothing of whether the path works for it.
	Asides []Measure `json:"asides,omitempty"`
	// Spared is a probe that failed in the application's traffic class, passed in another, and then failed again.
	Spared *Measure `json:"spared,omitempty"`
	// Neighbours is each side's way to the other, and MACs its interfaces by address. Both are read only on RoCE v2,
	// for a path that fails or leaves its subnet.
	Neighbours results.Pair[host.NeighbourView] `json:"neighbours,omitzero"`
	MACs       results.Pair[map[string]string]  `json:"macs,omitzero"`
}

// Edge is the largest message that passes, where one byte more does not.
type Edge struct {
	Test    Test           `json:"test"`
	From    scenarios.Side `json:"from"`
	Largest int            `json:"largest"`
}

// Shortest is the smallest message that passes, where one byte less does not.
type Shortest struct {
	From scenarios.Side `json:"from"`
	Size int            `json:"size"`
}

// Test is a kind of probe.
type Test string

// The tests. All but the last four use the application's addressing and MTU, with patient timers.
const (
	SmallUD Test = "small UD"
	// LoadUD sends full packets in bursts, and PacedUD the same ones slowly.
	LoadUD  Test = "UD in bursts"
	PacedUD Test = "paced UD"
	SmallRC Test = "RC ping-pong"
	LargeRC Test = "RC writes"
	// Reach is a ping-pong of several packets, over ports or GIDs other than the application's.
	Reach Test = "RC ping-pong of full packets"

	OwnTimers Test = "RC reads with the application's timers"
	OwnMTUs   Test = "RC writes with each port's own MTU"
	// Without is a ping-pong that leaves out one of the application's settings.
	Without Test = "RC ping-pong without"
	// Bisect is a step of the search for an Edge.
	Bisect Test = "edge"
)

// The tests whose measures are Asides.
const (
	TinyUD Test = "tiny UD"
	FullUD Test = "full UD"
	// SmallReads need no acknowledgement, which is the shortest packet of all, and SmallWrites do.
	SmallReads  Test = "small RC reads"
	SmallWrites Test = "small RC writes"
	ThroughCM   Test = "RC ping-pong through librdmacm"
	// UsualClass is a ping-pong in a traffic class that the application may use, though it was not said to.
	UsualClass Test = "RC ping-pong in a usual RoCE class"
)

// Measure sums up the tries of one probe.
type Measure struct {
	Test Test           `json:"test"`
	From scenarios.Side `json:"from"`
	Size int            `json:"size"`
	// Setting is what a Without leaves out.
	Setting string `json:"setting,omitempty"`
	// Class is the traffic class of a probe that does not use the application's.
	Class *int `json:"class,omitempty"`
	// Misses counts the tries that failed or lost a message.
	Tries  int   `json:"tries"`
	Misses int   `json:"misses"`
	Sent   int64 `json:"sent"`
	Lost   int64 `json:"lost"`
	// Failure is the last one of any try, QPN that of its QP, and HopLimits what the QPs really used.
	QPN       uint32               `json:"qpn,omitempty"`
	Failure   *results.Observation `json:"failure,omitempty"`
	HopLimits results.Pair[int]    `json:"hop_limits,omitzero"`
	RoundTrip time.Duration        `json:"round_trip_ns,omitempty"`
}

// missesToBlame keeps one bad moment on a busy machine from becoming a finding.
const missesToBlame = 2

func (m Measure) failed() bool { return m.Misses >= missesToBlame }
func (m Measure) passed() bool { return m.Tries > m.Misses && !m.failed() }

// cut means that nothing at all arrived, and lossy that only some did.
func (m Measure) cut() bool   { return m.failed() && (m.Sent == m.Lost || m.Failure != nil) }
func (m Measure) lossy() bool { return m.failed() && !m.cut() }

func (m Measure) unanswered() bool { return m.failed() && m.Failure != nil && unanswered(*m.Failure) }

// refused means that a call failed, so that no link could be made.
func (m Measure) refused() bool {
	return m.failed() && m.Failure != nil && m.Failure.Kind == scenarios.KindCall
}

func (m Measure) lossRate() float64 { return float64(m.Lost) / float64(max(m.Sent, 1)) }

// measure is the zero Measure, which has neither passed nor failed, for a probe that was not run.
func (p *Path) measure(test Test, from scenarios.Side) Measure {
	m, _ := find(p.Measures, func(m Measure) bool { return m.Test == test && m.From == from })
	return m
}

func (p *Path) aside(test Test, from scenarios.Side) Measure {
	return (&Path{Measures: p.Asides}).measure(test, from)
}

// blocked says that not even small messages get through.
func (p *Path) blocked() bool {
	a, b := p.measure(SmallUD, sideA), p.measure(SmallUD, sideB)
	return a.cut() || b.cut() || p.measure(SmallRC, sideA).failed() && !a.lossy() && !b.lossy()
}

func (p *Path) troubled() bool { return slices.ContainsFunc(p.Measures, Measure.failed) }

func (p *Path) works() bool { return !p.troubled() && slices.ContainsFunc(p.Measures, Measure.passed) }

func (p *Path) samePorts(other *Path) bool {
	same := func(x, y results.Endpoint) bool { return x.Device == y.Device && x.Port == y.Port }
	return same(p.Endpoints.A, other.Endpoints.A) && same(p.Endpoints.B, other.Endpoints.B)
}

func (p *Path) activeMTU() int { return min(p.Endpoints.A.ActiveMTU, p.Endpoints.B.ActiveMTU) }

const (
	sideA = scenarios.SideA
	sideB = scenarios.SideB
)

func (o *Observations) node(side scenarios.Side) string { return o.Nodes.Get(side).Name }

// name is what a side is called in words. Several sides may share a node.
func (o *Observations) name(side scenarios.Side) string {
	if o.Case == nil || o.Case.Names.IsZero() {
		return o.node(side)
	}
	return sideName(o.node(side), o.Case.Names.Get(side))
}

func (o *Observations) pathWorks() bool { return len(o.Paths) > 0 && o.Paths[0].works() }

func (o *Observations) stoppedEarly() bool { return o.Broken != nil || o.NoPorts != nil || o.OutOfTime }

// port is what the inventory says of a side's port.
func (o *Observations) port(side scenarios.Side, end results.Endpoint) (results.Port, bool) {
	device, _ := find(o.Nodes.Get(side).Devices, func(d results.Device) bool { return d.Name == end.Device })
	return find(device.Ports, func(port results.Port) bool { return port.Number == end.Port })
}

// failures lists what went wrong in the case, and then in the probes.
func (o *Observations) failures() (all []results.Observation) {
	if o.Case != nil {
		all = append(all, o.Case.Failure)
	}
	return append(all, o.probeFailures(o.Paths)...)
}

// probeFailures lists what stopped the probes, and how those over some paths failed again and again.
func (o *Observations) probeFailures(paths []*Path) (all []results.Observation) {
	if o.Broken != nil {
		all = append(all, *o.Broken)
	}
	for _, path := range paths {
		for _, m := range path.Measures {
			if m.failed() && m.Failure != nil {
				all = append(all, *m.Failure)
			}
		}
	}
	return all
}

// rise is how far a side's error counters of these kinds moved in all, during the failed case.
func (o *Observations) rise(side scenarios.Side, kinds ...provider.CounterKind) (sum uint64) {
	known := o.Case.provider(side)
	for _, change := range o.Counters.Get(side) {
		if change.Error && slices.Contains(kinds, known.KindOf(change.Name)) {
			sum += change.Delta
		}
	}
	return sum
}

func hasStatus(seen results.Observation, statuses ...ibv.Status) bool {
	return seen.Status != nil && slices.Contains(statuses, *seen.Status)
}

func hasEvent(seen results.Observation, event ibv.EventType) bool {
	return seen.Event != nil && *seen.Event == event
}

// unanswered tells the failures that say no more than that nothing came back.
func unanswered(seen results.Observation) bool {
	return hasStatus(seen, ibv.RetryExceeded) || seen.Kind == scenarios.KindStall
}

// inConnectionManager tells a failure of librdmacm. No request has been posted by then, and the QPs may be in INIT.
func inConnectionManager(seen results.Observation) bool { return strings.HasPrefix(seen.Call, "rdma_") }

func findSide(match func(scenarios.Side) bool) (scenarios.Side, bool) {
	return find([]scenarios.Side{sideA, sideB}, match)
}

func find[T any](list []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return found, false
}
