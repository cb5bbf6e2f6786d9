package engine

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"verbstress/internal/engine/plan"
	"verbstress/internal/node/protocol"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// trafficRun is one run of a traffic step, on each of its links at once.
type trafficRun struct {
	x     *execution
	at    place
	step  *scenarios.Step
	flows []*flowRun
	// intervals is nil for traffic that is too short or too often run to have them.
	intervals *intervals
}

func (x *execution) traffic(at place, step *scenarios.Step) error {
	t := &trafficRun{x: x, step: step}
	at.traffic = t
	t.at = at
	if !at.beside && !at.repeated {
		t.intervals = &intervals{}
	}
	var links []*link
	for _, name := range step.Traffic.AllLinks() {
		l, err := x.links.named(name)
		if err == nil {
			err = l.Supports(step)
		}
		if err != nil {
			return err
		}
		links = append(links, l)
	}
	if x.BeforeTraffic != nil {
		x.BeforeTraffic()
	}
	for _, l := range links {
		flow, err := t.newFlowRun(l)
		if err != nil {
			return err
		}
		t.flows = append(t.flows, flow)
	}
	t.start()
	err := t.run()
	for _, flow := range t.flows {
		x.totals.finish(flow, isFailure(flow.err) || len(t.flows) == 1 && isFailure(err))
	}
	if err == nil && at.stop.Err() != nil {
		return errInterrupted
	}
	return err
}

func (t *trafficRun) start() {
	for _, flow := range t.flows {
		if t.x.totals.start(flow) {
			t.resolveParams(flow.link)
		}
	}
	if t.intervals != nil {
		t.intervals.began, t.intervals.since = time.Now(), time.Now()
	}
}

// resolveParams puts a number to any parameter that stands for the step's size, such as mtu+1.
func (t *trafficRun) resolveParams(l *link) {
	size := t.step.Traffic.Size
	for name, value := range t.x.scenario.Params {
		if size != nil && size.From != "" && string(value) == size.String() {
			t.x.log.amend(func(outcome *results.Outcome) {
				if outcome.Params == nil {
					outcome.Params = scenarios.Params{}
				}
				outcome.Params[name] = scenarios.Value(strconv.Itoa(l.Length(*size)))
			})
		}
	}
}

// run stops everything at a link's failure, unless the step expects one: the scenario then asks how the others fare.
func (t *trafficRun) run() error {
	if err := together(t.flows, (*flowRun).begin); err != nil {
		t.flows[0].err = err
		t.steer(protocol.SteerAbandon)
		return err
	}
	release := onStop(t.at.stop, func() { t.steer(protocol.SteerStop) })
	duringCtx, stopDuring := context.WithCancel(t.at.stop)
	defer stopDuring()
	var during sync.WaitGroup
	var duringErr error
	if len(t.step.During) > 0 {
		during.Go(func() { duringErr = t.runDuring(duringCtx) })
	}
	var failures atomic.Int64
	err := together(t.flows, func(flow *flowRun) error {
		return flow.run(sync.OnceFunc(func() {
			count := int(failures.Add(1))
			if count == len(t.flows) || !t.at.expecting {
				stopDuring()
			}
			if count == 1 && !t.at.expecting {
				t.steer(protocol.SteerStop, flow)
			}
		}))
	})
	during.Wait()
	release()
	if err = worse(err, duringErr); err != nil {
		return err
	}
	return together(t.flows, (*flowRun).judgeLoss)
}

// runDuring starts once every link has posted.
func (t *trafficRun) runDuring(stop context.Context) error {
	for _, flow := range t.flows {
		select {
		case <-flow.posting:
		case <-stop.Done():
		}
	}
	at := t.at
	at.stop, at.beside = stop, true
	err := t.x.steps(at, t.step.During)
	if err != nil {
		t.steer(protocol.SteerStop)
	} else if planned := t.flows[0].ends[0].flow; planned.Iters == 0 && planned.Duration == 0 {
		t.steer(protocol.SteerFinish)
	}
	return err
}

func (t *trafficRun) steer(how protocol.Steering, except ...*flowRun) {
	_ = together(t.flows, func(flow *flowRun) error {
		for _, e := range flow.ends {
			if !e.isGone() && !slices.Contains(except, flow) {
				e.steer(flow.at, how)
			}
		}
		return nil
	})
}

// describe adds what the traffic knows to a failure that came during it. The run may be nil.
func (t *trafficRun) describe(seen *results.Observation) {
	if t == nil {
		return
	}
	flow := t.flows[max(slices.IndexFunc(t.flows, func(r *flowRun) bool { return r.link.step == seen.ConnectStep }), 0)]
	seen.Size = new(int64(flow.ends[0].flow.Largest()))
	outOfRetries := seen.Status != nil && *seen.Status == ibv.RetryExceeded
	if end := flow.link.end(seen.Side); end != nil && outOfRetries && !flow.link.IWARP() {
		seen.Nominal = plan.Nominal(end.attr)
	}
}
