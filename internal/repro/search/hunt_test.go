package search

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/engine"
	"verbstress/internal/engine/plan"
	"verbstress/internal/exit"
	"verbstress/results"
	"verbstress/scenarios"
)

func generate(t *testing.T, seed uint64, l limits, count int) (cases []scenarios.Case) {
	g := newGenerator(seed, l)
	for range count {
		c, err := g.next()
		require.NoError(t, err)
		cases = append(cases, c)
	}
	return cases
}

// huntFor hunts until this many scenarios have run.
func huntFor(t *testing.T, o *oracle, seed uint64, scenarios int) *hunter {
	return huntWithin(t, o, newGenerator(seed, softLimits()), scenarios)
}

func huntWithin(t *testing.T, o *oracle, g *generator, scenarios int) *hunter {
	return huntDrawing(t, DrawTraffic, o, g, scenarios)
}

func huntDrawing(t *testing.T, draw Draw, o *oracle, g *generator, scenarios int) *hunter {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	h := newHunter(o.experimenter(), g)
	h.draw = draw
	h.keep = func(*Reproducer) error { return nil }
	h.recorder = func() engine.Recorder {
		if h.Scenarios == scenarios {
			cancel(errOutOfTime)
		}
		return nil
	}
	_ = h.hunt(ctx) // Stopped holds it.
	return h
}

func healthy(request) *results.Observation { return nil }

func TestTheSameSeedGivesTheSameScenarios(t *testing.T) {
	want := generate(t, 7, softLimits(), 30)
	assert.Equal(t, want, generate(t, 7, softLimits(), 30))
	assert.NotEqual(t, want[0], generate(t, 8, softLimits(), 1)[0])

	// Counters add variations between the numbered scenarios, and change none of them.
	o := &oracle{bug: healthy, counter: func(c scenarios.Case) string {
		if c.Steps[0].Connect.SRQ != nil {
			return "rnr"
		}
		return ""
	}}
	huntFor(t, o, 7, len(want)+variations)
	isVariation := func(c scenarios.Case) bool { return strings.Contains(c.Name, ".") }
	first := slices.IndexFunc(o.ran, isVariation)
	require.Positive(t, first)
	assert.NotNil(t, o.ran[first].Steps[0].Connect.SRQ)
	assert.NotEqual(t, o.ran[first-1].Steps, o.ran[first].Steps)
	assert.Equal(t, want, slices.DeleteFunc(o.ran[1:], isVariation))
}

func TestScenariosAreValidAndCoverTheFormat(t *testing.T) {
	var text strings.Builder
	for _, c := range generate(t, 1, softLimits(), 120) {
		assert.Equal(t, c.Steps, parse(t, string(c.YAML())).Steps)
		text.Write(c.YAML())
	}
	for _, want := range []string{
		"transport: uc", "transport: ud", "via: cm", "srq: true", "mtu: 256", "psn: 16777215", "inline: max",
		"mrs: 17", "api: wr", "threads: 2",
		"op: send_imm", "op: write,", "op: write_imm", "op: read", "op: fetch_add", "op: cmp_swap",
		"mix:", "pingpong", "bidirectional",
		"size: 0", "size: 1023", "size: 1K", "size: 1025", "size: inline+1", "sges: 32",
		"signal_every: 16", "post_list: 16", "depth: 1,",
		"repeat:", "link: beside", "qp-destroy", "qp-reset",
	} {
		assert.Contains(t, text.String(), want)
	}
}

func TestScenariosStayWithinTheDevices(t *testing.T) {
	l := softLimits()
	small := &l.route.B
	small.Device.MaxSGE, small.Device.MaxSRQ, small.Device.MaxQP = 2, 0, 4
	small.Device.Atomics, small.Port.ActiveMTU = false, 512
	small.Port.MaxMessage = 4096
	for _, c := range generate(t, 1, l, 40) {
		assert.NotRegexp(t, `srq|fetch_add|cmp_swap|mtu: (512|1K|2K)|sges: ([3-9]|\d\d)|`+
			`qps: ([5-9]|\d\d)|size: (\d{5}|[5-9]K|\d\dK)`, stepsText(c))
	}
	l.pinned = 0
	_, err := newGenerator(1, l).next()
	assert.ErrorIs(t, err, errNoRoom)
}

