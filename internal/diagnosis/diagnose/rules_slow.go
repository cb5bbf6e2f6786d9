package diagnose

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"verbstress/internal/diagnosis/doctor"
	"verbstress/internal/node/host"
	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/internal/units"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// slowRules explain a missed limit. What caps a link for certain comes before what only may have held it back.
var slowRules = []rule{
	eitherSide(narrowLink), eitherSide(slowPort), eitherSide(slowSlot), smallMTU,
	eitherSide(retried), eitherSide(paused), eitherSide(farFromDevice), slowSoftware, busySender,
}

func (o *Observations) whySlow() *finding {
	f := o.blame(results.CauseUnknown, o.slowerEnd(), "Nothing that was observed explains the missed limit.").
		fix(advice("Run the same test between other pairs, to see whether a node or the path is slow."))
	for _, rule := range slowRules {
		if found := rule(o); found != nil {
			f = found
			break
		}
	}
	for side, own := range o.Loopbacks.All() {
		f.because(fmt.Sprintf("talking to itself, %s had %s", o.name(side), o.Case.figure(o.Case.measured(*own))))
	}
	if o.loopbackMeets(sideA) && o.loopbackMeets(sideB) {
		f.rulingOut("the hosts by themselves: each meets the limit when its port talks to itself")
	}
	return f.because(o.Case.handicaps()...)
}

func (c *FailedCase) missedBandwidth() bool { return c.Failure.Limit == results.MinBandwidth }

// measured picks the figure that the missed limit is about.
func (c *FailedCase) measured(m results.Metrics) float64 {
	switch c.Failure.Limit {
	case results.MinBandwidth:
		return m.BytesPerSecond
	case results.MaxLatencyP99:
		return float64(m.RoundTrip.P99)
	default:
		return float64(m.RoundTrip.P50)
	}
}

func (c *FailedCase) figure(value float64) string {
	if c.missedBandwidth() {
		return units.BitRate(value)
	}
	return "a round trip of " + units.Duration(time.Duration(value))
}

// handicaps tell of a test that a healthy link might not pass.
func (c *FailedCase) handicaps() (lines []string) {
	const shortTest, smallMessage = 100 * time.Millisecond, 4096
	if lasted := c.Tallies.Get(c.Failure.Side).Elapsed; c.missedBandwidth() && lasted < shortTest {
		lines = append(lines, fmt.Sprintf("the traffic lasted only %s, which is too short to reach a steady rate",
			units.Duration(lasted)))
	}
	if size := optional.Or(c.Failure.Size, smallMessage); c.missedBandwidth() && size < smallMessage {
		lines = append(lines, fmt.Sprintf("messages of %d bytes seldom fill a port", size))
	}
	return lines
}

func (o *Observations) loopbackMeets(side scenarios.Side) bool {
	own := o.Loopbacks.Get(side)
	if own == nil {
		return false
	}
	if o.Case.missedBandwidth() {
		return o.Case.measured(*own) >= o.Case.Failure.Wanted
	}
	return o.Case.measured(*own) <= o.Case.Failure.Wanted
}

// loopbackMisses holds only where the host accounts for much of the miss, and is not just near the limit itself.
func (o *Observations) loopbackMisses(side scenarios.Side) bool {
	if o.Loopbacks.Get(side) == nil {
		return false
	}
	own, seen := o.Case.measured(*o.Loopbacks.Get(side)), o.Case.Failure
	halfway := math.Sqrt(seen.Wanted * seen.Measured)
	if o.Case.missedBandwidth() {
		return own <= max(halfway, seen.Wanted/2)
	}
	return own >= halfway
}

// slowerEnd is the one end that is too slow by itself, or else the one that saw the miss.
func (o *Observations) slowerEnd() scenarios.Side {
	side := o.Case.Failure.Side
	if o.loopbackMisses(side.Other()) && o.loopbackMeets(side) {
		return side.Other()
	}
	return o.likelierEnd(side)
}

// portRate is in bytes a second. It is 0 unless an adapter's port has missed a limit on bandwidth.
func (o *Observations) portRate(side scenarios.Side) float64 {
	end := o.Case.Endpoints.Get(side)
	if !o.Case.missedBandwidth() || end.IsSoftware() {
		return 0
	}
	return end.Gbps * 1e9 / 8
}

// narrowLink holds for a link that trained low only if that is what caps the traffic.
func narrowLink(o *Observations, side scenarios.Side) *finding {
	f, found := o.fromDoctor(results.CauseLinkDegraded, o.node(side))
	if rate := o.portRate(side); !found || rate == 0 || rate*nearlyAll > o.Case.Failure.Wanted {
		return nil
	}
	return &finding{f, side}
}

// nearlyAll is how near to a ceiling real traffic gets.
const nearlyAll = 0.98

