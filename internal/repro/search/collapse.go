package search

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"verbstress/internal/engine/plan"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const (
	// A step has collapsed if it takes collapseFactor times as long as its neighbour, and leastCollapse longer,
	// in each of collapseRounds turns.
	collapseFactor = 8
	leastCollapse  = 50 * time.Millisecond
	collapseRounds = 3
	// A pace is the median of up to paceWindow steps, and counts once it has leastPaces.
	paceWindow, leastPaces = 64, 5
)

func took(t results.Traffic) time.Duration { return max(t.Sides.A.Elapsed, t.Sides.B.Elapsed) }

// isTimed leaves out the steps that share their time with others.
func isTimed(c scenarios.Case, step results.StepResult) bool {
	return !step.Beside && len(scenarios.StepAt(c.Steps, step.Step).During) == 0
}

func collapsed(slow, usual time.Duration) bool {
	return usual > 0 && slow >= collapseFactor*usual && slow-usual >= leastCollapse
}

// neighbour is the same amount of traffic with another operation, a smaller size and plain settings. It keeps
// whatever sets the pace on a healthy pair too: the MTU, the pattern, the way to wait and every depth. On iWARP the
// operation does too, since only a read waits for a round trip and only a send for the peer's receives.
func neighbour(of results.CaseRecord) scenarios.Case {
	c, keepOp := of.Scenario, of.Endpoints.A.GIDType == ibv.GIDIWARP
	c.Steps = clone(c.Steps)
	for path, step := range walk(c.Steps) {
		if t := step.Traffic; t != nil {
			if limit := connectBefore(c.Steps, path).MaxRdAtomic; t.Op == scenarios.OpRead || t.Op.IsAtomic() || len(t.Mix) > 0 {
				t.Depth = min(cmp.Or(t.Depth, plan.DefaultReadDepth), *cmp.Or(limit, new(plan.DefaultReadDepth)))
			}
			for i := range t.Mix {
				t.Mix[i] = neighbourShape(t.Mix[i], keepOp)
			}
			if shape := neighbourShape(scenarios.Shape{Op: t.Op, Size: t.Size}, keepOp); len(t.Mix) == 0 {
				t.Op, t.Size, t.SGEs = shape.Op, shape.Size, 0
			}
			t.PostList, t.SignalEvery = 0, 0
		}
	}
	for _, step := range walk(c.Steps) {
		if connect := step.Connect; connect != nil {
			connect.SRQ, connect.PSN, connect.Inline, connect.MRs, connect.API = nil, nil, nil, nil, nil
		}
	}
	return c
}

func neighbourShape(shape scenarios.Shape, keepOp bool) scenarios.Shape {
	other := scenarios.Shape{Weight: shape.Weight, Size: shape.Size}
	if keepOp {
		other.Op = shape.Op
	} else if cmp.Or(shape.Op, scenarios.OpSend) == scenarios.OpSend {
		other.Op = scenarios.OpSendImm
	}
	if shape.Size != nil && shape.Size.From == "" {
		other.Size = &scenarios.Size{Bytes: shape.Size.Bytes * 3 / 4}
	}
	return other
}

// lookFor is an experiment in which this failure can show: for a collapse, one that is timed.
func (r *experimenter) lookFor(
	ctx context.Context, failure results.Observation, c scenarios.Case, seed uint64,
) (trial, error) {
	t, err := r.experiment(ctx, c, seed)
	if err != nil || failure.Kind != kindCollapse {
		return t, err
	}
	return r.judgeSpeed(ctx, t)
}

// judgeSpeed fails a passing trial if one of its steps has collapsed. The case and its neighbour take turns, so that
// a busy host slows both.
func (r *experimenter) judgeSpeed(ctx context.Context, first trial) (trial, error) {
	c, seed := first.record.Scenario, first.record.Seed
	slow, detail := first, map[string]string{}
	for round := 1; slow.result.Verdict == results.VerdictPass; round++ {
		usual, err := r.experiment(ctx, neighbour(first.record), seed)
		if err != nil || usual.result.Verdict != results.VerdictPass {
			return first, err
		}
		path, still, plainTimes := "", map[string]string{}, map[string]time.Duration{}
		for _, step := range usual.result.Traffic {
			plainTimes[step.Step] = took(step.Traffic)
		}
		for _, step := range slices.Backward(slow.result.Traffic) {
			own, plain := took(step.Traffic), plainTimes[step.Step]
			if isTimed(c, step) && (round == 1 || detail[step.Step] != "") && collapsed(own, plain) {
				path = step.Step
				still[path] = fmt.Sprintf("the traffic took %v, and as much of a plainer kind %v",
					own.Round(time.Millisecond), plain.Round(10*time.Microsecond))
			}
		}
		detail = still
		if path == "" {
			break
		}
		if round == collapseRounds {
			first.result.Verdict = results.VerdictFail
			first.result.Failure = &results.Observation{
				Kind: kindCollapse, Side: cmp.Or(scenarios.StepAt(c.Steps, path).Traffic.From, scenarios.SideA),
				Time: time.Now().UTC(), Step: path, Detail: detail[path],
			}
			break
		}
		if slow, err = r.experiment(ctx, c, seed); err != nil {
			return first, err
		}
	}
	return first, nil
}

// paces keeps the recent time per packet of like steps, to pick the few that are worth a closer look.
type paces map[paceClass][]time.Duration

type paceClass struct{ pingPong, manyPackets bool }

// suspect takes in a passing trial. It returns the position of its slowest step among those that were far slower
// than earlier ones, or nothing.
func (p paces) suspect(t trial) (path string) {
	var longest time.Duration
	for _, step := range t.result.Traffic {
		mtu := int64(t.record.Endpoints.A.ActiveMTU)
		if connect := connectBefore(t.record.Scenario.Steps, step.Step); connect != nil && connect.MTU != nil {
			mtu = int64(*connect.MTU)
		}
		a, b := step.Sides.A, step.Sides.B
		packets := time.Duration(a.Completed + b.Completed + (a.Bytes+b.Bytes)/max(mtu, 1))
		if packets == 0 || !isTimed(t.record.Scenario, step) {
			continue
		}
		class := paceClass{step.PingPong, step.Size > mtu}
		recent := p[class]
		if slow := took(step.Traffic); len(recent) >= leastPaces && slow > longest &&
			collapsed(slow, packets*slices.Sorted(slices.Values(recent))[len(recent)/2]) {
			path, longest = step.Step, slow
		}
		p[class] = append(recent[max(len(recent)-paceWindow+1, 0):], took(step.Traffic)/packets)
	}
	return path
}
