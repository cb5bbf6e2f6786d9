// Package provider is the one table of how RDMA drivers differ, for what a device cannot be asked. Whatever a device
// reports of itself, such as its limits or that it speaks iWARP, is taken from the device.
package provider

import (
	"fmt"
	"slices"
	"strings"

	"verbstress/verbs/ibv"
)

// Provider is what is known of one driver. The zero value stands for a driver of which nothing is.
type Provider struct {
	// Name is that of the libibverbs provider. The quirk table and `rdma link add` use it too.
	Name string
	// drivers are the other names under which sysfs shows its devices' driver.
	drivers []string

	// Software is set where the host's CPU does the adapter's work. Such packets pass through the host's filters and
	// queues, and such a device is made and removed with `rdma link`.
	Software bool
	// lacks are the transports that its QPs cannot have.
	lacks []ibv.QPType
	// LacksWR is set where the library has no ibv_wr_* calls. It only keeps a hunt from drawing them: a scenario that
	// asks for them still gets the library's own answer.
	LacksWR bool
	// SignalsAll is set where a send that asks for no completion is refused.
	SignalsAll bool
	// LacksSolicited is set where a send that asks for a solicited event is refused.
	LacksSolicited bool
	// CannotFenceReads is set where a read with IBV_SEND_FENCE is refused.
	CannotFenceReads bool
	// WaitingReadsBlock is set where a read that waits for max_rd_atomic holds up the answers to the peer's reads.
	WaitingReadsBlock bool
	// AddressesByGID is set where a peer is named by its GID alone, though the port does not claim to be Ethernet.
	AddressesByGID bool

	// ExactTimeouts is set where the ACK timeout is known to last as long as it is set to. ConnectX raises a short
	// one and then doubles it, and a driver that has not been measured is assumed to do the same.
	ExactTimeouts bool

	// The next five are where a healthy driver departs from the rules by which a hunt judges single calls.

	// OwnStatuses is set where a request that must fail may do so with another status than the specification's.
	OwnStatuses bool
	// KeepsQPRights is set where a QP cannot lose the right to be read or written.
	KeepsQPRights bool
	// MayNotFlushPosts is set where a request that is posted in the error state may be refused, or never complete.
	MayNotFlushPosts bool
	// RefusesSameCQSize is set where ibv_resize_cq fails if the CQ already has the size that it would get.
	RefusesSameCQSize bool
	// LaxBinds is set where a bind is not checked against the rights and the bounds of its region.
	LaxBinds bool

	// VagueLocalErrors is set where IBV_WC_LOC_QP_OP_ERR also stands for a receive that is too small, and for a
	// packet that could not be routed.
	VagueLocalErrors bool
	// BreaksOnLinkDown is set where a device must be made anew after its link was down, or librdmacm stays dead.
	BreaksOnLinkDown bool
	// LivePSNs is set where a query of a QP is known to give its present PSNs, and not those that it started with.
	LivePSNs bool
	// qpStateSince is the first Linux, as major and minor, in which ibv_query_qp gives a QP's state.
	qpStateSince []int
	// XRCBit is the bit of a QP number for which the library takes a receive completion to be an XRC one, or 0.
	XRCBit uint32
	// LogVariable names the file in which the library describes an error completion. Without it, it says nothing.
	LogVariable string
	// CopyVariable, unless it is 0 when a QP is made, has short messages arrive in the completion. The library then
	// copies them to their buffer with the CPU.
	CopyVariable string
}

// The names of the providers that the lab has kernel drivers for.
const (
	RXE = "rxe"
	SIW = "siw"
)

// IWARP is the quirk table's name for any device that speaks it.
const IWARP = "iwarp"

var table = []Provider{
	{Name: RXE, Software: true, ExactTimeouts: true, VagueLocalErrors: true, BreaksOnLinkDown: true, LivePSNs: true},
	{Name: SIW, Software: true, LacksWR: true, WaitingReadsBlock: true, CannotFenceReads: true, qpStateSince: []int{6, 8}},
	{Name: "mlx4", drivers: []string{"mlx4_core"}, LacksWR: true, XRCBit: 1 << 23, LivePSNs: true},
	{
		Name: "mlx5", drivers: []string{"mlx5_core", "mlx5_core.sf"}, LivePSNs: true, LaxBinds: true,
		LogVariable: "MLX5_DEBUG_FILE", CopyVariable: "MLX5_SCATTER_TO_CQE",
	},
	{
		Name: "bnxt_re", drivers: []string{"bnxt_en"}, lacks: []ibv.QPType{ibv.UC},
		OwnStatuses: true, KeepsQPRights: true, MayNotFlushPosts: true, RefusesSameCQSize: true,
	},
	{
		Name: "irdma", drivers: []string{"ice", "i40e", "idpf"}, lacks: []ibv.QPType{ibv.UC}, LacksWR: true,
		OwnStatuses: true, KeepsQPRights: true, MayNotFlushPosts: true,
	},
	{Name: "efa", lacks: []ibv.QPType{ibv.RC, ibv.UC}, SignalsAll: true, LacksSolicited: true, AddressesByGID: true},
}

// Of finds a provider by its own name, or by that of its kernel driver. One that the table lacks has only a Name.
func Of(driver string) Provider {
	for _, p := range table {
		if p.Name == driver || slices.Contains(p.drivers, driver) {
			return p
		}
	}
	return Provider{Name: driver}
}

// Lacks says whether the provider is known not to have a transport. It may still refuse others.
func (p Provider) Lacks(transport ibv.QPType) bool { return slices.Contains(p.lacks, transport) }

// OfDevice is the name of the provider that a device such as mlx4_0 is named after, for a host whose sysfs does not
// show the driver. It is empty for any other name.
func OfDevice(device string) string {
	for _, p := range table {
		if strings.HasPrefix(device, p.Name+"_") {
			return p.Name
		}
	}
	return ""
}

// LogVariables lists every provider's LogVariable.
func LogVariables() []string { return variables(func(p Provider) string { return p.LogVariable }) }

// CopyVariables lists every provider's CopyVariable.
func CopyVariables() []string { return variables(func(p Provider) string { return p.CopyVariable }) }

func variables(of func(Provider) string) (names []string) {
	for _, p := range table {
		if name := of(p); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// TellsQPState says whether a QP's state can be believed on a kernel release such as 6.1.0-59-amd64. A driver that
// does not fill it in returns whatever was in the kernel's memory.
func (p Provider) TellsQPState(kernelRelease string) bool {
	return slices.Compare(KernelSeries(kernelRelease), p.qpStateSince) >= 0
}

// KernelSeries gives 6 and 12 for 6.12.9-amd64. A release that cannot be read counts as an old one.
func KernelSeries(release string) []int {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	return []int{major, minor}
}
