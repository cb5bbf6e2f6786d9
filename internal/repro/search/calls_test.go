package search

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/calls"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
)

func sequences(t *testing.T, seed uint64, count int, prepare func(*hunter)) (cases []scenarios.Case) {
	t.Helper()
	h := newHunter(&experimenter{}, newGenerator(seed, limitsOn(provider.RXE, func(*results.Device) {})))
	h.calls = &callHunt{}
	prepare(h)
	for range count {
		c, err := h.nextSequence()
		require.NoError(t, err)
		cases = append(cases, c)
	}
	return cases
}

func TestSequencesFollowFromTheSeedAndSurviveTheirFile(t *testing.T) {
	drawn, verbs := sequences(t, 7, 150, func(*hunter) {}), map[string]bool{}
	assert.Equal(t, drawn[:5], sequences(t, 7, 5, func(*hunter) {}))
	s := &shrinker{experimenter: &experimenter{}}
	besideTraffic := 0
	for _, c := range drawn {
		if len(c.Steps[1].During) > 0 {
			besideTraffic++
		}
		eachCall(c.Steps, func(c *call) { verbs[c.Verb] = true })
		assert.True(t, s.followsBook(parse(t, string(c.YAML())).Steps), "%s", c.YAML())
	}
	assert.Greater(t, besideTraffic, len(drawn)/20)
	for _, verb := range calls.Verbs() {
		never := verb == "modify_cq" || verb == "join_group" || verb == "leave_group"
		assert.Equal(t, !never, verbs[verb], verb)
	}
}

func TestSequencesKeepClearOfWhatHasBeenFound(t *testing.T) {
	const rule = "dealloc_pd fails while its object is in use"
	for _, c := range sequences(t, 1, 60, func(h *hunter) {
		h.avoid(parse(t, "steps: [connect, calls: {a: [post_recv, modify_qp: {state: err}]}]").Steps)
		h.avoid(parse(t, "steps: [connect, calls: {a: [dealloc_pd: {because: "+rule+"}]}]").Steps)
		h.calls.lacks = []feature{featureWindows}
	}) {
		assert.False(t, holdsInOrder(orderOf(c.Steps), []string{"post_recv", "modify_qp err"}))
		assert.NotContains(t, string(c.YAML()), rule)
		assert.NotContains(t, string(c.YAML()), "alloc_mw")
	}
}

func TestEveryTrialOfAFeatureIsAValidScenario(t *testing.T) {
	for _, trial := range trials {
		_, err := trialOf(trial.connect, trial.calls)
		assert.NoError(t, err, trial.feature)
	}
}

func TestAShrinkDoesNotCauseTheStallThatItSeeks(t *testing.T) {
	start := parse(t, "steps: [connect, calls: {b: [post_recv]}, calls: {a: [post_send, poll_cq], b: [poll_cq]}]").Steps
	s := &shrinker{start: start, failure: results.Observation{Kind: scenarios.KindStall}}
	for _, at := range callsIn(start) {
		assert.Equal(t, at.in(start).Verb == "poll_cq", s.isSound(withoutCalls(start, []callAt{at})), at.in(start).Verb)
	}
}

func TestAFeatureThatIsRefusedIsLeftOutAndOneThatCrashesIsAFindingToo(t *testing.T) {
	for kind, findings := range map[scenarios.FailureKind]int{
		scenarios.KindCall: 0, scenarios.KindCrash: 1, scenarios.KindKernel: 1, scenarios.KindHang: 1,
	} {
		o := &oracle{bug: healthy, call: func(c *call) *results.Observation {
			if c.Verb != "resize_cq" {
				return nil
			}
			return &results.Observation{Kind: kind, Call: "ibv_resize_cq"}
		}}
		h := huntDrawing(t, DrawCalls, o, newGenerator(1, softLimits()), 5)
		assert.Empty(t, h.Stopped, kind)
		assert.Equal(t, []string{string(featureResizeCQ)}, h.LeftOut, kind)
		require.Len(t, h.Findings, findings, kind)
		for _, f := range h.Findings {
			assert.Equal(t, []string{"resize_cq"}, orderOf(f.reduced.Steps), kind)
		}
	}
}

func TestOnlyCallsIsRefusedOnADeviceWithNoRC(t *testing.T) {
	o := &oracle{bug: healthy, onlyUD: true, noGuests: true}
	h := huntDrawing(t, DrawCalls, o, newGenerator(1, limitsOn("efa", func(*results.Device) {})), 5)
	assert.Equal(t, errCallsNeedRC.Error(), h.Stopped)
	assert.Zero(t, h.Scenarios)
}

func TestAHuntKeepsClearOfADefectOnlyOnTheKernelsThatHaveIt(t *testing.T) {
	for release, has := range map[string]bool{"6.1.0-59-amd64": true, "6.12.122+deb12-amd64": false, "7.3.4": false} {
		l := softLimits()
		l.kernels.A, l.kernels.B = release, release
		var names []string
		for _, known := range l.knownSequences() {
			names = append(names, known.Name)
		}
		assert.Contains(t, names, "rxe-sqd-stalls")
		assert.Equal(t, has, slices.Contains(names, "rxe-sqd-no-event"), release)
	}
}