func limitsOn(driver string, change func(*results.Device)) limits {
	l := softLimits()
	for _, side := range results.Sides() {
		end := l.route.Of(side)
		end.Device.Driver, end.Port.Addresses = driver, []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}
		change(&end.Device)
	}
	return l
}

func textOnSIW(t *testing.T, meetKnown bool) (text string) {
	l := limitsOn("siw", func(d *results.Device) { d.IWARP, d.Atomics, d.MaxSGE, d.MaxReadSGE = true, false, 6, 1 })
	l.meetKnown = meetKnown
	for _, c := range generate(t, 1, l, 60) {
		text += stepsText(c)
	}
	return text
}

func TestAHuntOnSIWKeepsClearOfItsKnownBugs(t *testing.T) {
	const longAndUnsignalled = `traffic: {op: write, size: (\d{5}|\d\dK).*signal_every`
	assert.Regexp(t, longAndUnsignalled, textOnSIW(t, true))
	assert.NotRegexp(t, longAndUnsignalled, textOnSIW(t, false))
}

func TestScenariosOnIWARPHoldWhatItCanDoAndNoMore(t *testing.T) {
	text := textOnSIW(t, true)
	assert.NotRegexp(t, `transport|via|mtu|psn|api|_imm|fetch_add|cmp_swap|qp-destroy|qp-reset`, text)
	for _, want := range []string{"op: write", "op: read", "sges: 6", "srq: true", "repeat:", "link: beside"} {
		assert.Contains(t, text, want)
	}
	assert.Greater(t, strings.Count(text, "mix:"), 10, "a mix is not lost for one shape that the device lacks")
}

func TestAHuntRunsOnADeviceWithOnlyUD(t *testing.T) {
	o := &oracle{bug: healthy, onlyUD: true, noGuests: true}
	h := huntWithin(t, o, newGenerator(1, limitsOn("efa", func(*results.Device) {})), 20)
	assert.Empty(t, h.Stopped)
	assert.Equal(t, 20, h.Passed, h.NoResult)
}

func TestSteeringReachesMoreCombinations(t *testing.T) {
	steered, blind := newGenerator(1, softLimits()), map[[3]string]bool{}
	for range 60 {
		_, err := steered.next()
		require.NoError(t, err)
		// A generator that forgets what it has made has nothing to steer by.
		forgetful := newGenerator(1, softLimits())
		forgetful.made = steered.made
		_, err = forgetful.next()
		require.NoError(t, err)
		for combination := range forgetful.tried {
			blind[combination] = true
		}
	}
	assert.Greater(t, len(steered.tried), len(blind)*11/10)
}

func TestAHuntGoesOnAroundItsFindings(t *testing.T) {
	o := &oracle{bug: failsIf(func(r request) bool {
		return r.op == scenarios.OpWrite && r.size > 600 || r.srq && r.sges > 3 && r.op == scenarios.OpSendImm
	})}
	h := huntFor(t, o, 3, 80)
	var needs []string
	for _, f := range h.Findings {
		needs = append(needs, sentence(f.Needs, nil))
		assert.Equal(t, 1, f.Times)
	}
	assert.ElementsMatch(t,
		[]string{"needs operation write and size ≥ 601", "needs SRQ, operation send_imm and SGE count ≥ 4"}, needs)
	assert.Equal(t, []int{80, 78}, []int{h.Scenarios, h.Passed})
	assert.Equal(t, exit.Failed, h.Exit())
}

func TestAHuntEndsWhenEverythingFails(t *testing.T) {
	h := huntFor(t, &oracle{bug: failsIf(func(request) bool { return true })}, 1, 100)
	require.Len(t, h.Findings, 1)
	assert.Equal(t, errAllKnown.Error(), h.Stopped)
}

func TestABusyMomentRaisesNoAlarm(t *testing.T) {
	requests := 0
	o := &oracle{
		bug: func(request) *results.Observation {
			requests++
			return map[int]*results.Observation{50: {Kind: scenarios.KindLoss}, 150: {Kind: scenarios.KindStall}}[requests]
		},
		delay: func(request) time.Duration {
			if requests%97 == 0 || requests > 300 && requests < 400 {
				return time.Second
			}
			return 0
		},
	}
	h := huntFor(t, o, 1, 80)
	assert.Empty(t, h.Findings)
	assert.Equal(t, map[Signature]int{"loss": 1, "stall": 1}, h.Unconfirmed)
	assert.Greater(t, h.runs, h.Scenarios+2*confirmRuns, "the slow steps had a closer look")
	assert.NoError(t, h.Exit())
}

