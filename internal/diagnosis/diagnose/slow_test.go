package diagnose

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"verbstress/internal/diagnosis/doctor"
	"verbstress/internal/engine/plan"
	"verbstress/internal/node/host"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const gbps = 1e9 / 8

// slowCase has two healthy 100 Gb/s ports that moved 60 Gb/s, where 90 were wanted.
func slowCase() *Observations {
	o := healthy()
	o.Paths, o.Case = nil, &FailedCase{Endpoints: endpoints(), Failure: results.Observation{
		Kind: scenarios.KindSlow, Side: sideA, Limit: results.MinBandwidth, Wanted: 90 * gbps, Measured: 60 * gbps,
	}}
	o.Case.Tallies.A = results.Tally{Completed: 200_000, Bytes: 200_000 << 16, Elapsed: 2 * time.Second, Idle: time.Second}
	for _, side := range results.Sides() {
		end := o.Case.Endpoints.Of(side)
		end.Gbps, end.Driver, end.ActiveMTU = 100, "mlx5_core", 4096
	}
	return o
}

func withDevice(o *Observations, rate host.Rate, link host.PCILink) {
	port := host.Port{Number: 1, State: host.PortActive, LinkLayer: host.LinkInfiniBand, LID: 2, SMLID: 1, Rate: rate}
	slot := host.Bridge{PCILink: host.PCILink{Speed: link.Speed, Width: link.Width, MaxSpeed: 16, MaxWidth: 16}}
	o.Hosts = []doctor.Observation{{Node: "two", Snapshot: host.Snapshot{Devices: []host.Device{
		{Name: "mlx5_0", Ports: []host.Port{port}, PCI: &host.PCI{PCILink: link, Bridges: []host.Bridge{slot}}},
	}}}}
}

