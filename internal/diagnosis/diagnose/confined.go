package diagnose

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"verbstress/internal/engine"
	"verbstress/internal/node/host"
	"verbstress/internal/node/protocol"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// lookAtWorkers leaves out what an agent cannot tell.
func (r *prober) lookAtWorkers(ctx context.Context) {
	for side, node := range r.testbed.Nodes.All() {
		if seen, err := engine.Ask(ctx, node, protocol.Confinement, protocol.Nothing{}); err == nil {
			r.Workers.Set(side, &seen)
		}
	}
}

// confinement falls back on the agent's memlock limit, which a worker inherits.
func (o *Observations) confinement(side scenarios.Side) host.Confinement {
	return optional.Or(o.Workers.Get(side), host.Confinement{Memlock: o.Nodes.Get(side).Memlock})
}

// ownFailures leaves out the probes beside a failed case, which may hit a limit only because the case still holds
// its objects.
func (o *Observations) ownFailures() []results.Observation {
	if o.Case != nil {
		return o.failures()[:1]
	}
	return o.failures()
}

// objectsFor is generous: each QP may come with an address handle, a CQ, a channel and its regions.
func objectsFor(qps, regions int) int { return (max(qps, 1) + 1) * (regions + 7) }

// cgroupHit needs a limit that the link could have reached, since mlx5's firmware also answers EAGAIN when it runs out.
func cgroupHit(o *Observations, side scenarios.Side) *finding {
	needed, device := objectsFor(1, 1), ""
	if o.Case != nil {
		needed, device = o.Case.Objects, o.Case.Endpoints.Get(side).Device
	} else if len(o.Paths) > 0 {
		device = o.Paths[0].Endpoints.Get(side).Device
	}
	seen, refused := find(o.ownFailures(), func(s results.Observation) bool {
		return s.Side == side && s.Errno == "EAGAIN"
	})
	for _, limit := range o.confinement(side).Cgroups {
		room, what := limit.Most-limit.InUse, "QPs, CQs, regions and other objects"
		if limit.Resource == host.CgroupHandles {
			what = "open handles"
		}
		evidence := o.saw(seen)
		switch {
		case o.NoPorts != nil && o.NoPorts.Node == o.node(side) && o.NoPorts.Cause == results.CauseNoDevice &&
			room <= 0 && o.cannotOpen(side, limit.Device):
			evidence = o.NoPorts.Error()
		case !refused || limit.Device != device || room >= needed || limit.Resource == host.CgroupHandles && room > 0:
			continue
		}
		return o.blame(results.CauseCgroupLimit, side, "The process's cgroup allows only %d %s on %s.",
			limit.Most, what, limit.Device).
			because(evidence, fmt.Sprintf("%s has %s=%d, of which %d are in use now",
				limit.File, limit.Resource, limit.Most, limit.InUse)).rulingOut(notThePath).
			fix(advice("Raise the limit where the job or container is defined, or for this group alone:"),
				command("echo %s | sudo tee %s", limit.Device+" "+limit.Resource+"=max", limit.File))
	}
	return nil
}

func (o *Observations) cannotOpen(side scenarios.Side, name string) bool {
	return slices.ContainsFunc(o.Nodes.Get(side).Devices, func(d results.Device) bool {
		return d.Name == name && d.Problem != ""
	})
}

// addressHidden says that a port's address is on none of the interfaces that the worker can see. A RoCE port has a
// GID only while some interface has that address, so there the interface must be in another namespace.
func (o *Observations) addressHidden(side scenarios.Side, end results.Endpoint) bool {
	port, known := o.port(side, end)
	if end.LinkLayer != ibv.Ethernet || overTCP(end) {
		return known && o.confinement(side).OwnNetwork && len(port.Addresses) == 0
	}
	return !linkLocal(end) && slices.ContainsFunc(port.GIDs, func(e ibv.GIDEntry) bool { return e.GID == end.GID }) &&
		!slices.ContainsFunc(port.Addresses, func(own netip.Prefix) bool { return own.Addr() == end.IP() })
}