func TestBadDataCountsEvenOnce(t *testing.T) {
	requests := 0
	h := huntFor(t, &oracle{bug: func(request) *results.Observation {
		requests++
		return map[int]*results.Observation{20: {Kind: scenarios.KindCorruption}}[requests]
	}}, 1, 10)
	require.Len(t, h.Findings, 1)
	assert.Equal(t, []int{1, mostMisses + 1}, []int{h.Findings[0].Same, h.Findings[0].Runs})
	assert.Empty(t, h.Findings[0].Sentence)
}

func TestAHuntFindsACollapse(t *testing.T) {
	h := huntFor(t, &oracle{bug: healthy, delay: func(r request) time.Duration {
		if r.op == scenarios.OpRead && r.sges > 2 {
			return time.Second
		}
		return 0
	}}, 1, 30)
	require.Len(t, h.Findings, 1)
	assert.Equal(t, Signature("throughput collapse"), h.Findings[0].Signature)
	assert.Contains(t, h.Findings[0].Sentence, "needs operation read and SGE count ≥ 3;")
}

func TestACollapseKeepsItsEdgeWhenABusyHostHidesIt(t *testing.T) {
	for hidden := range 4 {
		left := hidden
		o := &oracle{bug: healthy, delay: func(r request) time.Duration {
			if r.sges == 3 && left > 0 {
				left--
			} else if r.sges >= 3 {
				return time.Second
			}
			return 0
		}}
		first, err := o.try(t.Context(), parse(t, "steps: [connect, traffic: {sges: 8}]"), 1, nil)
		require.NoError(t, err)
		slow, err := o.experimenter().judgeSpeed(t.Context(), first)
		require.NoError(t, err)
		assert.Contains(t, shrink(t.Context(), o.experimenter(), slow).Sentence, "needs SGE count ≥ 3", hidden)
	}
}

func TestACollapseThatDoesNotComeAgainIsNoFinding(t *testing.T) {
	unconfirmed := 0
	// A scenario has several steps, so which of these lasts for just the turns of one comparison depends on the draw.
	for slowSteps := range 4 * collapseRounds {
		h := huntFor(t, &oracle{bug: healthy, delay: func(r request) time.Duration {
			if r.op == scenarios.OpRead && r.sges > 2 && slowSteps > 0 {
				slowSteps--
				return time.Second
			}
			return 0
		}}, 1, 30)
		unconfirmed += h.Unconfirmed[Signature(kindCollapse)]
		if unconfirmed > 0 {
			assert.Empty(t, h.Findings)
			return
		}
	}
	assert.Fail(t, "no collapse was left unconfirmed")
}

// On iWARP only a read waits for its round trip, and nothing has immediate data.
func TestOnIWARPAStepIsTimedBesideOneOfItsOwnOperation(t *testing.T) {
	o := &oracle{bug: healthy, iWARP: true, delay: func(r request) time.Duration {
		if r.op == scenarios.OpRead || r.sges > 2 {
			return time.Second
		}
		return 0
	}}
	for traffic, slow := range map[string]bool{"{op: read, depth: 1}": false, "{op: send, sges: 3}": true} {
		first, err := o.try(t.Context(), parse(t, "steps: [connect, traffic: "+traffic+"]"), 1, nil)
		require.NoError(t, err)
		judged, err := o.experimenter().judgeSpeed(t.Context(), first)
		require.NoError(t, err)
		assert.Equal(t, slow, judged.failed(), traffic)
	}
	for _, c := range o.ran {
		assert.NotContains(t, stepsText(c), "_imm")
	}
}

func TestAHuntWearsADeviceOut(t *testing.T) {
	bug := failsIf(func(r request) bool { return r.destroyed >= 70 })
	h := huntFor(t, &oracle{bug: bug, wedges: renewGuests}, 1, 40)
	require.Len(t, h.Findings, 1)
	assert.Contains(t, h.Findings[0].Sentence, "needs 70 QPs destroyed first;")
	assert.Greater(t, h.Findings[0].Times, 1)
	assert.Empty(t, h.Stopped)

	h = huntFor(t, &oracle{bug: bug, wedges: renewGuests, noGuests: true}, 1, 40)
	require.Len(t, h.Findings, 1)
	assert.True(t, h.Findings[0].StaysBroken)
	assert.Contains(t, h.Stopped, "stays broken")
}

