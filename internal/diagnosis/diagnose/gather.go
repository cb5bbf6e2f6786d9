package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"verbstress/internal/diagnosis/doctor"
	"verbstress/internal/diagnosis/findings"
	"verbstress/internal/engine"
	"verbstress/internal/engine/plan"
	"verbstress/internal/node/host"
	"verbstress/internal/node/protocol"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const (
	// budget leaves time, within 30 s, for the last probe to drain and for the last look at the hosts.
	budget = 22 * time.Second
	// overtime is more for the application's own path, so that a slow host gets an answer late and not never.
	overtime = 40 * time.Second
	// downFor is how long a port must stay down, not to be called flapping. On a slow host that is only a look or two,
	// which could each fall in another outage, so it must also be down at downLooks.
	downFor, downLooks = 3 * time.Second, 10
)

// gather probes a pair of which nothing is known.
func (r *prober) gather(ctx context.Context) {
	var first results.Pair[doctor.Observation]
	var surveying errgroup.Group
	surveying.Go(func() (err error) {
		first, err = surveyBoth(ctx, r.testbed.Nodes)
		return err
	})
	route, ok := r.route(ctx)
	r.err = errors.Join(r.err, surveying.Wait())
	if ok {
		r.probePaths(ctx, route)
	}
	if r.Broken != nil && r.Broken.Kind == scenarios.KindNodeLost {
		return
	}
	if r.Broken == nil {
		r.lookAtWorkers(ctx)
	}
	last := first
	if len(r.Paths) > 0 && slices.ContainsFunc(r.Paths[0].Measures, func(m Measure) bool { return m.Misses > 0 }) {
		last = r.surveyAgain(ctx)
	}
	r.keepHosts(last)
	if len(r.Paths) == 0 {
		return
	}
	for side, end := range r.Paths[0].Endpoints.All() {
		before, after := surveyed(first.Get(side), end).Before, surveyed(last.Get(side), end).After
		r.Counters.Set(side, append(r.Counters.Get(side), host.CounterChanges(before, after)...))
	}
}

func surveyed(seen doctor.Observation, end results.Endpoint) host.Port {
	device, _ := find(seen.Snapshot.Devices, func(d host.Device) bool { return d.Name == end.Device })
	port, _ := find(device.Ports, func(p host.Port) bool { return p.Number == end.Port })
	return port
}

func surveyBoth(ctx context.Context, nodes results.Pair[*engine.Node]) (results.Pair[doctor.Observation], error) {
	var seen results.Pair[doctor.Observation]
	var group errgroup.Group
	for _, side := range results.Sides() {
		group.Go(func() (err error) {
			*seen.Of(side), err = doctor.Survey(ctx, *nodes.Of(side))
			return err
		})
	}
	err := group.Wait()
	return seen, err
}

func (r *prober) surveyAgain(ctx context.Context) results.Pair[doctor.Observation] {
	seen, err := surveyBoth(ctx, r.testbed.Nodes)
	r.err = cmp.Or(r.err, err)
	return seen
}

// keepHosts leaves out the devices that are not wanted, and a host that a worker could not describe.
func (r *prober) keepHosts(surveys results.Pair[doctor.Observation]) {
	for _, side := range results.Sides() {
		seen, wanted := *surveys.Of(side), r.testbed.Wants.Of(side).Devices
		if seen.Snapshot.Time.IsZero() || r.Broken != nil || len(r.Hosts) > 0 && seen.SameHost(r.Hosts[0]) {
			continue
		}
		seen.Verbs = doctor.ViewOf(*r.Nodes.Of(side))
		unwanted := func(d host.Device) bool { return !slices.Contains(wanted, d.Name) }
		if kept := slices.DeleteFunc(slices.Clone(seen.Snapshot.Devices), unwanted); len(kept) > 0 {
			seen.Snapshot.Devices = kept
		}
		r.Hosts = append(r.Hosts, seen)
	}
}

// route reads both nodes and picks the ports as an application would. It gives a port that is down time to come back.
func (r *prober) route(ctx context.Context) (route plan.Route, ok bool) {
	for deadline, looks := time.Now().Add(downFor), 1; r.err == nil; looks++ {
		nodes, err := r.testbed.Inventory(ctx)
		if failure, broken := errors.AsType[*engine.Failure](err); broken {
			r.Broken = &failure.Observation
			break
		}
		r.Nodes, r.err = nodes, err
		if err != nil {
			break
		}
		routes, err := plan.Routes(nodes, r.testbed.Wants, plan.BestRail)
		if err == nil {
			r.CameBack, r.NoPorts = r.NoPorts, nil
			return routes[0], true
		}
		if !errors.As(err, &r.NoPorts) {
			r.err = err
		} else if r.NoPorts.Cause != results.CausePortDown || time.Now().After(deadline) && looks >= downLooks {
			break
		}
		time.Sleep(downFor / 20)
	}
	return route, false
}

