//go:build lab && full

package diagnose_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"verbstress/internal/lab"
	"verbstress/results"
)

// assertOnlyNote requires a pair to be found healthy, with a note that holds some text.
func assertOnlyNote(t *testing.T, flags string, cause results.Cause, says string) {
	out := verbstress(t, "verbstress diagnose "+flags)
	// Notes come from the last probes, which a busy host does not reach. diagnose says so, and is then run again.
	for tries := 1; tries < 4 && !strings.Contains(out.text, says) && strings.Contains(out.text, "Time ran out"); tries++ {
		t.Logf("out of time after %.1f s", out.took.Seconds())
		out = verbstress(t, "verbstress diagnose "+flags)
	}
	t.Logf("healthy in %.1f s", out.took.Seconds())
	assert.Zero(t, out.code, out.text)
	var notes string
	for _, f := range out.Findings {
		assert.Equal(t, results.SeverityNote, f.Severity, out.text)
		if f.Cause == cause {
			notes += f.Summary
		}
	}
	assert.Contains(t, notes, says, out.text)
}

func TestBlindConfinement(t *testing.T) {
	exclusive := on(2, "until rdma system set netns exclusive; do sleep 0.2; done",
		"until rdma system set netns shared; do sleep 0.2; done")
	runBlind(t, []blindCase{
		{
			staged: "an rdma cgroup lets node2 open no device", stage: inCgroup("hca_handle=0"), flags: viaSecondAgent,
			cause: results.CauseCgroupLimit, node: 2, says: "hca_handle=0",
		},
		{
			staged: "an rdma cgroup allows node2 40 objects, and the case needs 64 QPs", stage: inCgroup("hca_object=40"),
			flags: viaSecondAgent, steps: "{connect: {qps: 64}}", cause: results.CauseCgroupLimit, node: 2,
		},
		{
			staged: "node2 is in a network namespace, and the case uses librdmacm", stage: container, flags: inContainer,
			steps: "{connect: {via: cm}}", cause: results.CauseNetworkNamespace, node: 2,
		},
		{
			staged: "node2 is in a network namespace, and devices are exclusive", stage: all(exclusive, container),
			flags: inContainer, cause: results.CauseNetworkNamespace, node: 2, says: "exclusive",
		},
		{
			staged: "`memlock` on a", steps: "{fault: {kind: memlock, side: a, limit: 64K}}, connect, {traffic: {size: 1M}}",
			cause: results.CauseMemlockLimit, node: 1, says: "only 64 KiB",
		},
		{
			staged: "`rdma-cgroup` on b, whose worker is then replaced", cause: results.CauseCgroupLimit, node: 2,
			steps: "{fault: {kind: rdma-cgroup, side: b, objects: 9}}, {fault: {kind: kill, side: b}}, {connect: {qps: 16}}",
		},
		{
			staged: "`network-namespace` on a", steps: "{fault: {kind: network-namespace, side: a}}, {connect: {via: cm}}",
			cause: results.CauseNetworkNamespace, node: 1,
		},
	})
	t.Run("healthy under a roomy cgroup", func(t *testing.T) {
		inCgroup("hca_handle=4 hca_object=200")(t)
		assertHealthy(t, "verbstress diagnose "+viaSecondAgent)
	})
}

func TestBlindNamespaceOnIWARP(t *testing.T) {
	withAdapter(t, "siw")
	runBlind(t, []blindCase{{
		staged: "node2 is in a network namespace", stage: container, flags: inContainer,
		cause: results.CauseNetworkNamespace, node: 2,
	}})
}

