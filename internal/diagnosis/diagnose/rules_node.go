package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"verbstress/internal/node/host"
	"verbstress/internal/node/protocol"
	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// nodeRules find what is wrong on one node, in a failed case or in the probes.
var nodeRules = []rule{
	workerHung, eitherSide(peerEnded), workerEnded, takenForXRC, deviceFailed, eitherSide(linkFlapped),
	eitherSide(cgroupHit), inAnotherNamespace, noPorts, gpuUnusable, memlockHit, eitherSide(gidGone),
	eitherSide(mtuAbovePort),
}

var (
	wedgedFix = []string{
		"sudo dmesg | tail -n 100", `ps -eo pid,stat,wchan:30,comm | awk '$2 ~ /D/'`,
		advice("Keep that output, then reload the driver or reboot."),
	}
	diedFix = []string{advice("Find out what ended it:"), "sudo dmesg | grep -iE 'out of memory|killed process|segfault'"}
)

func workerHung(o *Observations) *finding {
	seen, ok := find(o.failures(), func(s results.Observation) bool {
		return s.Kind == scenarios.KindHang && s.Call != ""
	})
	if !ok {
		return nil
	}
	return o.blame(results.CauseDeviceWedged, seen.Side, "%s never returned.", seen.Call).
		because(o.saw(seen)).rulingOut("a frozen node: its agent still answers").fix(wedgedFix...)
}

// peerEnded explains whichever failure came first, where that was not a worker's end itself.
func peerEnded(o *Observations, side scenarios.Side) *finding {
	if o.Case == nil || !o.Case.mayFollowFromPeer() || slices.ContainsFunc(o.failures(), endsWorker) {
		return nil
	}
	e, name := o.Case.Evidence.Get(side), o.name(side)
	if !isGone(e) {
		return nil
	}
	return o.blame(results.CausePeerDied, side, "The process on %s ended while its peer was using the connection.", name).
		because(fmt.Sprintf("%s is %s, and its process is %s", name, e.Node, cmp.Or(e.Process, results.Lost))).
		fix(diedFix...)
}

func isGone(e results.Evidence) bool {
	return e.Node == results.Lost || e.Process == results.Killed || e.Process == results.Crashed
}

func workerEnded(o *Observations) *finding {
	seen, ok := find(o.failures(), endsWorker)
	if !ok || seen.Kind == scenarios.KindHang {
		return nil
	}
	name := o.name(seen.Side)
	f := o.blame(results.CausePeerDied, seen.Side, "The process on %s ended.", name).because(o.saw(seen)).fix(diedFix...)
	switch {
	case seen.Kind == scenarios.KindNodeLost:
		f.Summary = name + " stopped answering, on the control connection too."
		if seen.Oops != "" {
			f.Summary = "The kernel of " + name + " crashed."
		}
		if o.Case != nil && len(o.Case.Consoles) > 0 {
			return f.fix(advice("The guest's console is in this run's record. " +
				"`verbstress report --verbose` prints all of it."))
		}
		return f.fix(advice("Look at its console. After a reboot:"), "sudo journalctl -k -b -1 | tail -n 100")
	case seen.Oops != "":
		f.fix(wedgedFix...).Summary = "A kernel oops ended the process on " + name + "."
	case seen.Call != "" && !strings.Contains(seen.Detail, "signal: killed"):
		f.Cause, f.Summary = results.CauseUnknown, seen.Call+" crashed the process."
		f.fix(advice("Check that libibverbs and its providers come from one release:"),
			"ldconfig -p | grep -E 'ibverbs|mlx'")
	}
	return f.rulingOut("the loss of the whole node: its agent still answers")
}

// mayFollowFromPeer is false for a defect that stands by itself, whatever became of the other side.
func (c *FailedCase) mayFollowFromPeer() bool {
	kind := c.Failure.Kind
	return kind != scenarios.KindCorruption && kind != scenarios.KindLeak && kind != scenarios.KindKernel &&
		kind != scenarios.KindPoll && !hasEvent(c.Failure, ibv.EventDeviceFatal)
}

// deviceFailed takes a failed poll for a wedge only if fresh objects fail the same way.
func deviceFailed(o *Observations) *finding {
	summary := "The device reported that it has failed."
	seen, ok := find(o.failures(), func(s results.Observation) bool {
		return hasEvent(s, ibv.EventDeviceFatal) || hasStatus(s, ibv.Fatal)
	})
	if !ok {
		summary = "Polling fails on fresh queues too."
		seen, ok = find(o.probeFailures(o.Paths), func(s results.Observation) bool { return s.Kind == scenarios.KindPoll })
	}
	if !ok {
		return nil
	}
	return o.blame(results.CauseDeviceWedged, seen.Side, "%s", summary).
		because(o.saw(seen)).rulingOut("the path, which cannot cause this error").fix(wedgedFix...)
}

