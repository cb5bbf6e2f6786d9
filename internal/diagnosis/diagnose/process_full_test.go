//go:build lab && full

package diagnose_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/results"
)

func TestAnIdleProgramRaisesNoAlarm(t *testing.T) {
	begin(t)
	const idler = "ib_read_bw -x 1 -s 3000 -n 5 -q 3 --wait_destroy 1000"
	pids := stock(t, idler, idler+" node2")
	assertUnsuspected(t, verbstress(t, "verbstress doctor --peer node2"))
	out := verbstress(t, "verbstress diagnose --peer node2 --pid "+pids[0])
	assertUnsuspected(t, out)
	assertNames(t, out, results.CauseUnknown, results.SeverityNote, "has 3 QPs that moved no packet")
}

func TestASenderWhosePeerPostsNoReceive(t *testing.T) {
	begin(t)
	const sender = "ib_send_bw -x 1 -s 64 -t 4 -r 16 --run_infinitely -D 1000"
	pids := stock(t, sender, sender+" node2")
	shell(t, 2, `got=/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts; first=$(cat $got)
		while [ $(cat $got) -lt $((first + 100)) ]; do sleep 0.2; done; kill -STOP `+pids[1])
	says := "Process " + pids[0] + " (ib_send_bw)"
	for command, severity := range map[string]results.Severity{
		"doctor": results.SeverityNote, "diagnose --pid " + pids[0]: results.SeverityWarning,
	} {
		// A watch whose first look alone falls within a retry sees the PSN advance.
		out := verbstress(t, "verbstress "+command)
		for tries := 1; tries < 3 && !strings.Contains(out.text, "no receive posted. See"); tries++ {
			out = verbstress(t, "verbstress "+command)
		}
		assertNames(t, out, results.CauseReceiverNotReady, severity, says)
	}
}

// Without the right to debug, only librdmacm's addresses lead to the other end.
func TestAProgramOfTheConnectionManager(t *testing.T) {
	for _, adapter := range []string{"rxe", "siw"} {
		t.Run(adapter, func(t *testing.T) {
			withAdapter(t, adapter) // On the shared guests, librdmacm has not survived the links that other tests took down.
			pids := stock(t, "rping -s -a 192.0.2.2", "rping -c -a 192.0.2.2")
			assertUnsuspected(t, verbstress(t, "verbstress doctor"))
			shell(t, 2, "kill -STOP "+pids[1])
			out := verbstress(t, "setpriv --bounding-set -sys_ptrace verbstress diagnose --peer node2 --pid "+pids[0])
			assertNames(t, out, results.CausePeerNotReady, results.SeverityError, "at 192.0.2.2 (process "+pids[1]+" (rping)")
			assert.Contains(t, out.text, "whose settings are not known")
		})
	}
}

// The sender waits for ever, since its timer is off. Only its own traffic class is cut, which the command is not told.
func TestAProgramWhoseClassIsDropped(t *testing.T) {
	begin(t)
	const sender = "ib_write_bw -x 1 -s 64 -t 1 --tclass 104 -u 0 --run_infinitely -D 1000"
	filter(2, "input", "ip dscp 26")(t)
	pids := stock(t, sender, sender+" node2")
	out := verbstress(t, "verbstress diagnose --peer node2 --pid "+pids[0])
	require.NotEmpty(t, out.Findings, out.text)
	assert.Equal(t, results.CausePathBlocked, out.Findings[0].Cause, out.text)
	assertNames(t, out, results.CauseNoProgress, results.SeverityError, "(process "+pids[1]+" (ib_write_bw) on node2)")
}

// The stock programs exit on an error, so one of verbstress's own workers holds the QP.
func TestTheOwnerOfAQPInErrorIsNamed(t *testing.T) {
	begin(t)
	background(1, `mkdir -p /tmp/scratch; cd /tmp/scratch; echo
		echo 'steps: [connect, fault: {kind: qp-error, side: a}, sleep: 10m]' >held.yaml; exec verbstress run held.yaml`)(t)
	pid := ownerOfQP(t, 1, "ERR")
	says := "has a QP in the error state"
	assertNames(t, verbstress(t, "verbstress doctor"), results.CauseQPInError, results.SeverityWarning, says)
	out := verbstress(t, "verbstress diagnose --pid "+pid)
	assertNames(t, out, results.CauseQPInError, results.SeverityError, says)
	assert.Equal(t, 1, out.code)
}
