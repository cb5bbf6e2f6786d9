package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"verbstress/internal/engine/plan"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// pathRules read the probes over one path.
var pathRules = []func(*Observations, *Path) *finding{
	probeCorrupted, unsuitableGID, settingBlocks, noSharedPartition, tooFewHops, noRoute, arpFlux, unresolved,
	shortPacketsDropped, blocked, blackHole, congested, lossy, ownMTUsFail, timersTooShort,
}

func probeCorrupted(o *Observations, p *Path) *finding {
	for _, m := range p.Measures {
		if f := o.corruption(optional.Or(m.Failure, results.Observation{})); f != nil {
			return f
		}
	}
	return nil
}

// unsuitableGID does not blame a well-chosen GID for a filter that spares another address family.
func unsuitableGID(o *Observations, p *Path) *finding {
	if !p.blocked() {
		return nil
	}
	blame := func(side scenarios.Side) *finding {
		return o.blame(results.CauseGIDUnusable, side, "These GIDs do not reach each other.").
			because(o.report(p, SmallUD, SmallRC)...)
	}
	better, ok := find(o.Paths, func(other *Path) bool { return other.samePorts(p) && other.Preferred && other.works() })
	if ok && !p.Preferred {
		side := sideA
		if p.Endpoints.A == better.Endpoints.A {
			side = sideB
		}
		return blame(side).rulingOut("the ports and the cable: traffic passes between " + o.ends(better)).
			fix(advice("Give the application GID index %d on %s and %d on %s.",
				better.Endpoints.A.GIDIndex, o.name(sideA), better.Endpoints.B.GIDIndex, o.name(sideB)))
	}
	for _, side := range results.Sides() {
		setUp, ok := o.fromDoctor(results.CauseGIDUnusable, o.node(side))
		if end := p.Endpoints.Get(side); ok && (linkLocal(end) || end.GIDType == ibv.GIDRoCEv1) {
			return blame(side).because(setUp.Summary).fix(setUp.Fix)
		}
	}
	return nil
}

func settingBlocks(o *Observations, p *Path) *finding {
	m, ok := find(p.Measures, func(m Measure) bool { return m.Test == Without && m.passed() })
	if !ok {
		return nil
	}
	f := o.blame(results.CausePathBlocked, o.likelierEnd(sideA),
		"The path drops traffic with the application's %s, and carries it without.", m.Setting).
		because(o.report(p, SmallUD, SmallRC, Without)...).
		rulingOut("the ports, the GIDs and the peer, which are the same in the probe that passed").
		fix(advice("Correct the application's %s, or have the switches and filters carry that class.", m.Setting))
	switch m.Setting {
	case "hop_limit":
		f.fix(advice("Set the application's hop limit to 64.")).Cause = results.CauseHopLimit
	case "pkey":
		f.Cause = results.CausePKeyMismatch
		f.fix(advice("At least one of the two ports must be a full member of the partition."))
	}
	return f
}

// noSharedPartition blames side b, unless it is side a that has no full membership of the default partition.
func noSharedPartition(o *Observations, p *Path) *finding {
	a, _ := o.port(sideA, p.Endpoints.A)
	b, _ := o.port(sideB, p.Endpoints.B)
	if !p.blocked() || a.LinkLayer != ibv.InfiniBand || len(a.PKeys) == 0 || len(b.PKeys) == 0 ||
		slices.ContainsFunc(a.PKeys, func(key ibv.PKeyEntry) bool { return plan.Admits(b, key) }) {
		return nil
	}
	side, limitedDefault := sideB, ibv.PKeyEntry{Key: 0x7fff}
	if plan.Admits(b, limitedDefault) {
		side = sideA
	}
	keysOn := func(side scenarios.Side, port results.Port) string {
		var keys []string
		for _, entry := range port.PKeys {
			keys = append(keys, fmt.Sprintf("%#04x", entry.Key))
		}
		return fmt.Sprintf("the P_Keys on %s are %s", o.name(side), strings.Join(keys, ", "))
	}
	return o.blame(results.CausePKeyMismatch, o.likelierEnd(side),
		"The two ports share no partition in which either is a full member.").
		because(o.report(p, SmallUD, SmallRC)...).because(keysOn(sideA, a), keysOn(sideB, b)).
		fix(advice("Have the subnet manager put both ports in one partition, with at least one as a full member."))
}