func linkFlapped(o *Observations, side scenarios.Side) *finding {
	f := o.blame(results.CauseLinkFlap, side, "The link went down and came back.")
	if o.CameBack != nil && o.CameBack.Node == f.Node {
		f.because(o.CameBack.Error() + "; a moment later it was active")
	}
	if o.Case != nil && o.Case.sawPortError(side) {
		cameBack := func(s results.Observation) bool { return s.Side == side && hasEvent(s, ibv.EventPortActive) }
		if seen, ok := find(o.Case.Seen, cameBack); ok {
			f.because(o.saw(seen) + ", after " + ibv.EventPortError.String())
		}
	}
	if losses := o.linkLosses(side); losses > 0 && !o.isDown(side) {
		f.because(fmt.Sprintf("by its counters, the number of link losses on %s rose by %d", o.name(side), losses))
	}
	if len(f.Evidence) == 0 {
		return nil
	}
	return f.rulingOut("a port that stays down").
		fix(advice("Reseat or replace the cable, and see whether software took the link down:"),
			"sudo journalctl -k | grep -iE 'link (is )?(up|down)'")
}

// linkLosses takes the counter that saw most, since the port and its interface count the same losses.
func (o *Observations) linkLosses(side scenarios.Side) (most uint64) {
	for _, change := range o.Counters.Get(side) {
		if change.Name == provider.CarrierChanges {
			change.Delta = (change.Delta + 1) / 2 // It counts the return too.
		}
		if isFlap(change) {
			most = max(most, change.Delta)
		}
	}
	return most
}

func (c *FailedCase) sawPortError(side scenarios.Side) bool {
	e := c.Evidence.Get(side)
	return !portIsDown(e) && slices.ContainsFunc(c.Seen, func(s results.Observation) bool {
		return s.Side == side && hasEvent(s, ibv.EventPortError) && (!s.Benign || slices.ContainsFunc(e.Counters, isFlap))
	})
}

// isFlap needs no driver, since losses of the link are among the standard counters.
func isFlap(change results.CounterChange) bool {
	return change.Delta > 0 && provider.Provider{}.KindOf(change.Name) == provider.CounterFlap
}

func portIsDown(e results.Evidence) bool { return e.Port != nil && e.Port.State != ibv.PortActive }

// isDown says whether a side's port was down when it was last looked at.
func (o *Observations) isDown(side scenarios.Side) bool {
	if o.NoPorts != nil {
		return o.NoPorts.Node == o.node(side)
	}
	return o.Case != nil && len(o.Nodes.Get(side).Devices) == 0 && portIsDown(o.Case.Evidence.Get(side))
}

func noPorts(o *Observations) *finding {
	none := o.NoPorts
	if none == nil {
		return nil
	}
	side := sideA
	if none.Node == o.node(sideB) {
		side = sideB
	}
	f := o.blame(none.Cause, side, "There is no pair of ports to use.").because(none.Error())
	switch setUp, ok := o.fromDoctor(none.Cause, none.Node); {
	case ok && setUp.Severity == results.SeverityError:
		f.Finding, f.Evidence = setUp, append(f.Evidence, setUp.Evidence...)
		return f
	case none.Cause == results.CauseGIDUnusable:
		return f.fix(advice("Give both ends GIDs of one type and address family, or leave out -g. "+
			"Each host lists its own with:"), "ibv_devinfo -v | grep GID")
	case none.Cause == results.CausePKeyMismatch:
		return f.fix(advice("Use a key that both ports have, or have the subnet manager add this one:"),
			"grep -v 0x0000 /sys/class/infiniband/*/ports/*/pkeys/*")
	}
	return f.fix(advice("Name a device and port that are active:"), "rdma link show")
}

