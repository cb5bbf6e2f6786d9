package diagnose

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"verbstress/internal/diagnosis/findings"
	"verbstress/internal/engine"
	"verbstress/internal/engine/plan"
	"verbstress/internal/optional"
	"verbstress/results"
	"verbstress/scenarios"
)

// prober gathers observations. Once it has stopped, every further probe is left out.
type prober struct {
	Observations
	testbed *engine.Testbed
	log     io.Writer
	// addressing is what each side of every probe is given.
	addressing results.Pair[scenarios.Attributes]
	// until is when the last probe must end, but for overtime.
	until time.Time
	// records are the probes that ran to their end.
	records []results.CaseRecord
	// failedProbes holds the probes that failed, so that one can be tried again in another traffic class.
	failedProbes map[probeKey]probe
	// linkLost is set once a port has gone down under a probe, after which probes would only measure that.
	linkLost bool
	// err is trouble of the harness's own.
	err error
}

func newProber(p *engine.Testbed, settings scenarios.Attributes, log io.Writer) *prober {
	r := &prober{testbed: p, log: log, until: time.Now().Add(budget), failedProbes: map[probeKey]probe{}}
	r.Settings = settings
	r.addressing.A, r.addressing.B = plan.Addressing(settings), plan.Addressing(settings)
	for _, side := range results.Sides() {
		node := *p.Nodes.Of(side)
		*r.Nodes.Of(side) = results.Node{Name: node.Name, Memlock: node.Greeting.Memlock}
	}
	return r
}

func (r *prober) stopped() bool {
	return r.err != nil || r.linkLost || r.stoppedEarly()
}

// probe is one link, and one run of traffic over it.
type probe struct {
	test    Test
	setting string
	// class, if set, takes the place of the application's traffic class.
	class   *int
	connect scenarios.Connect
	traffic scenarios.Traffic
}

type probeKey struct {
	path *Path
	test Test
	from scenarios.Side
}

// target is a path, and the wants that select it.
type target struct {
	*Path
	wants results.Pair[plan.Want]
}

// try adds a probe's measure to the path's own.
func (r *prober) try(ctx context.Context, on target, p probe) Measure {
	m := r.settle(ctx, on, p, &on.Measures)
	if m.failed() {
		r.failedProbes[probeKey{on.Path, m.Test, m.From}] = p
	}
	return m
}

func (r *prober) tryAside(ctx context.Context, on target, p probe) Measure {
	return r.settle(ctx, on, p, &on.Asides)
}

// settle runs a probe until it has passed at once, passed twice, or missed often enough to be blamed.
func (r *prober) settle(ctx context.Context, on target, p probe, into *[]Measure) Measure {
	m := r.attempt(ctx, on, p, Measure{})
	for m.Misses > 0 && !m.failed() && m.Tries-m.Misses < missesToBlame && !r.stopped() {
		m = r.attempt(ctx, on, p, m)
	}
	return r.keep(m, into)
}

func (r *prober) keep(m Measure, into *[]Measure) Measure {
	if m.Tries > 0 {
		*into = append(*into, m)
		fmt.Fprintln(r.log, findings.Printable(r.tell(m)))
	}
	return m
}

// attempt runs a probe once, and adds what it showed to m.
func (r *prober) attempt(ctx context.Context, on target, p probe, m Measure) Measure {
	m.Test, m.Setting, m.From, m.Size = p.test, p.setting, p.traffic.From, int(p.traffic.Size.Bytes)
	if m.Class = p.class; p.class != nil {
		a, b := *p.connect.A, *p.connect.B
		a.TrafficClass, b.TrafficClass = p.class, p.class
		p.connect.A, p.connect.B = &a, &b
	}
	record, ok := r.run(ctx, on, p)
	if !ok {
		return m
	}
	judged, sent := record.Judge(), int64(0)
	for _, traffic := range judged.Traffic {
		sent += traffic.Sides.Of(m.From).Completed
	}
	m.Tries, m.Sent, m.Lost = m.Tries+1, m.Sent+sent, m.Lost+judged.Lost
	if judged.Failure != nil || judged.Lost > 0 {
		m.Misses++
	} else if p.traffic.Pattern == scenarios.PingPong {
		m.RoundTrip = time.Duration(judged.Metrics.RoundTrip.P50)
	}
	if failure := judged.Failure; failure != nil {
		m.Failure, m.QPN = failure, optional.Or(*judged.QPNumbers.Of(failure.Side), results.QPNumbers{}).Last
		for _, side := range results.Sides() {
			evidence := optional.Or(*judged.Evidence.Of(side), results.Evidence{})
			r.linkLost = r.linkLost || slices.ContainsFunc(evidence.Counters, isFlap)
			for _, qp := range evidence.QPs {
				if own := *judged.QPNumbers.Of(side); own != nil && qp.QPN == own.Last && connected(qp) {
					*m.HopLimits.Of(side) = int(qp.Attr.Address.HopLimit)
				}
			}
		}
		if endsWorker(*failure) {
			r.Broken = failure
		}
	}
	return m
}

// run is false if the probe showed nothing about the path.
func (r *prober) run(ctx context.Context, on target, p probe) (record results.CaseRecord, ok bool) {
	if r.stopped() {
		return record, false
	}
	for tries := 1; ; tries++ {
		began := time.Now()
		record, ok = r.runOnce(ctx, on, p)
		if !spoiltByPause(record) {
			break
		}
		// What a probe shows while verbstress itself stands still says nothing about the path.
		r.until, r.err, r.OutOfTime = r.until.Add(time.Since(began)), context.Cause(ctx), false
		if tries == mostPausedTries {
			r.err = fmt.Errorf("probe %s: %s", p.test, record.Outcome.Pauses[0])
		}
		if r.err != nil {
			return record, false
		}
	}
	if ok {
		r.records = append(r.records, record)
	}
	return record, ok
}

const mostPausedTries = 3

func spoiltByPause(record results.CaseRecord) bool {
	if record.Outcome == nil || len(record.Outcome.Pauses) == 0 {
		return false
	}
	judged := record.Judge()
	return judged.Verdict == results.VerdictError || judged.Lost > 0
}

func (r *prober) runOnce(ctx context.Context, on target, p probe) (record results.CaseRecord, ok bool) {
	until := r.until
	if on.Path == r.Paths[0] {
		until = until.Add(overtime)
	}
	limited, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	r.OutOfTime = time.Now().After(until)
	if r.OutOfTime {
		return record, false
	}
	probing := *r.testbed
	probing.Wants = on.wants
	record, err := probing.Probe(limited, scenarios.Case{
		Name: string(p.test), Steps: []scenarios.Step{{Connect: &p.connect}, {Traffic: &p.traffic}},
	})
	switch outcome := record.Outcome; {
	case slices.ContainsFunc(record.Seen, endsWorker):
		ok = true
	case ctx.Err() != nil:
		r.err = context.Cause(ctx)
	case limited.Err() != nil:
		r.OutOfTime = true
	case errors.As(err, &r.NoPorts):
	case outcome.Error != "" && record.Judge().Failure == nil:
		r.err = fmt.Errorf("probe %s: %s", p.test, outcome.Error)
	default:
		ok = outcome.Skipped == ""
	}
	return record, ok
}

func endsWorker(seen results.Observation) bool {
	return seen.Kind == scenarios.KindHang || seen.Kind == scenarios.KindCrash || seen.Kind == scenarios.KindNodeLost
}
