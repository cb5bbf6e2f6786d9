//go:build lab

package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/diagnosis/diagnose"
	"verbstress/internal/engine"
	"verbstress/results"
	"verbstress/scenarios"
)

// diagnosed runs the steps between the shared guests, with a look into any failure.
func diagnosed(t *testing.T, steps string) results.Case {
	t.Helper()
	p := guestPair(t)
	p.Diagnose = diagnose.WithProbes
	return judged(t, p, written(t, steps))
}

func TestLibrdmacmLinksGetTheScenariosSettings(t *testing.T) {
	c := diagnosed(t, "- connect: {via: cm, mtu: 256, sl: 3, flow_label: 5, hop_limit: 7, pkey: 0xffff, a: {psn: "+
		"77}}\n- traffic: {size: 4K, iters: 4}")
	require.Equal(t, results.VerdictPass, c.Verdict, why(c))
	require.Len(t, c.CMLinks, 1)
	a, b := c.CMLinks[0].QPs.A, c.CMLinks[0].QPs.B
	assert.Equal(t, [2]int{256, 256}, [2]int{a.PathMTU, b.PathMTU})
	assert.Equal(t, [3]uint32{77, 77, 5}, [3]uint32{a.SendPSN, b.ReceivePSN, a.Address.FlowLabel})
	assert.Contains(t, strings.Join(c.Notes, "\n"), "hop_limit 64 (the driver's choice, in place of 7)")

	c = diagnosed(t, "- connect: {via: cm, mtu: 1024, b: {mtu: 512}}\n- traffic: {op: write, size: 4K, iters: 1}")
	assert.Equal(t, results.CauseMTUMismatch, c.Cause, why(c))
}

func TestARefusalIsStagedOnItsOwnSide(t *testing.T) {
	for _, kind := range []scenarios.FaultKind{scenarios.FaultCMReject, scenarios.FaultCMNoListener} {
		c := diagnosed(t, fmt.Sprintf("- fault: {kind: %s, side: a}\n- connect: {via: cm}", kind))
		require.Equal(t, results.VerdictFail, c.Verdict, why(c))
		assert.Equal(t, "b rdma_connect failed ECONNREFUSED", fmt.Sprint(c.Failure.Side, " ", c.Failure.Title()))
		assert.Equal(t, "node1", c.Findings[0].Node)
		assert.Equal(t, results.VerdictPass, c.Canary)
		assert.Empty(t, c.Recovery, "nothing was broken")
	}
}

func TestTheCanaryGoesTheWayOfTheLinkThatFailed(t *testing.T) {
	shell(t, 2, `nft 'add table ip drop_class; add chain ip drop_class in { type filter hook input priority 0; }
		add rule ip drop_class in udp dport 4791 ip dscp 26 drop'`)
	defer shell(t, 2, "nft delete table ip drop_class")
	const bad, good = "- connect: {link: bad, retry_cnt: 1, a: {traffic_class: 104}}\n", "- connect: {link: good}\n"

	record, err := guestPair(t).Run(t.Context(), written(t, bad+good+"- traffic: {link: bad, iters: 1}"), nil)
	require.NoError(t, err)
	assert.Equal(t, results.VerdictFail, record.Judge().Canary)
	assert.Equal(t, results.RecoveryNone, record.Judge().Recovery)
	assert.Empty(t, engine.StillBroken(record), "other cases do not use that class")

	c := diagnosed(t, good+"- connect: {link: bad, traffic_class: 104}\n- fault: {kind: bad-rkey, side: a, link: "+
		"good}\n- traffic: {link: good, op: write}")
	assert.Equal(t, results.VerdictPass, c.Canary, why(c))
}

func TestAPassingCaseWarnsOfRNRWaits(t *testing.T) {
	// A receiver that runs may keep up, however few its receives.
	c := diagnosed(t, `
- connect: {min_rnr_timer: 0, recv_depth: 4}
- traffic: {depth: 2}
  during: [fault: {kind: stop, side: b}, sleep: 300ms, heal]`)
	require.Equal(t, results.VerdictPass, c.Verdict, why(c))
	assert.Contains(t, fmt.Sprint(c.ErrorCounters.A), "rcvd_rnr_err")
	assert.Greater(t, c.Traffic[0].Sides.A.LongestWait, 590*time.Millisecond, "an RNR wait lasts 655 ms")
	require.Len(t, c.Findings, 1)
	assert.Equal(t, "warning receiver-not-ready node2", fmt.Sprint(c.Findings[0].Severity, " ", c.Findings[0].Cause, " ",
		c.Findings[0].Node))
	assert.False(t, c.Metrics.CPULimited)
}

