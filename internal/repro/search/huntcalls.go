package search

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"verbstress/internal/engine/plan"
	"verbstress/results"
	"verbstress/scenarios"
)

// Draw says what a hunt's scenarios are made of.
type Draw string

// The zero value draws both, and gives each half of the time.
const (
	DrawTraffic Draw = "traffic"
	DrawCalls   Draw = "calls"
)

var errCallsNeedRC = errors.New("sequences of single calls need RC, which these devices lack; leave out --only calls")

// callHunt is a hunt's part that draws sequences of single calls.
type callHunt struct {
	lacks []feature
	// avoided holds orders of calls that are known to crash or hang something. Broken rules are waived in the book.
	avoided [][]string
	made    int
	spent   time.Duration
}

// readyCalls finds out what the devices can do, and which of their bugs are known.
func (h *hunter) readyCalls(ctx context.Context) (err error) {
	limits := h.generator.limits
	if plan.Plainest(limits.route) != scenarios.RC || !plan.Performs(limits.route, scenarios.OpRead) {
		if h.draw == DrawCalls {
			return errCallsNeedRC
		}
		h.LeftOut = []string{"single calls, which need RC"}
		return nil
	}
	h.book.IWARP = limits.iWARP()
	h.book.Providers.A, h.book.Providers.B = limits.route.A.Provider(), limits.route.B.Provider()
	h.calls = &callHunt{}
	for _, known := range limits.knownSequences() {
		h.Avoided = append(h.Avoided, known.Name)
		h.avoid(known.Steps)
	}
	h.calls.lacks, err = h.lackingFeatures(ctx)
	for _, lacking := range h.calls.lacks {
		h.LeftOut = append(h.LeftOut, string(lacking))
	}
	return err
}

// knownSequences lists the built-in scenarios that are made of single calls, and named after a device's driver.
func (l limits) knownSequences() []scenarios.Case {
	named := slices.DeleteFunc(scenarios.Builtins(), func(s *scenarios.Scenario) bool {
		driver, _, _ := strings.Cut(s.Name, "-")
		return l.meetKnown || driver != l.route.A.Provider().Name && driver != l.route.B.Provider().Name
	})
	cases, _ := scenarios.Expand(named, nil) // A test expands every built-in.
	return slices.DeleteFunc(cases, func(c scenarios.Case) bool {
		return len(orderOf(c.Steps)) == 0 || l.skips(c, scenarios.SideA) && l.skips(c, scenarios.SideB)
	})
}

// skips says whether the quirk table knows that a side's kernel lacks the case's defect.
func (l limits) skips(c scenarios.Case, side scenarios.Side) bool {
	driver := []string{l.route.Of(side).Provider().Name}
	for _, step := range walk(c.Steps) {
		if step.Expect != nil && slices.ContainsFunc(step.Expect.QuirksOn(driver, l.kernels.Get(side)),
			func(q scenarios.Quirk) bool { return q.Skip }) {
			return true
		}
	}
	return false
}

// avoid waives the rules that a reproducer quotes or, if it quotes none, keeps clear of its order of calls.
func (h *hunter) avoid(reproducer steps) {
	waived := len(h.book.Waived)
	eachCall(reproducer, func(c *call) {
		if c.Because != "" {
			h.book.Waived = append(h.book.Waived, c.Because)
		}
	})
	if order := orderOf(reproducer); len(h.book.Waived) == waived && len(order) > 0 {
		h.calls.avoided = append(h.calls.avoided, order)
	}
}

func eachCall(all steps, visit func(*call)) {
	for _, step := range walk(all) {
		plan.EachCall(step, func(_ scenarios.Side, c *call) { visit(c) })
	}
}

// orderOf names the calls by what they do, whatever they do it to.
func orderOf(all steps) (order []string) {
	eachCall(all, func(c *call) {
		name := strings.TrimSpace(c.Verb + " " + c.Op)
		if c.Verb == "modify_qp" {
			name += " " + c.State
		}
		order = append(order, name)
	})
	return order
}

func holdsInOrder(order, wanted []string) bool {
	for _, name := range order {
		if len(wanted) > 0 && name == wanted[0] {
			wanted = wanted[1:]
		}
	}
	return len(wanted) == 0
}

// nextSequence depends on the seed, on the devices' features, and on what is to be avoided.
func (h *hunter) nextSequence() (scenarios.Case, error) {
	for range mostAvoided {
		h.calls.made++
		const stream = 1 << 62 // Apart from those of traffic.
		d := drawer{rand.New(rand.NewPCG(h.Seed, stream|uint64(h.calls.made))), h.generator.limits}
		all := newSequence(d, h.book, h.calls.lacks).draw()
		c, order := huntCase(fmt.Sprint("hunt-calls-", h.calls.made), all), orderOf(all)
		isKnown := slices.ContainsFunc(h.calls.avoided, func(known []string) bool { return holdsInOrder(order, known) })
		if c.Risk = scenarios.RiskDisruptive; len(order) > 0 && !isKnown && c.Check() == nil {
			return c, nil
		}
	}
	return scenarios.Case{}, errAllKnown
}

func (h *hunter) runSequence(ctx context.Context) error {
	began := time.Now()
	c, err := h.nextSequence()
	if err != nil {
		return err
	}
	t, err := h.run(ctx, c, h.Seed+uint64(h.calls.made), h.recorder())
	h.calls.spent += time.Since(began)
	if t.result.Verdict == "" {
		return err
	}
	h.count(t)
	h.Calls += len(orderOf(c.Steps))
	if t.result.Verdict == results.VerdictFail {
		found := len(h.Findings)
		err = h.followUp(ctx, t, err)
		for _, f := range h.Findings[found:] {
			h.avoid(f.reduced.Steps)
		}
	}
	return h.mend(ctx, err)
}