// probePaths examines the application's path, and then tries the other GIDs and ports.
func (r *prober) probePaths(ctx context.Context, route plan.Route) {
	if r.CameBack != nil {
		return
	}
	anyGID := only(route)
	anyGID.A.GIDIndex, anyGID.B.GIDIndex = nil, nil
	gids, _ := plan.Candidates(r.Nodes, anyGID) // With none, there are no others to try.
	own := r.addPath(route, only(route))
	own.Preferred = len(gids) > 0 && plan.Endpoints(gids[0]) == own.Endpoints
	r.examine(ctx, own)
	r.lookAtNeighbours(ctx, own)
	if r.linkLost || r.NoPorts != nil && r.NoPorts.Cause == results.CausePortDown {
		r.route(ctx)
		return
	}
	if own.troubled() && !own.blocked() || r.Case != nil && !own.troubled() {
		return
	}
	r.tryThroughCM(ctx, own)
	rails, _ := plan.Routes(r.Nodes, r.testbed.Wants, plan.AllRails)
	slices.SortStableFunc(rails, func(x, y plan.Route) int { return count(plan.OneSubnet(y)) - count(plan.OneSubnet(x)) })
	for _, rail := range rails {
		if !own.samePorts(&Path{Endpoints: plan.Endpoints(rail)}) && !r.stopped() {
			r.tryOther(ctx, r.addPath(rail, only(rail)), own.works())
		}
	}
	r.tryUsualClasses(ctx, own) // These give only notes, so a slow host spends its time on the ports first.
	for i, other := range gids {
		if ends := plan.Endpoints(other); ends != own.Endpoints && linkLocal(ends.A) == linkLocal(ends.B) && !r.stopped() {
			anyGID.A.GIDIndex, anyGID.B.GIDIndex = &other.A.GID.Index, &other.B.GID.Index
			on := r.addPath(other, anyGID)
			on.Preferred = i == 0
			r.tryOther(ctx, on, false)
		}
	}
}

// tryOther looks deeper, if asked, into ports that ought to reach each other and do not.
func (r *prober) tryOther(ctx context.Context, on target, deeper bool) {
	p := r.pingPong(on, Reach, packetsPerMessage*r.mtu(on))
	p.connect.RetryCount = new(hastyRetries)
	failed := r.try(ctx, on, p).failed()
	if r.NoPorts != nil && r.NoPorts.Cause == results.CausePKeyMismatch {
		r.NoPorts = nil // Ports outside the application's partition are not its concern.
	}
	if deeper {
		r.lookAtNeighbours(ctx, on)
	}
	if failed && deeper && on.OneSubnet {
		if _, explained := r.wrongMAC(on.Path); !explained {
			r.examine(ctx, on)
		}
	}
}

func (r *prober) addPath(route plan.Route, wants results.Pair[plan.Want]) target {
	path := &Path{Endpoints: plan.Endpoints(route), OneSubnet: plan.OneSubnet(route), Preferred: true}
	r.Paths = append(r.Paths, path)
	fmt.Fprintln(r.log, findings.Printable("between "+r.ends(path)))
	return target{path, wants}
}

func only(route plan.Route) results.Pair[plan.Want] {
	return results.Pair[plan.Want]{A: route.A.Narrow(), B: route.B.Narrow()}
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

func linkLocal(e results.Endpoint) bool {
	return e.LinkLayer == ibv.Ethernet && e.GID.Addr().IsLinkLocalUnicast()
}

// lookAtNeighbours leaves out what an agent cannot tell. A node that is lost shows in the next probe or survey.
func (r *prober) lookAtNeighbours(ctx context.Context, on target) {
	ends, oneHost := on.Endpoints, r.testbed.Nodes.A.Greeting.BootID == r.testbed.Nodes.B.Greeting.BootID
	if !on.troubled() && on.OneSubnet || ends.A.GIDType != ibv.GIDRoCEv2 && !overTCP(ends.A) || oneHost {
		return
	}
	if _, wrong := r.wrongMAC(on.Path); wrong {
		return // An earlier look caught an entry that may have been mended since.
	}
	for _, side := range results.Sides() {
		look := func(netdev string) host.NeighbourView {
			request := protocol.NeighbourRequest{Netdev: netdev, Peer: ends.Of(side.Other()).IP()}
			view, _ := engine.Ask(ctx, *r.testbed.Nodes.Of(side), protocol.Neighbour, request)
			return view
		}
		*on.Neighbours.Of(side), *on.MACs.Of(side) = look(ends.Of(side).Netdev), map[string]string{}
		if !on.troubled() {
			continue
		}
		for _, device := range r.Nodes.Of(side).Devices {
			for _, port := range device.Ports {
				if mac := look(port.Netdev).MAC; mac != "" {
					(*on.MACs.Of(side))[mac] = port.Netdev
				}
			}
		}
	}
}