func TestBlindClassesAndLengths(t *testing.T) {
	const marked, inClass26 = "--set traffic_class=106", "in traffic class 106 (DSCP 26), and not in traffic class 0"
	runBlind(t, []blindCase{
		{
			staged: "switch drops DSCP 26 to node1",
			stage:  atSwitch(lab.Impairment{To: "node1", TrafficClass: new(104), Loss: 1}),
			flags:  marked, cause: results.CausePathBlocked, node: 1, says: inClass26,
		},
		{
			staged: "switch loses 2% of DSCP 26 to node2",
			stage:  atSwitch(lab.Impairment{To: "node2", TrafficClass: new(104), Loss: 0.02}),
			flags:  marked, cause: results.CausePacketLoss, node: 2, says: inClass26,
		},
		{
			staged: "switch delays DSCP 26 by 400 ms; timeout 12, retry_cnt 3",
			stage:  atSwitch(lab.Impairment{From: "node2", TrafficClass: new(104), Delay: 400 * time.Millisecond}),
			flags:  marked + " --set timeout=12 --set retry_cnt=3", cause: results.CauseTimeoutTooShort, node: 1,
			says: inClass26,
		},
		{
			staged: "switch drops the default class to node2",
			stage:  atSwitch(lab.Impairment{To: "node2", RDMAOnly: true, TrafficClass: new(0), Loss: 1}),
			cause:  results.CausePathBlocked, node: 2, says: "in traffic class 0 (DSCP 0), and not in traffic class 104",
		},
		{
			staged: "switch drops frames under 100 bytes to node1",
			stage:  atSwitch(lab.Impairment{To: "node1", RDMAOnly: true, ShorterThan: 100}),
			cause:  results.CauseShortPackets, node: 1, says: "has 88 bytes",
		},
		{
			staged: "switch drops frames under 64 bytes to node2, which only acknowledgements are",
			stage:  atSwitch(lab.Impairment{To: "node2", RDMAOnly: true, ShorterThan: 64}),
			cause:  results.CauseShortPackets, node: 2, says: "Acknowledgements from node1 to node2",
		},
		{
			staged: "nftables drops packets under 90 bytes into node1",
			stage:  filter(1, "input", "udp dport 4791 meta length lt 90"),
			steps:  "{connect: {timeout: 14}}, {traffic: {op: write, size: 8K}}", cause: results.CauseShortPackets, node: 1,
		},
	})
	t.Run("a class that the application was not said to use", func(t *testing.T) {
		atSwitch(lab.Impairment{TrafficClass: new(104), Loss: 1})(t)
		assertOnlyNote(t, "--peer node2", results.CausePathBlocked, "traffic class 104 (DSCP 26)")
	})
}

func TestBlindSubnets(t *testing.T) {
	const across = "-d rxe0 --peer-device rxe1"
	t.Run("isolated", func(t *testing.T) {
		withLab(t, lab.Config{Subnets: lab.IsolatedSubnets})
		assertOnlyNote(t, "--peer node2", results.CauseSeparateSubnets, "no route between them")
		strictARP := all(sysctl(1, "conf/all/arp_ignore", "1", "0"), sysctl(2, "conf/all/arp_ignore", "1", "0"),
			forgetNeighbours)
		runBlind(t, []blindCase{
			{staged: "no path between the rails", flags: across, cause: results.CauseSeparateSubnets, node: 1},
			{
				staged: "no path between the rails, `arp_ignore=1`", stage: strictARP, flags: across,
				cause: results.CauseSeparateSubnets, node: 1, says: "ETIMEDOUT",
			},
			{
				staged: "no path between the rails, under writes", cause: results.CauseSeparateSubnets, node: 1,
				steps: "{connect: {timeout: 14, a: {rail: 2}, b: {rail: 1}}}, {traffic: {op: write}}",
			},
		})
	})
	t.Run("routed", func(t *testing.T) {
		withLab(t, lab.Config{Subnets: lab.RoutedSubnets})
		assertOnlyNote(t, "--peer node2 -d rxe0", results.CauseSeparateSubnets, "a router joins them")
		assertOnlyNote(t, "--peer node2 "+across, results.CauseSeparateSubnets, "a router joins them")
		runBlind(t, []blindCase{
			{
				staged: "node2 lacks its route through the router", flags: across, cause: results.CauseSeparateSubnets, node: 2,
				stage: on(2, "ip rule del table 201", "ip rule add from 203.0.113.102 table 201"),
			},
			{staged: "link-local GIDs across the router", flags: across + " -g 0 --peer-gid-index 0",
				cause: results.CauseGIDUnusable, node: 1},
			{
				staged: "TTL 1 across the router", stage: sysctl(1, "ip_default_ttl", "1", "64"), flags: across,
				cause: results.CauseHopLimit, node: 1,
			},
			{
				staged: "the router drops RDMA to node2", stage: atSwitch(lab.Impairment{To: "node2", RDMAOnly: true, Loss: 1}),
				flags: across, cause: results.CausePathBlocked, node: 2, says: "by the router 192.0.2.254",
			},
		})
	})
}
