//go:build lab && full

package export

import (
	"testing"

	"verbstress/scenarios"
)

func isVerbsLevel(c scenarios.Case) bool {
	verbs := true
	scenarios.Walk(c.Steps, func(step *scenarios.Step) {
		if step.Fault != nil {
			level := step.Fault.Kind.Level()
			verbs = verbs && (level == scenarios.LevelLink || level == scenarios.LevelProcess)
		}
		verbs = verbs && (step.Connect == nil || step.Connect.Via != scenarios.ViaCM)
	})
	return verbs
}

func TestLabEveryVerbsLevelFault(t *testing.T) {
	for _, c := range builtins(t, "faults") {
		if isVerbsLevel(c) {
			t.Run(c.Name, func(t *testing.T) { assertSameFailure(t, c) })
		}
	}
}

func TestLabFaultsStagedByHand(t *testing.T) {
	for _, c := range builtins(t, "firewall-drops-long-packets", "mtu-black-hole", "one-way-cut", "one-packet-lost") {
		t.Run(c.Name, func(t *testing.T) { assertSameFailure(t, c) })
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
		t.Run(name, func(t *testing.T) { assertPasses(t, parse(t, text)) })
	}
}

func TestLabGoesPastAnExpectedFailure(t *testing.T) {
	assertSameFailure(t, parse(t, `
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
