//go:build lab && full

package export

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
)

// The program cannot stage these. Nor can it see a device's removal hang, which happens in the user's command.
var beyondTheProgram = []scenarios.FaultKind{
	scenarios.FaultFreeze, scenarios.FaultPollError, scenarios.FaultLoseCompletion, scenarios.FaultRemoveDevice,
	scenarios.FaultMemlock, scenarios.FaultNamespace, scenarios.FaultCgroup, scenarios.FaultSeparateSubnets,
}

func canBeShown(c scenarios.Case) bool {
	can := true
	scenarios.Walk(c.Steps, func(step *scenarios.Step) {
		can = can && (step.Fault == nil || !slices.Contains(beyondTheProgram, step.Fault.Kind))
	})
	return can
}

func TestLabEveryFault(t *testing.T) {
	for _, adapter := range []string{provider.RXE, provider.SIW} {
		b, same, raced := on(t, adapter), 0, 0
		for _, scenario := range builtins(t, "faults") {
			if !canBeShown(scenario) {
				continue
			}
			t.Run(adapter+"/"+scenario.Name, func(t *testing.T) {
				c := b.record(t, scenario)
				switch judged := c.Record.Judge(); {
				case judged.Verdict == results.VerdictSkipped:
					t.Log("the device cannot run it:", judged.Reason)
				case b.assertShows(t, c):
					same++
				default:
					raced++
				}
			})
		}
		t.Logf("%s: %d programs gave the recorded failure, and %d another", adapter, same, raced)
		require.NoError(t, b.Reboot(t.Context())) // After a link was down, librdmacm stays dead on rxe.
	}
}

func TestLabEveryBugOfSIW(t *testing.T) {
	b := on(t, provider.SIW)
	for _, scenario := range builtins(t, "siw-bugs") {
		t.Run(scenario.Name, func(t *testing.T) {
			c := b.record(t, scenario)
			if judged := c.Record.Judge(); judged.Verdict == results.VerdictSkipped {
				assert.Contains(t, judged.Reason, "siw in Linux")
			} else if judged.Failure != nil && judged.Failure.Kind == scenarios.KindCrash {
				assert.Contains(t, b.runProgram(t, c)[0].String(), judged.Failure.Title())
			} else if assert.Equal(t, results.VerdictReproduced, judged.Verdict) {
				assert.True(t, b.assertShows(t, c))
			}
		})
	}
	selected, err := scenarios.Select([]string{"siw-bugs"})
	require.NoError(t, err)
	controls, err := scenarios.Expand(selected, scenarios.Settings{"control": "true"})
	require.NoError(t, err)
	for _, control := range controls {
		if control.Params["control"] == "true" {
			t.Run(control.Name+" control", func(t *testing.T) { b.assertPasses(t, control) })
		}
	}
}

func TestLabTheBugsOfRxeThatSingleCallsShow(t *testing.T) {
	b := on(t, provider.RXE)
	for _, scenario := range builtins(t, "rxe-window-bounds", "rxe-sqd-stalls", "rxe-long-send-status",
		"rxe-receive-in-error", "rxe-sqd-no-event") {
		c := b.record(t, scenario)
		if judged := c.Record.Judge(); judged.Verdict != results.VerdictSkipped {
			require.Equal(t, results.VerdictReproduced, judged.Verdict, scenario.Name)
			assert.Contains(t, b.runProgram(t, c)[slices.Index(c.Record.Scenario.AllSides(), judged.Failure.Side)].String(),
				judged.Failure.Title())
		}
	}
}

func TestLabMoreHealthyTrafficPassesThroughLibrdmacm(t *testing.T) {
	for _, adapter := range []string{provider.RXE, provider.SIW} {
		t.Run(adapter, func(t *testing.T) {
			on(t, adapter).assertPasses(t, parse(t, `
steps:
  - probe
  - repeat:
      times: 3
      steps: [connect: {via: cm, qps: 65}, traffic: {iters: 2}, disconnect]
  - connect: {via: cm, qps: 2, mrs: 2, inline: max, traffic_class: 32}
  - repeat:
      each: {op: [send, write, read], pattern: [stream, pingpong, bidirectional]}
      steps: [traffic: {op: $op, pattern: $pattern, size: 1500, iters: 9}]
  - traffic: {mix: [{op: send, sges: 3}, {op: write, size: 0}], iters: 20, depth: 8, signal_every: 3, post_list: 2}
  - traffic: {duration: 300ms, from: b, wait: event}
  - traffic: {op: write, size: 256K, duration: 1s, verify: false}
  - traffic: {rate: 100}
    during: [connect: {link: beside, via: cm}, traffic: {link: beside, iters: 5}, disconnect: {link: beside}]
  - fault: {kind: kill, side: b}
  - disconnect
  - connect: {via: cm}
  - traffic: {iters: 5}`))
		})
	}
}

func TestLabMoreHealthyTrafficPasses(t *testing.T) {
	for name, text := range map[string]string{
		"unreliable": `
steps:
  - connect: {transport: uc, qps: 2}
  - repeat:
      each: {op: [send, write, write_imm], pattern: [stream, pingpong]}
      steps: [traffic: {op: $op, pattern: $pattern, size: 2000, iters: 80}]
  - connect: {link: d, transport: ud}
  - traffic: {link: d, pattern: pingpong, iters: 20}
  - traffic: {link: d, pattern: bidirectional, iters: 300}`,
		"timed": `
steps:
  - connect: {srq: true, qps: 3}
  - traffic: {duration: 300ms, signal_every: 4}
  - traffic: {op: write, size: 64K, duration: 300ms}
  - traffic: {op: write, size: 256K, iters: 8, verify: false}
  - traffic: {pattern: pingpong, from: b, duration: 200ms}
  - traffic: {rate: 100, burst: 2}
    during: [fault: {kind: stop, side: b, for: 100ms}, sleep: 300ms]`,
		"a new process after a kill": `
steps:
  - repeat:
      times: 2
      steps: [connect, traffic: {iters: 5}, fault: {kind: kill, side: b}, fault: {kind: kill, side: a}, disconnect]
  - repeat:
      duration: 200ms
      steps: [connect, traffic: {iters: 5}, disconnect]`,
	} {
		t.Run(name, func(t *testing.T) { on(t, provider.RXE).assertPasses(t, parse(t, text)) })
	}
}

func TestLabGoesPastAnExpectedFailure(t *testing.T) {
	on(t, provider.RXE).assertSameFailure(t, parse(t, `
steps:
  - connect
  - fault: {kind: bad-rkey, side: a}
  - traffic: {op: write}
    expect: {a: IBV_WC_REM_ACCESS_ERR}
  - disconnect
  - connect: {rnr_retry: 1}
  - fault: {kind: withhold-receives, side: b}
  - traffic`))
}