func slowPort(o *Observations, side scenarios.Side) *finding {
	rate, other := o.portRate(side), o.portRate(side.Other())
	if rate == 0 || rate >= o.Case.Failure.Wanted || other > 0 && other < rate {
		return nil
	}
	end := o.Case.Endpoints.Get(side)
	return o.blame(results.CauseLinkDegraded, side, "%s runs at %s, which is less than the limit.",
		portOf(end), units.BitRate(rate)).
		because(fmt.Sprintf("the port of %s runs at %s", o.name(side.Other()), units.BitRate(other))).
		fix(advice("If it should be faster, check its cable and its switch port. If not, lower the limit."), rateCheck(end))
}

// rateCheck is the command that shows a port's rate.
func rateCheck(end results.Endpoint) string {
	if end.LinkLayer == ibv.InfiniBand {
		return command("ibstat %s %s", end.Device, fmt.Sprint(end.Port))
	}
	return command("sudo ethtool %s", end.Netdev)
}

// slowSlot also holds for a card whose PCIe link is at its best, and still too slow.
func slowSlot(o *Observations, side scenarios.Side) *finding {
	const payloadShare = 0.85 // PCIe's own headers take the rest.
	if !o.Case.missedBandwidth() || o.loopbackMeets(side) {
		return nil
	}
	if f, found := o.fromDoctor(results.CausePCIeDegraded, o.node(side)); found {
		return &finding{f, side}
	}
	seen, _ := find(o.Hosts, func(h doctor.Observation) bool { return h.Node == o.node(side) })
	name := o.Case.Endpoints.Get(side).Device
	device, _ := find(seen.Snapshot.Devices, func(d host.Device) bool { return d.Name == name })
	link := optional.Or(device.PCI, host.PCI{}).PCILink
	most := link.Gigabits() * 1e9 / 8 * payloadShare
	if most == 0 || most >= o.Case.Failure.Wanted {
		return nil
	}
	return o.blame(results.CausePCIeDegraded, side, "The PCIe link of %s carries about %s, which is less than the limit.",
		device.Name, units.BitRate(most)).
		because(fmt.Sprintf("%s runs at %g GT/s x%d", link.Address, link.Speed, link.Width)).
		fix(advice("If that is the best that the card and its slot can do, set a lower limit with --min-bandwidth."))
}

// smallMTU holds where the headers of the packets leave little or no room for the limit, and larger packets would.
func smallMTU(o *Observations) *finding {
	const largestMTU = 4096
	a, b := o.Case.Endpoints.A, o.Case.Endpoints.B
	// On Ethernet: its framing and gap, IPv4, UDP, BTH and ICRC. On InfiniBand: framing, LRH, BTH and both CRCs.
	headers := map[ibv.LinkLayer]float64{ibv.Ethernet: 82, ibv.InfiniBand: 28}[a.LinkLayer]
	if a.LinkLayer == ibv.Ethernet && !a.IP().Is4() {
		headers += 20
	}
	rate := min(o.portRate(sideA), o.portRate(sideB))
	ceiling := func(mtu int) float64 { return rate * float64(mtu) / (float64(mtu) + headers) }
	mtu := min(a.ActiveMTU, b.ActiveMTU, int(optional.Or(o.Settings.MTU, largestMTU)))
	wanted, measured := o.Case.Failure.Wanted, o.Case.Failure.Measured
	const nearCeiling = 0.8
	if overTCP(a) || ceiling(mtu)*nearlyAll >= wanted || ceiling(largestMTU)*nearlyAll < wanted ||
		measured < nearCeiling*ceiling(mtu) {
		return nil
	}
	side := sideA
	if b.ActiveMTU < a.ActiveMTU {
		side = sideB
	}
	f := o.blame(results.CauseSmallMTU, side, "At a path MTU of %d, headers leave room for only %s.",
		mtu, units.BitRate(ceiling(mtu))).
		because(fmt.Sprintf("the active MTU is %d on %s and %d on %s",
			a.ActiveMTU, o.name(sideA), b.ActiveMTU, o.name(sideB)))
	switch end := o.Case.Endpoints.Get(side); {
	case mtu < end.ActiveMTU:
		return f.fix(advice("Leave out the setting mtu, or raise it."))
	case end.LinkLayer == ibv.Ethernet:
		return f.fix(advice("On both nodes, and on every switch between them:"),
			command("sudo ip link set dev %s mtu 4200", end.Netdev))
	default:
		return f.fix(advice("Raise the MTU in the subnet manager's settings for these ports."))
	}
}