// tryThroughCM is for a RoCE path that works although an address is hidden, as it does on a mainline kernel.
func (r *prober) tryThroughCM(ctx context.Context, on target) {
	_, hidden := findSide(func(side scenarios.Side) bool { return r.addressHidden(side, on.Endpoints.Get(side)) })
	if hidden && r.Case == nil && on.works() && on.Endpoints.A.LinkLayer == ibv.Ethernet {
		p := r.pingPong(on, ThroughCM, smallSize)
		p.connect.Via = scenarios.ViaCM
		r.tryAside(ctx, on, p)
	}
}

func (o *Observations) blameNamespace(side scenarios.Side, summary string, args ...any) *finding {
	return o.blame(results.CauseNetworkNamespace, side, summary, args...).
		fix(advice("Give the container the host's network (docker --network host, or hostNetwork: true), "+
			"or an interface and address of its own on this adapter. To see what it has, run these inside it:"),
			"ip -brief address", "rdma link show")
}

// addressRefused explains a call that failed for an address which the worker cannot see.
func (o *Observations) addressRefused(seen results.Observation, ends results.Pair[results.Endpoint]) *finding {
	if seen.Errno != "EADDRNOTAVAIL" && seen.Errno != "ENODEV" || !o.addressHidden(seen.Side, ends.Get(seen.Side)) {
		return nil
	}
	end := ends.Get(seen.Side)
	return o.blameNamespace(seen.Side, "The address of %s is outside the process's network namespace.", portOf(end)).
		because(o.saw(seen), fmt.Sprintf("the process on %s has no interface with the address of GID %d of %s",
			o.name(seen.Side), end.GIDIndex, portOf(end))).rulingOut("the path, which has no part in this call")
}

func inAnotherNamespace(o *Observations) *finding {
	if o.Case != nil {
		if f := o.addressRefused(o.Case.Failure, o.Case.Endpoints); f != nil {
			return f
		}
	}
	if len(o.Paths) > 0 {
		for _, seen := range o.probeFailures(o.Paths[:1]) {
			if f := o.addressRefused(seen, o.Paths[0].Endpoints); f != nil {
				return f
			}
		}
	}
	return eitherSide(portsOutsideNamespace)(o)
}

// portsOutsideNamespace explains a node that has no port to use.
func portsOutsideNamespace(o *Observations, side scenarios.Side) *finding {
	none, worker := o.NoPorts, o.confinement(side)
	if none == nil || none.Node != o.node(side) || !worker.OwnNetwork {
		return nil
	}
	// An iWARP port names its interface even in a namespace that lacks it, so only an address shows that it is there.
	seesAddress := slices.ContainsFunc(o.Nodes.Get(side).Devices, func(d results.Device) bool {
		return slices.ContainsFunc(d.Ports, func(p results.Port) bool {
			return len(p.Addresses) > 0 || p.LinkLayer != ibv.Ethernet
		})
	})
	switch {
	case none.Cause == results.CauseNoDevice && worker.Exclusive:
		return o.blameNamespace(side, "The process is in a network namespace that has not been given the RDMA device.").
			because(none.Error(), "the kernel's RDMA namespace mode is exclusive, so a device shows in one namespace only").
			fix(advice("On the host, move the device into the namespace, or give the container the host's network:"),
				"sudo rdma dev set DEVICE netns NAMESPACE")
	case none.Cause == results.CauseGIDUnusable && !seesAddress:
		return o.blameNamespace(side, "The process is in a network namespace in which no RDMA port has an address.").
			because(none.Error())
	}
	return nil
}

// onlyCMFails gives a warning, since a program that swaps addresses by itself works there.
func (o *Observations) onlyCMFails(p *Path) []results.Finding {
	m := p.aside(ThroughCM, sideA)
	if !m.refused() {
		return nil
	}
	f := o.addressRefused(*m.Failure, p.Endpoints)
	if f == nil {
		return nil
	}
	f.Severity = results.SeverityWarning
	f.Summary += " Programs that connect through librdmacm fail, and those that swap addresses themselves work."
	return []results.Finding{f.because(o.report(p, SmallRC)...).Finding}
}
