package calls

import (
	"fmt"
	"strings"
)

// QPAttribute is a member of struct ibv_qp_attr.
type QPAttribute struct {
	Slot, Member string
	// Mask is the bit that makes ibv_modify_qp read it.
	Mask Constant
	// RequiredFor lists the transports that must give it on their way to a state, as in "rtr rc uc".
	RequiredFor string
	// unqueried is set where the answer to a query changes by itself, or is not filled in.
	unqueried bool
}

// Requirers lists the transports that must give the attribute on their way to a state.
func (a QPAttribute) Requirers(state string) []string {
	if words := strings.Fields(a.RequiredFor); len(words) > 0 && words[0] == state {
		return words[1:]
	}
	return nil
}

// AltPrefix starts the slots of the alternate path, which repeat those of the primary one.
const AltPrefix = "alt_"

func maskBit(name string, bit int) Constant { return Constant{C: "IBV_QP_" + name, Value: 1 << bit} }

// The bits for the two addresses.
var (
	AddressMask = maskBit("AV", 7)
	AltPathMask = maskBit("ALT_PATH", 14)
)

// QPAttributes lists all but the two addresses.
var QPAttributes = []QPAttribute{
	{"state", "qp_state", maskBit("STATE", 0), "", false},
	{"cur_state", "cur_qp_state", maskBit("CUR_STATE", 1), "", true},
	{"notify_drained", "en_sqd_async_notify", maskBit("EN_SQD_ASYNC_NOTIFY", 2), "", true},
	{"access", "qp_access_flags", maskBit("ACCESS_FLAGS", 3), "init rc uc", false},
	{"pkey_index", "pkey_index", maskBit("PKEY_INDEX", 4), "init rc uc ud", false},
	{"port", "port_num", maskBit("PORT", 5), "init rc uc ud", false},
	{"qkey", "qkey", maskBit("QKEY", 6), "init ud", false},
	{"mtu", "path_mtu", maskBit("PATH_MTU", 8), "rtr rc uc", false},
	{"timeout", "timeout", maskBit("TIMEOUT", 9), "rts rc", false},
	{"retry_cnt", "retry_cnt", maskBit("RETRY_CNT", 10), "rts rc", false},
	{"rnr_retry", "rnr_retry", maskBit("RNR_RETRY", 11), "rts rc", false},
	{"rq_psn", "rq_psn", maskBit("RQ_PSN", 12), "rtr rc uc", false},
	{"max_rd_atomic", "max_rd_atomic", maskBit("MAX_QP_RD_ATOMIC", 13), "rts rc", false},
	{"min_rnr_timer", "min_rnr_timer", maskBit("MIN_RNR_TIMER", 15), "rtr rc", false},
	{"sq_psn", "sq_psn", maskBit("SQ_PSN", 16), "rts rc uc ud", false},
	{"max_dest_rd_atomic", "max_dest_rd_atomic", maskBit("MAX_DEST_RD_ATOMIC", 17), "rtr rc", false},
	{"path_mig_state", "path_mig_state", maskBit("PATH_MIG_STATE", 18), "", false},
	{"sends", "cap.max_send_wr", maskBit("CAP", 19), "", true},
	{"receives", "cap.max_recv_wr", maskBit("CAP", 19), "", true},
	{"dest_qpn", "dest_qp_num", maskBit("DEST_QPN", 20), "rtr rc uc", false},
	{"rate_limit", "rate_limit", maskBit("RATE_LIMIT", 25), "", true},
}

// AddressSlots gives the member of struct ibv_ah_attr for each slot of an address.
var AddressSlots = []Reading[string]{
	{"global", "is_global"}, {"dlid", "dlid"}, {"sl", "sl"}, {"address_port", "port_num"}, {"dgid", "grh.dgid"},
	{"gid_index", "grh.sgid_index"}, {"hop_limit", "grh.hop_limit"}, {"traffic_class", "grh.traffic_class"},
	{"flow_label", "grh.flow_label"},
}

func addressMembers(member, slotPrefix string) string {
	var members []string
	for _, slot := range AddressSlots {
		members = append(members, fmt.Sprintf("%s.%s = $%s%s", member, slot.C, slotPrefix, slot.Of))
	}
	return strings.Join(members, ", ")
}

func qpMembers() string {
	var members []string
	for _, attribute := range QPAttributes {
		members = append(members, "."+attribute.Member+" = $"+attribute.Slot)
	}
	return strings.Join(append(members, addressMembers(".ah_attr", ""), addressMembers(".alt_ah_attr", AltPrefix),
		".alt_port_num = $alt_port, .alt_pkey_index = $alt_pkey_index, .alt_timeout = $alt_timeout"), ", ")
}

func qpAnswers() (answers []Reading[string]) {
	for _, attribute := range QPAttributes {
		if !attribute.unqueried {
			answers = append(answers, Reading[string]{attribute.Slot, "qp_attr." + attribute.Member})
		}
	}
	return answers
}