func TestWhyACaseWasSlow(t *testing.T) {
	wide, narrow := host.Rate{Gigabits: 100, Lanes: 4}, host.Rate{Gigabits: 25, Lanes: 1}
	slot := func(width int) host.PCILink { return host.PCILink{Speed: 16, MaxSpeed: 16, Width: width, MaxWidth: 16} }
	rose := func(name string, by uint64, isError bool) []results.CounterChange {
		return []results.CounterChange{{Name: name, Delta: by, Error: isError}}
	}
	loopbacks := func(o *Observations, a, b float64) {
		o.Loopbacks.A, o.Loopbacks.B = &results.Metrics{BytesPerSecond: a * gbps}, &results.Metrics{BytesPerSecond: b * gbps}
	}
	far := &results.Placement{NUMANodes: []int{0}, DeviceNUMANode: new(1)}
	software := func(o *Observations) { o.Case.Endpoints.A.Driver, o.Case.Endpoints.B.Driver = "rxe", "rxe" }
	for name, c := range map[string]struct {
		change func(*Observations)
		want   string
	}{
		"no evidence": {func(o *Observations) { withDevice(o, wide, slot(16)) }, "unknown one"},
		"one lane": {
			func(o *Observations) { withDevice(o, narrow, slot(16)); o.Case.Endpoints.B.Gbps = 25 }, "link-degraded two",
		},
		"a slow port": {func(o *Observations) { o.Case.Endpoints.B.Gbps = 50 }, "link-degraded two"},
		"PCIe x4":     {func(o *Observations) { withDevice(o, wide, slot(4)) }, "pcie-degraded two"},
		"PCIe x8, which is enough": {
			func(o *Observations) { withDevice(o, wide, slot(8)); loopbacks(o, 97, 97) }, "unknown one",
		},
		"a card at its best, on PCIe 2 x8": {func(o *Observations) {
			withDevice(o, wide, host.PCILink{Speed: 5, MaxSpeed: 5, Width: 8, MaxWidth: 8})
		}, "pcie-degraded two"},
		"MTU 1024 over IPv6": {func(o *Observations) {
			o.Case.Endpoints.A.GID, o.Case.Endpoints.B.ActiveMTU, o.Case.Failure.Measured = ibv.GID{0x20}, 1024, 89*gbps
		}, "small-mtu two"},
		"MTU 512": {
			func(o *Observations) { o.Case.Endpoints.B.ActiveMTU, o.Case.Failure.Measured = 512, 85*gbps }, "small-mtu two",
		},
		"MTU 512, far below what that allows": {func(o *Observations) { o.Case.Endpoints.B.ActiveMTU = 512 }, "unknown one"},
		"MTU 1024 leaves room": {
			func(o *Observations) { o.Case.Endpoints.B.ActiveMTU, o.Case.Failure.Measured = 1024, 85*gbps }, "unknown one",
		},
		"retries":       {func(o *Observations) { o.Counters.A = rose("packet_seq_err", 900, true) }, "packet-loss one"},
		"a few retries": {func(o *Observations) { o.Counters.A = rose("packet_seq_err", 3, true) }, "unknown one"},
		"one long timeout": {func(o *Observations) {
			o.Counters.A, o.Case.Tallies.A.LongestWait = rose("local_ack_timeout_err", 1, true), time.Second/2
		}, "packet-loss one"},
		"a bad cable": {func(o *Observations) {
			o.Counters.A, o.Counters.B = rose("packet_seq_err", 900, true), rose("symbol_error", 40, true)
		}, "link-errors two"},
		"RNR": {
			func(o *Observations) { o.Counters.B = rose("out_of_buffer", 900, true) }, "receiver-not-ready two",
		},
		"pause frames": {
			func(o *Observations) { o.Counters.B = rose("eth0/tx_prio3_pause", 90_000, false) }, "congestion two",
		},
		"a few pauses":    {func(o *Observations) { o.Counters.B = rose("eth0/tx_prio3_pause", 90, false) }, "unknown one"},
		"a far NUMA node": {func(o *Observations) { o.Case.Evidence.B.Placement = far }, "far-numa-node two"},
		"a far NUMA node that costs nothing": {
			func(o *Observations) { o.Case.Evidence.B.Placement = far; loopbacks(o, 97, 97) }, "unknown one",
		},
		"a busy sender":           {func(o *Observations) { o.Case.Tallies.A.Idle = 0 }, "cpu-limited one"},
		"one slow adapter":        {func(o *Observations) { loopbacks(o, 97, 55) }, "unknown two"},
		"one slow software node":  {func(o *Observations) { software(o); loopbacks(o, 97, 55) }, "cpu-limited two"},
		"software on a slow path": {func(o *Observations) { software(o); loopbacks(o, 97, 97) }, "unknown one"},
		"retries on a software node that is too slow by itself": {func(o *Observations) {
			software(o)
			loopbacks(o, 97, 55)
			o.Counters.A = rose("completer_retry_err", 900, true)
		}, "cpu-limited two"},
		"retries between software nodes that are fast enough": {func(o *Observations) {
			software(o)
			loopbacks(o, 97, 97)
			o.Counters.A = rose("completer_retry_err", 900, true)
		}, "packet-loss one"},
		"RNR waits, which slow a software node's loopback too": {func(o *Observations) {
			software(o)
			loopbacks(o, 55, 55)
			o.Counters.A = rose("rcvd_rnr_err", 900, true)
		}, "receiver-not-ready two"},
		"a host that only just misses, on a path that is far slower": {func(o *Observations) {
			software(o)
			o.Case.Failure.Limit, o.Case.Failure.Wanted, o.Case.Failure.Measured = results.MaxLatency, 281e3, 151e6
			o.Loopbacks.B = &results.Metrics{RoundTrip: results.Percentiles{P50: 315e3}}
		}, "unknown one"},
		"latency owes nothing to width": {func(o *Observations) {
			withDevice(o, narrow, slot(4))
			o.Case.Failure.Limit, o.Case.Endpoints.B.LinkLayer, o.Case.Tallies.A.Idle = results.MaxLatency, ibv.InfiniBand, 0
		}, "unknown one"},
	} {
		o := slowCase()
		c.change(o)
		found := Judge(o)
		assert.Equal(t, c.want, fmt.Sprint(found[0].Cause, " ", found[0].Node), name)
	}
}

func TestAPortIsHeldToTheSameAdapterOnItsPeer(t *testing.T) {
	port := func(board string, lane float64) plan.Choice {
		return plan.Choice{
			Device: results.Device{Name: "mlx5_0", Driver: "mlx5_core", Board: board},
			Port:   results.Port{Number: 1, PortAttr: ibv.PortAttr{LinkLayer: ibv.InfiniBand, Lanes: 4, LaneGbps: lane}},
		}
	}
	judge := func(a, b plan.Choice) *finding {
		o := healthy()
		o.InUse = &plan.Route{A: a, B: b}
		return eitherSide(slowerThanItsLike)(o)
	}
	assert.Equal(t, "two", judge(port("MT_1", 50), port("MT_1", 25)).Node)
	assert.Nil(t, judge(port("MT_1", 50), port("MT_1", 50)))
	assert.Nil(t, judge(port("MT_1", 50), port("MT_2", 25)), "an older adapter")
}