func TestAPassingCaseWarnsOfRetries(t *testing.T) {
	p := guestPair(t)
	c := judged(t, p, written(t, "- connect: {timeout: 17}\n- fault: {kind: switch, side: a, nth: 2}\n- traffic: {op: "+
		"write, depth: 1, iters: 4}"))
	require.Len(t, c.Findings, 1, why(c))
	assert.Equal(t, results.CausePacketLoss, c.Findings[0].Cause)

	c = judged(t, p, written(t, "- connect: {timeout: 20}\n- traffic: {op: write, duration: 300ms}"))
	assert.Empty(t, c.Findings)
	assert.True(t, c.Metrics.CPULimited)
}

func TestACaseThatDoesNotFitIsSkipped(t *testing.T) {
	c := diagnosed(t, "- connect: {}\n- traffic: {pattern: pingpong, size: 2G}")
	assert.Equal(t, results.VerdictSkipped, c.Verdict, why(c))
	assert.Regexp(t, `^needs \d{4} MiB of memory on node1, which has \d+ MiB free`, c.Reason)
}

func TestASlowLinkIsNotGivenMinutesOfWork(t *testing.T) {
	c := diagnosed(t, "- connect: {qps: 4}\n- traffic: {op: write, size: 1M, duration: 100ms, verify: false, "+
		"signal_every: 32}")
	require.Equal(t, results.VerdictPass, c.Verdict, why(c))
	assert.Less(t, c.Messages, int64(4*128), "that would be each queue filled once")
}

func TestALocalErrorNeedsNoProbes(t *testing.T) {
	c := diagnosed(t, "- connect: {}\n- fault: {kind: bad-lkey, side: a}\n- traffic: {op: read, iters: 1}")
	assert.Equal(t, results.CauseLocalAccess, c.Cause, why(c))
	assert.Empty(t, c.Probes)
}

func TestOurOwnFaultIsNamed(t *testing.T) {
	const agent = "verbstress serve --listen :19300 --allow-host-faults --state-dir /tmp/own-state"
	shell(t, 2, `setsid -f sh -c 'echo $$ >own-agent; exec `+agent+`' >/dev/null 2>&1
		soon "grep -q ':4B64 .* 0A ' /proc/net/tcp6"`)
	defer shell(t, 2, "kill $(cat own-agent) 2>/dev/null || verbstress heal --state-dir /tmp/own-state")
	shell(t, 1, `printf 'steps:\n- fault: {kind: filter, side: b}\n- sleep: 1h\n' >hold.yaml
		setsid -f verbstress run --peer node2:19300 --out held hold.yaml >/dev/null 2>&1; soon 'grep -q staged `+
		`held/*/record.jsonl 2>/dev/null'`)

	p := guestPair(t)
	record, err := p.Try(t.Context(), written(t, "- connect: {retry_cnt: 1}\n- traffic: {iters: 1}"), nil)
	require.NoError(t, err)
	_, found := diagnose.FromRecord(t.Context(), p, record)
	assert.Equal(t, results.CauseStagedFault, found[0].Cause)
	assert.Equal(t, "This host has a filter fault that verbstress staged on rxe0 (eth0), for a run from 198.51.100.1 "+
		"that is still going.", found[0].Summary)

	said := shell(t, 2, `kill -KILL $(cat own-agent); soon "! kill -0 $(cat own-agent) 2>/dev/null"
		setpriv --reuid 65534 --regid 65534 --clear-groups verbstress doctor || echo "exit $?"`)
	assert.Regexp(t, `(?s)^error: staged-fault on node2.*has died.*sudo verbstress heal --state-dir `+
		`/tmp/own-state\n.*exit 1`, said)
	assert.Equal(t, "Undid filter on rxe0 (eth0)\n",
		shell(t, 2, "verbstress heal --state-dir /tmp/own-state; nft list ruleset"))
	assert.NotContains(t, shell(t, 2, "verbstress doctor || true"), "staged-fault")
}

func TestAnEarlierHostFaultOutlivesATry(t *testing.T) {
	c := judged(t, guestPair(t), written(t, `
- fault: {kind: filter, side: b, longer_than: 500}
- repeat:
    steps:
      - connect: {retry_cnt: 0}
      - fault: {kind: netem, side: b, delay: 1ms}
      - traffic: {op: write, size: 1K, iters: 1}
  expect: {a: IBV_WC_REM_ACCESS_ERR, tries: 2}`))
	assert.Zero(t, c.Messages, "the filter drops the second try's write too")
	assert.Len(t, c.Staged, 3, why(c))
	assert.NotContains(t, shell(t, 2, "nft list ruleset; tc qdisc show"), "4791")
}