// howBlocked says what does not get through, at which end to look, and whether the other direction passes.
func (o *Observations) howBlocked(p *Path) (summary string, at scenarios.Side, oneWay bool) {
	out, back := p.measure(SmallUD, sideA), p.measure(SmallUD, sideB)
	if !out.cut() {
		out, back = back, out
	}
	switch {
	case !out.cut():
		return "RC traffic does not get through.", o.likelierEnd(sideB), false
	case back.cut():
		return "Nothing gets through, either way.", o.likelierEnd(sideB), false
	case out.Failure != nil && out.Failure.Side == out.From:
		return o.name(out.From) + " cannot send: its own stack refuses the packets.", out.From, back.passed()
	}
	return "Nothing gets through " + o.way(out.From) + ".", o.likelierEnd(out.From.Other()), back.passed()
}

func blocked(o *Observations, p *Path) *finding {
	small, _ := find(p.Measures, func(m Measure) bool { return m.failed() && (m.Test == SmallUD || m.Test == SmallRC) })
	if !p.blocked() || small.refused() && !neverConnected(*small.Failure) {
		return nil
	}
	summary, at, oneWay := o.howBlocked(p)
	if p.measure(SmallRC, sideA).passed() {
		summary += " That holds only for UD: RC passes."
	}
	f := o.blame(results.CausePathBlocked, at, "%s", summary).because(o.report(p, SmallUD, SmallRC, Without)...)
	if oneWay {
		f.rulingOut("the other direction, which loses nothing")
	}
	f.because(o.routers(p)...).rulingOut("a port that is down, and a dead peer")
	if p.aside(FullUD, sideA).Lost+p.aside(FullUD, sideB).Lost > 0 {
		f.rulingOut("the size of the packets: small and full ones are lost alike")
	}
	if resolved(p.Neighbours.A) && resolved(p.Neighbours.B) {
		f.rulingOut("address resolution: each side has an entry for its next hop")
	}
	if other, ok := find(o.Paths, (*Path).works); ok && other != o.Paths[0] {
		f.because("traffic does pass between " + o.ends(other))
	}
	look := "Look for a rule that drops UDP port 4791, here and on the switches between:"
	if overTCP(p.Endpoints.A) {
		f.Summary = "No TCP connection gets through between the two ports."
		look = "iWARP uses TCP ports that the kernel picks. Look for a rule that drops them, here and on the switches:"
	}
	if p.Endpoints.A.LinkLayer != ibv.InfiniBand {
		return f.fix(advice("%s", look), "sudo nft list ruleset", "sudo iptables-save")
	}
	from, to := int(p.Endpoints.Get(at.Other()).LID), int(p.Endpoints.Get(at).LID)
	return f.fix(
		advice("Check that the subnet manager knows %s by the LID that it reports, and follow the route:", f.Node),
		command("sudo saquery NR %s", to), command("sudo ibtracert %s %s", from, to))
}

func blackHole(o *Observations, p *Path) *finding {
	m, ok := find(p.Measures, func(m Measure) bool {
		return m.Test == LoadUD && m.cut() && m.Failure == nil || m.Test == LargeRC && m.failed() && p.losesLargeSegments() ||
			p.Edge != nil && m.Test == p.Edge.Test && m.From == p.Edge.From
	})
	if !ok {
		return nil
	}
	way := o.way(m.From)
	f := o.blame(results.CauseMTUBlackhole, o.likelierEnd(m.From.Other()),
		"Large packets %s are dropped, and small ones pass.", way).
		because(o.report(p, SmallUD, SmallRC, LoadUD, LargeRC)...).rulingOut("a blocked path: small messages arrive").
		rulingOut(fmt.Sprintf("the ports' own MTUs, which allow %d bytes", p.activeMTU())).
		fix(advice("Raise the MTU of every switch port, router and tunnel on the way."))
	if p.Edge == nil {
		return f
	}
	largest, end := p.Edge.Largest, p.Endpoints.Get(m.From)
	f.Summary = fmt.Sprintf("Messages of up to %d bytes pass %s, and those of %d are dropped.", largest, way, largest+1)
	if end.GIDType == ibv.GIDRoCEv2 {
		f.because(fmt.Sprintf("the largest IP packet that passed has %d bytes", largest+overhead(end, p.Edge.Test)))
	}
	// An RC packet may have this much more header than the probe's.
	const longerHeader = 12
	if mtu, ok := find([]int{2048, 1024, 512, 256}, func(mtu int) bool { return mtu+longerHeader <= largest }); ok {
		f.fix(f.Fix, advice("Until then, set the application's path MTU to %d.", mtu))
	}
	return f
}

// overhead is what RoCE v2 adds to a payload, from the IP header on.
func overhead(end results.Endpoint, test Test) int {
	const ipv4, ipv6, udp, bth, deth, reth, icrc = 20, 40, 8, 12, 8, 16, 4
	ip, extension := ipv6, reth
	if end.GID.Addr().Is4() {
		ip = ipv4
	}
	if test == LoadUD {
		extension = deth
	}
	return ip + udp + bth + extension + icrc
}

