package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"verbstress/internal/calls"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

const (
	multicastQPN      = 0xffffff
	firstMulticastLID = 0xc000
)

// ofPath is a value that a C program learns only when it runs, as this member of its link's attributes.
func ofPath(value *calls.Operand, member string) *calls.Operand {
	value.Spelled, value.OfPath = member, true
	return value
}

func (w *lowering) group() *calls.Operand {
	n := byte(max(w.Group, 1))
	group := netip.AddrFrom16([16]byte{0xff, 0x15, 15: n})
	if own := w.link.Route.Of(w.end); own.GID.Type != ibv.GIDRoCEv1 && own.GID.GID.Addr().Is4() {
		group = netip.AddrFrom4([4]byte{239, 128, 0, n})
	}
	return &calls.Operand{GID: new(ibv.GID(group.As16()))}
}

func (w *lowering) groupLID() *calls.Operand {
	if w.DLID != nil || w.link.Route.Of(w.end).Port.LinkLayer == ibv.Ethernet {
		return w.given("dlid")
	}
	return number(firstMulticastLID + max(w.Group, 1))
}

func (w *lowering) peer() *calls.Object { return w.objectAt(w.end.Other(), calls.QP, w.Peer) }

// addressOperand is nil for a slot that is no part of an address or a destination.
func (w *lowering) addressOperand(slot string) *calls.Operand {
	attr, own := w.link.attrs.Get(w.end), w.link.Route.Of(w.end)
	path, toSelf := attr.Address, w.peer().Side == string(w.link.Sides.Get(w.end))
	ownGID := &calls.Operand{GID: new(own.GID.GID), Spelled: "gid"}
	switch {
	case slot == "own_gid" || slot == "dgid" && toSelf:
		return ownGID
	case slot == "group_gid" || slot == "dgid" && w.Group > 0:
		return w.group()
	case slot == "group_lid" || slot == "dlid" && w.Group > 0:
		return w.groupLID()
	case slot == "global" && (w.Group > 0 || w.GIDIndex != nil || w.TrafficClass != nil || w.FlowLabel != nil):
		return number(1)
	case slot == "address_port":
		return cmp.Or(w.given("port"), ofPath(number(path.Port), "ah_attr.port_num"))
	case w.given(slot) != nil:
		return w.given(slot)
	case slot == "dlid" && toSelf:
		return &calls.Operand{Number: uint64(own.Port.LID), Spelled: "port.lid"}
	case slot == "dest_qpn" && w.AH != "" && w.traitsOf(*w.object(calls.AH, w.AH)).multicast:
		return number(multicastQPN)
	}
	global := 0
	if path.Global {
		global = 1
	}
	unlessZero := func(value uint32) *calls.Operand {
		if value == 0 {
			return nil
		}
		return number(value)
	}
	return map[string]*calls.Operand{
		"global": ofPath(number(global), "ah_attr.is_global"), "dlid": ofPath(number(path.LID), "ah_attr.dlid"),
		"dgid":      ofPath(&calls.Operand{GID: &path.GID}, "ah_attr.grh.dgid"),
		"gid_index": ofPath(number(path.SourceGID), "ah_attr.grh.sgid_index"),
		"sl":        unlessZero(uint32(path.SL)), "hop_limit": number(path.HopLimit),
		"traffic_class": unlessZero(uint32(path.TrafficClass)), "flow_label": unlessZero(path.FlowLabel),
		"dest_qpn": fact(w.peer(), calls.QPN, 0), "qkey": number(attr.QKey),
	}[slot]
}

// linksValue is what a required attribute is when the call leaves it out.
func (w *lowering) linksValue(slot string, transport ibv.QPType) *calls.Operand {
	attr := w.link.attrs.Get(w.end)
	reliable := transport == ibv.RC
	return cmp.Or(w.addressOperand(slot), map[string]*calls.Operand{
		"access": flagsIf("access", []string{"remote_write", "remote_read", "remote_atomic", "flush_global",
			"flush_persistent"}, true, reliable, reliable && w.link.Route.Of(w.end).Device.Atomics,
			hasAccess(attr, "flush_global"), hasAccess(attr, "flush_persistent")),
		"pkey_index": ofPath(number(attr.PKeyIndex), "pkey_index"), "port": ofPath(number(attr.Port), "ah_attr.port_num"),
		"mtu": mtuOperand(attr.PathMTU), "timeout": number(attr.Timeout), "retry_cnt": number(attr.RetryCount),
		"rnr_retry": number(attr.RNRRetry), "min_rnr_timer": number(attr.MinRNRTimer),
		"max_rd_atomic": number(attr.MaxRdAtomic), "max_dest_rd_atomic": number(attr.MaxDestRdAtomic),
	}[slot], number(0))
}

func hasAccess(attr ibv.QPAttr, word string) bool {
	return uint64(attr.Access)&calls.Lookup("access", word).Value != 0
}

// setQPAttributes works out the operands of modify_qp.
func (w *lowering) setQPAttributes() {
	w.set("qp", w.handle("qp"))
	qp := w.traitsOf(*w.operands["qp"].Of)
	// Only the first move to each of the three states requires anything.
	arrives := w.State == "init" && qp.state != "init" || w.State == "rtr" || w.State == "rts" && qp.state == "rtr"
	hasTransport := func(word string) bool { return transports[scenarios.Transport(word)] == qp.transport }
	requires := func(a calls.QPAttribute) bool {
		return arrives && !slices.Contains(w.Omit, a.Slot) && slices.ContainsFunc(a.Requirers(w.State), hasTransport)
	}
	var mask []calls.Constant
	for _, attribute := range calls.QPAttributes {
		value := w.given(attribute.Slot)
		if value == nil && requires(attribute) {
			value = w.linksValue(attribute.Slot, qp.transport)
		}
		if value != nil {
			w.operands[attribute.Slot], mask = value, append(mask, attribute.Mask)
		}
	}
	setAddress := func(prefix string, bit calls.Constant) {
		mask = append(mask, bit)
		for _, slot := range calls.AddressSlots {
			w.set(prefix+slot.Of, w.addressOperand(slot.Of))
		}
	}
	named := w.Group > 0 || cmp.Or(w.DLID, w.GIDIndex, w.SL, w.TrafficClass, w.HopLimit, w.FlowLabel) != nil
	if named || requires(calls.QPAttribute{Slot: "address", RequiredFor: "rtr rc uc"}) {
		setAddress("", calls.AddressMask)
	}
	if w.AltPath {
		setAddress(calls.AltPrefix, calls.AltPathMask)
		for _, slot := range []string{"port", "pkey_index", "timeout"} {
			w.set(calls.AltPrefix+slot, cmp.Or(w.given(slot), w.linksValue(slot, qp.transport)))
		}
	}
	w.set("mask", calls.Either(mask...))
}

// queryMask asks for the state, and for whatever the call states an answer for.
func (w *lowering) queryMask() *calls.Operand {
	var mask []calls.Constant
	for _, attribute := range calls.QPAttributes {
		if attribute.Slot == "state" || w.given(attribute.Slot) != nil {
			mask = append(mask, attribute.Mask)
		}
	}
	return calls.Either(mask...)
}