func gpuUnusable(o *Observations) *finding {
	if o.Case == nil || o.Case.Failure.Kind != scenarios.KindCall {
		return nil
	}
	seen := o.Case.Failure
	switch {
	case strings.HasPrefix(seen.Call, "cu"):
		return o.blame(results.CauseGPUDirect, seen.Side, "NVIDIA's driver failed in %s.", seen.Call).
			because(o.saw(seen)).rulingOut("the adapter and the path, which have no part in this call").
			fix("nvidia-smi", "sudo dmesg | grep -E 'NVRM|Xid'")
	case strings.Contains(seen.Detail, protocol.GPUMemoryMark):
		return o.blame(results.CauseGPUDirect, seen.Side, "The adapter could not register GPU memory, by either route.").
			because(o.saw(seen)).rulingOut("the path, which has no part in this call").
			fix(advice("See what this host lacks, and whether the GPU's BAR1 is full:"), "verbstress doctor",
				"nvidia-smi -q -d MEMORY", advice("With MLNX_OFED or DOCA:"), "sudo modprobe nvidia-peermem",
				advice("Otherwise use NVIDIA's open kernel driver, with Linux 5.12 and rdma-core 34 or later."))
	}
	return nil
}

// memlockHit covers queues too, which real adapters pin.
func memlockHit(o *Observations) *finding {
	seen, ok := find(o.ownFailures(), func(s results.Observation) bool {
		return slices.Contains([]string{"ibv_reg_mr", "ibv_create_cq", "ibv_create_qp", "ibv_create_srq"}, s.Call) &&
			(s.Errno == "ENOMEM" || s.Errno == "EPERM") && o.confinement(s.Side).Memlock != host.Unlimited
	})
	if !ok {
		return nil
	}
	limit := o.confinement(seen.Side).Memlock
	return o.blame(results.CauseMemlockLimit, seen.Side,
		"A process may pin only %d KiB of memory, and %s needed more.", limit>>10, seen.Call).
		because(o.saw(seen), fmt.Sprintf("the soft memlock limit is %d bytes", limit)).
		rulingOut("CAP_IPC_LOCK, which would lift the limit").
		fix(`printf '* - memlock unlimited\n' | sudo tee /etc/security/limits.d/90-rdma.conf`,
			advice("Then log in again. A service such as slurmd needs LimitMEMLOCK=infinity, "+
				"and a container --ulimit memlock=-1."))
}

func gidGone(o *Observations, side scenarios.Side) *finding {
	if o.Case == nil {
		return nil
	}
	used := o.Case.Endpoints.Get(side)
	port, ok := o.port(side, used)
	isUsed := func(e ibv.GIDEntry) bool { return e.Index == used.GIDIndex && e.GID == used.GID }
	if !ok || slices.ContainsFunc(port.GIDs, isUsed) {
		return nil
	}
	return o.blame(results.CauseGIDUnusable, side,
		"The GID that the QP was using has gone, or has moved to another index.").
		because(fmt.Sprintf("index %d of %s held %s, and no longer does", used.GIDIndex, portOf(used), used.GID)).
		rulingOut("the link: the port is active").
		fix(advice("Keep the address in place, and look GIDs up by value when connecting."),
			command("ip address show dev %s", used.Netdev))
}

func mtuAbovePort(o *Observations, side scenarios.Side) *finding {
	var end results.Endpoint
	if o.Case != nil {
		end = o.Case.Endpoints.Get(side)
		if port := o.Case.Evidence.Get(side).Port; port != nil {
			end.ActiveMTU = port.ActiveMTU
		}
		if size := o.Case.Failure.Size; size != nil && *size <= int64(end.ActiveMTU) {
			return nil
		}
	} else if len(o.Paths) > 0 {
		end = o.Paths[0].Endpoints.Get(side)
	}
	asked := int(optional.Or(o.Settings.MTU, 0))
	if end.ActiveMTU == 0 || asked <= end.ActiveMTU || overTCP(end) {
		return nil
	}
	return o.blame(results.CauseMTUMismatch, side, "The path MTU of %d is more than %s carries.", asked, portOf(end)).
		because(fmt.Sprintf("%s on %s has an active MTU of %d", portOf(end), o.name(side), end.ActiveMTU)).
		fix(raiseMTU(end, asked)...)
}

func raiseMTU(end results.Endpoint, to int) []string {
	// headerRoom is above what RoCE v2 over IPv6 adds to a payload.
	const headerRoom = 104
	lower := advice("Set the application's path MTU to %d on both ends.", end.ActiveMTU)
	if end.LinkLayer != ibv.Ethernet {
		return []string{lower, advice("The subnet manager sets an InfiniBand port's own.")}
	}
	raise := command("sudo ip link set dev %s mtu %s", end.Netdev, fmt.Sprint(max(to+headerRoom, 1500)))
	return []string{lower, advice("Or, if the switches carry it:"), raise}
}