func TestAHuntKeepsClearOfItsDriversKnownBugs(t *testing.T) {
	meetings := func(l limits) (count int) {
		for _, c := range generate(t, 1, l, 40) {
			if connect := c.Steps[0].Connect; usesWR(connect) && connect.Inline != nil {
				count++
			}
		}
		return count
	}
	l := softLimits()
	assert.Zero(t, meetings(l))
	l.meetKnown = true
	assert.Positive(t, meetings(l))
	l = softLimits()
	l.route.A.Device.Driver, l.route.B.Device.Driver = "mlx5_core", "mlx5_core"
	assert.Positive(t, meetings(l))
}

func TestAKnownBugIsMetByItsScenarioAndNotByItsControl(t *testing.T) {
	for _, bug := range knownBugs {
		selected, err := scenarios.Select([]string{bug.scenario})
		require.NoError(t, err)
		cases, err := scenarios.Expand(selected, nil)
		require.NoError(t, err)
		for _, c := range cases {
			if connect := c.Steps[0].Connect; bug.meets != nil {
				met := slices.ContainsFunc(plan.Uses(c.Steps)[connect], func(use *scenarios.Step) bool {
					return bug.meets(connect, use.Traffic)
				})
				assert.Equal(t, c.Params["control"] != "true", met, c.Name, c.Params)
			}
		}
	}
}

func TestAKnownBugThatNoStepForetellsIsCountedAndNotShrunk(t *testing.T) {
	refusal := func(errno string) *oracle {
		return &oracle{bug: func(r request) *results.Observation {
			if r.qps < 8 {
				return nil
			}
			return &results.Observation{Kind: scenarios.KindCall, Call: "ibv_create_qp", Errno: errno}
		}}
	}
	l := limitsOn("siw", func(*results.Device) {})
	h := huntWithin(t, refusal(""), newGenerator(1, l), 15)
	assert.Empty(t, h.Findings)
	assert.Positive(t, h.NoResult["the known bug siw-queue-at-page-144"])
	assert.Len(t, huntWithin(t, refusal("ENOMEM"), newGenerator(1, l), 15).Findings, 1)
}

// The conditions are those of testdata/planted.c, whose lab tests take one seed and depend on the host's speed.
func TestScenariosMeetThePlantedConditionsEarly(t *testing.T) {
	const seeds, within = 5, 100
	conditions := map[string]func(request) bool{
		"BAD_BYTE":   func(r request) bool { return r.op == scenarios.OpWriteImm && r.sges >= 3 && r.size > 1024 },
		"BAD_STATUS": func(r request) bool { return r.op == scenarios.OpSendImm && r.srq && r.qps >= 5 },
		"CRASH": func(r request) bool {
			return r.op == scenarios.OpRead && r.size > 300 && r.PSN != nil && *r.PSN > lastPSN-8
		},
		"REFUSED_LIST": func(r request) bool {
			return r.op == scenarios.OpWrite && r.Inline != nil && r.size > 0 && r.size <= 200 &&
				r.PostList >= 4 && r.Iters >= 4 && r.Depth != 1 && r.Depth != 2
		},
		"LOST_PACKET": func(r request) bool { return r.Transport == scenarios.UD && r.sges >= 2 && r.size > 200 },
		"NO_SIGNAL": func(r request) bool {
			return r.op == scenarios.OpRead && r.SignalEvery >= 3 && r.Iters >= 3 && r.Depth != 1 && r.Depth != 2
		},
	}
	firsts := map[string][]int{}
	for seed := range seeds {
		g, met := newGenerator(uint64(seed+1), softLimits()), 0
		o := &oracle{bug: func(r request) *results.Observation {
			for name, holds := range conditions {
				if len(firsts[name]) == seed && !usesWR(&r.Connect) && holds(r) {
					firsts[name], met = append(firsts[name], g.made), met+1
				}
			}
			return nil
		}}
		for met < len(conditions) {
			c, err := g.next()
			require.NoError(t, err)
			require.LessOrEqual(t, g.made, within, firsts)
			_, _ = o.try(t.Context(), c, 0, nil)
		}
	}
	t.Log(firsts)
}