// worstLoss is the probe that lost the largest share, a full-size one if any lost.
func (p *Path) worstLoss() (worst Measure, ok bool) {
	for _, test := range []Test{LoadUD, SmallUD} {
		for _, m := range p.Measures {
			if m.Test == test && m.lossy() && m.lossRate() > worst.lossRate() {
				worst, ok = m, true
			}
		}
		if ok {
			break
		}
	}
	return worst, ok
}

func congested(o *Observations, p *Path) *finding {
	const muchLess = 8
	m, ok := p.worstLoss()
	paced := p.measure(PacedUD, m.From)
	if !ok || paced.Sent < pacedCount || paced.Failure != nil || paced.lossRate()*muchLess > m.lossRate() {
		return nil
	}
	f := o.blame(results.CauseCongestion, m.From.Other(),
		"%.1f%% of the packets %s are lost in bursts, and next to none at %d a second.",
		100*m.lossRate(), o.way(m.From), pacedRate).because(o.report(p, LoadUD, PacedUD)...)
	// Datagrams have no flow control, so a fabric that is lossy by design may drop a burst and still serve RC well.
	if !p.measure(SmallRC, sideA).failed() {
		f.Severity = results.SeverityWarning
	}
	return f.rulingOut("a bad link, which would lose paced packets of the same size too").
		fix(advice("Look for a slower link or a policer on the way, and check flow control for this traffic class."),
			portCheck(p.Endpoints.Get(f.side)))
}

func lossy(o *Observations, p *Path) *finding {
	m, ok := p.worstLoss()
	if !ok {
		return nil
	}
	f := o.packetLoss(p, m.From.Other(), "About %.1f%% of the packets %s are lost.", 100*m.lossRate(), o.way(m.From)).
		because(o.report(p, SmallUD, LoadUD, PacedUD, SmallRC)...).
		rulingOut("a blocked path and an MTU black hole: some packets of each size arrive")
	if p.measure(PacedUD, m.From).Lost > 0 {
		f.rulingOut("the probe's own load: paced packets are lost too")
	}
	return f
}

func (o *Observations) packetLoss(p *Path, receiver scenarios.Side, summary string, args ...any) *finding {
	f := o.blame(results.CausePacketLoss, o.likelierEnd(receiver), summary, args...)
	return f.fix(
		advice("Look for errors and drops on both hosts' ports and on the switches between, then replace that cable."),
		portCheck(p.Endpoints.Get(f.side)))
}

func ownMTUsFail(o *Observations, p *Path) *finding {
	m, ok := find(p.Measures, func(m Measure) bool { return m.Test == OwnMTUs && m.failed() })
	if !ok {
		return nil
	}
	small, large := p.Endpoints.Get(m.From), p.Endpoints.Get(m.From.Other())
	return o.blame(results.CauseMTUMismatch, m.From,
		"The active MTU is %d on %s and %d on %s, so a program fails if each end uses its own.",
		small.ActiveMTU, o.name(m.From), large.ActiveMTU, o.name(m.From.Other())).
		because(o.report(p, OwnMTUs, LargeRC)...).fix(raiseMTU(small, large.ActiveMTU)...).
		rulingOut(fmt.Sprintf("the path: writes pass when both ends use %d, as perftest would", small.ActiveMTU))
}

func timersTooShort(o *Observations, p *Path) *finding {
	nominal := func(timeout, retries int) time.Duration {
		return plan.Nominal(ibv.QPAttr{Timeout: uint8(timeout), RetryCount: uint8(retries)})
	}
	timeout, retries := optional.Or(o.Settings.Timeout, patientTimeout), optional.Or(o.Settings.RetryCount, patientRetries)
	side, allowed, gaveUp := sideA, nominal(timeout, retries), p.measure(OwnTimers, sideA).unanswered()
	if o.Case != nil {
		side = o.Case.Failure.Side
		gaveUp = gaveUp || hasStatus(o.Case.Failure, ibv.RetryExceeded) && p.measure(SmallRC, sideA).RoundTrip > allowed
	}
	if !gaveUp || allowed == 0 || allowed >= nominal(patientTimeout, patientRetries) ||
		!p.measure(LargeRC, sideA).passed() || !p.measure(LargeRC, sideB).passed() {
		return nil
	}
	return o.blame(results.CauseTimeoutTooShort, side,
		"With timeout %d and retry_cnt %d a QP gives up after %v, before the answer can come.", timeout, retries, allowed).
		because(o.report(p, OwnTimers, SmallRC, LargeRC)...).
		rulingOut("loss and a blocked path: the same ports pass with longer timers").
		fix(advice("Set the application's timeout to %d or more, and retry_cnt to %d.", patientTimeout, patientRetries))
}
