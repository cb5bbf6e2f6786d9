package search

import (
	"verbstress/internal/engine/plan"
	"verbstress/results"
	"verbstress/scenarios"
)

const (
	// mostPinned bounds what one end of a link registers, over all its regions.
	mostPinned = 64 << 20
	// largeInline stands for the inline limit, which only a QP can tell.
	largeInline = 1000
	// A traffic step sends about this many packets at most: on a software device, and on an adapter.
	softwarePackets, hardwarePackets = 96, 16384
)

// limits is all that generation knows of the nodes.
type limits struct {
	route plan.Route
	// kernels holds each node's release.
	kernels results.Pair[string]
	// pinned is how many bytes one end of a link may register.
	pinned int64
	// site holds the connection settings that the user gave.
	site scenarios.Attributes
	// meetKnown lets scenarios meet the known bugs of the devices.
	meetKnown bool
}

func limitsOf(nodes results.Pair[results.Node], route plan.Route, site scenarios.Attributes) limits {
	l := limits{route: route, pinned: mostPinned, site: site}
	l.kernels.A, l.kernels.B = nodes.A.Kernel, nodes.B.Kernel
	for _, memlock := range []int64{nodes.A.Memlock, nodes.B.Memlock} {
		if memlock >= 0 {
			l.pinned = min(l.pinned, memlock/4) // Two links may be up at once, and their queues are pinned too.
		}
	}
	return l
}

func (l limits) mtu() int {
	if l.site.MTU != nil {
		return int(*l.site.MTU)
	}
	return min(l.route.A.Port.ActiveMTU, l.route.B.Port.ActiveMTU)
}

func (l limits) packets() int {
	if l.route.A.Endpoint().IsSoftware() || l.route.B.Endpoint().IsSoftware() {
		return softwarePackets
	}
	return hardwarePackets
}

func (l limits) sges(op scenarios.Op) int {
	a, b := l.route.A.Device, l.route.B.Device
	most := min(a.MaxSGE, b.MaxSGE, 64)
	if op == scenarios.OpRead {
		most = min(most, a.MaxReadSGE, b.MaxReadSGE)
	}
	return max(most, 1)
}

func (l limits) iWARP() bool { return l.route.A.Device.IWARP }

func (l limits) hasWR() bool { return !l.route.A.Provider().LacksWR && !l.route.B.Provider().LacksWR }

func (l limits) reads() int {
	a, b := l.route.A.Device, l.route.B.Device
	return min(a.MaxReadsOut, a.MaxReadsIn, b.MaxReadsOut, b.MaxReadsIn, 255)
}

// allow says whether the devices have room for the steps, as the runner would plan them, and no known bug in them.
func (l limits) allow(all steps) bool {
	uses := plan.Uses(all)
	for _, step := range walk(all) {
		if step.Connect == nil {
			continue
		}
		link, err := plan.NewLink(*step.Connect, uses[step.Connect], l.route, largeInline)
		unaddressed := step.Connect.Via == scenarios.ViaCM && (!l.route.A.IP().IsValid() || !l.route.B.IP().IsValid())
		if err != nil || unaddressed || l.meetsKnownBug(step.Connect, uses[step.Connect]) {
			return false
		}
		for _, use := range uses[step.Connect] {
			if link.Supports(use) != nil {
				return false
			}
		}
		for _, side := range results.Sides() {
			spec := link.Specs.Of(side)
			spec.Plan.QPs = link.QPs
			pinned := int64(spec.Plan.Bytes()) * int64(spec.MRs)
			if pinned > l.pinned || spec.SRQ && spec.SendSGEs > l.route.Of(side).Device.MaxSRQSGE {
				return false
			}
		}
	}
	return true
}