// retried holds where the counters, which other jobs move too, rose often enough to matter to this traffic.
func retried(o *Observations, side scenarios.Side) *finding {
	const messagesPerEvent, longWait = 1000, 0.05
	sent := o.Case.Tallies.Get(o.Case.Failure.Side)
	heldUp := sent.LongestWait.Seconds() > longWait*sent.Elapsed.Seconds()
	matters := func(kind provider.CounterKind) bool {
		events := o.rise(side, kind)
		return events > 0 && (heldUp || events*messagesPerEvent >= uint64(sent.Completed))
	}
	switch {
	// rxe counts the retry after an RNR wait among those after a loss.
	case matters(provider.CounterNotReady):
		return o.blame(results.CauseReceiverNotReady, o.Case.Failure.Side.Other(),
			"Messages found no receive posted, and waited to be sent again.").
			fix(advice("Post more receives (recv_depth), or lower min_rnr_timer."))
	case !matters(provider.CounterLoss):
		return nil
	}
	for _, end := range results.Sides() {
		if o.rise(end, provider.CounterPhysical) > 0 {
			return o.blame(results.CauseLinkErrors, end, "The link damaged packets, which had to be sent again.").
				fix(portCheck(o.Case.Endpoints.Get(end)), advice("Reseat or replace the cable."))
		}
	}
	// A software device answers only when it gets the CPU, and a sender retries after a late answer as after none.
	if f := slowSoftware(o); f != nil {
		return f.because("packets were sent again, which follows from a late answer as well as from a loss")
	}
	return o.blame(results.CausePacketLoss, o.slowerEnd(), "Packets went unanswered, and were sent again.").
		fix(advice("Look for loss on the path, or for a delay longer than the QP's timeout:"),
			"verbstress diagnose --peer HOST")
}

// paused needs a steady stream of pause frames, since a lossless fabric sends some whenever it is full.
func paused(o *Observations, side scenarios.Side) *finding {
	const leastPerSecond = 1000
	lasted := max(o.Case.Tallies.Get(o.Case.Failure.Side).Elapsed, time.Second)
	i := slices.IndexFunc(o.Counters.Get(side), func(c results.CounterChange) bool {
		return o.Case.provider(side).KindOf(c.Name) == provider.CounterPause &&
			float64(c.Delta) >= leastPerSecond*lasted.Seconds()
	})
	if i < 0 {
		return nil
	}
	moved := o.Counters.Get(side)[i]
	f := o.blame(results.CauseCongestion, side, "Flow control kept pausing the traffic.").
		because(fmt.Sprintf("%s on %s rose by %d, counting every job on the port", moved.Name, o.name(side), moved.Delta))
	if strings.Contains(moved.Name, "tx") {
		return f.fix(advice("This host sent the pauses, so it takes data in too slowly. Check its PCIe link and memory."),
			"verbstress doctor")
	}
	return f.fix(advice("The switch sent the pauses. Look for a full link or a slow receiver beyond it."))
}

func farFromDevice(o *Observations, side scenarios.Side) *finding {
	placed := o.Case.Evidence.Get(side).Placement
	node, far := placed.FarNUMANode()
	if !far || o.loopbackMeets(side) {
		return nil
	}
	return o.blame(results.CauseFarNUMANode, side, "The worker ran on NUMA node %d, and %s is on node %d.",
		node, o.Case.Endpoints.Get(side).Device, *placed.DeviceNUMANode).
		fix(advice("Let the agent, or its batch job, use the cores near the device:"),
			command("numactl --cpunodebind=%s verbstress serve", *placed.DeviceNUMANode))
}

// slowSoftware holds for a software device that is too slow by itself.
func slowSoftware(o *Observations) *finding {
	for _, side := range []scenarios.Side{o.slowerEnd(), o.slowerEnd().Other()} {
		if end := o.Case.Endpoints.Get(side); end.IsSoftware() && o.loopbackMisses(side) {
			return o.blame(results.CauseCPULimited, side,
				"The CPU does the work of %s, and misses the limit even when that port talks to itself.", end.Device).
				fix(advice("Free the host's CPUs, or set a limit that suits a device without hardware."))
		}
	}
	return nil
}

// busySender holds for a sender that never waited for its device.
func busySender(o *Observations) *finding {
	sender := o.Case.Failure.Side
	own := results.Traffic{Sides: results.Pair[results.Tally]{A: o.Case.Tallies.Get(sender)}}
	if !o.Case.missedBandwidth() || !results.Measure(own).CPULimited {
		return nil
	}
	return o.blame(results.CauseCPULimited, sender, "The sender could not post fast enough to keep the device busy.").
		because(fmt.Sprintf("it waited for the device for only %s of %s",
			units.Duration(own.Sides.A.Idle), units.Duration(own.Sides.A.Elapsed))).
		fix(advice("Use larger messages, or more of threads, post_list and signal_every, or turn verify off."))
}
