package plan

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// DefaultReadDepth is max_rd_atomic where the scenario sets none and the devices allow it.
const DefaultReadDepth = 16

const (
	// ConnectX raises shorter timeouts to this, and a busy host may not answer within a shorter one.
	defaultTimeout = 16
	// At 7, rxe retries for ever.
	defaultRetryCount = 6
	// iWARPRetryCount makes the stall limit 6.4 s, which outlasts five of TCP's retransmissions in a row.
	iWARPRetryCount    = 5
	endlessRNRRetry    = 7
	defaultMinRNRTimer = 12
	defaultHopLimit    = 64
	defaultQKey        = 0x11111111
)

// attributes is one side's QP attributes, but for the PSNs.
func attributes(connect scenarios.Connect, route Route, side scenarios.Side) (ibv.QPAttr, error) {
	set, own, peer := connect.For(side), *route.Of(side), *route.Of(side.Other())
	attr := ibv.QPAttr{
		Port: own.Port.Number, QKey: defaultQKey, PathMTU: min(own.Port.ActiveMTU, peer.Port.ActiveMTU),
		Address: ibv.Address{
			Port: own.Port.Number, LID: peer.Port.LID, GID: peer.GID.GID, SourceGID: own.GID.Index,
			HopLimit: defaultHopLimit,
		},
		Timeout: defaultTimeout, RetryCount: defaultRetryCount, RNRRetry: endlessRNRRetry,
		MinRNRTimer:     defaultMinRNRTimer,
		MaxRdAtomic:     uint8(min(DefaultReadDepth, own.Device.MaxReadsOut, peer.Device.MaxReadsIn)),
		MaxDestRdAtomic: uint8(min(DefaultReadDepth, own.Device.MaxReadsIn)),
	}
	apply(set, &attr)
	attr.Address.Global = own.Port.LinkLayer == ibv.Ethernet || own.Provider().AddressesByGID ||
		own.Port.NeedsGRH || peer.Port.NeedsGRH || own.GIDAsked || peer.GIDAsked ||
		!samePrefix(own, peer) || attr.Address.TrafficClass != 0 || attr.Address.FlowLabel != 0
	// A side that leaves its depth alone takes as many reads as the peer was told to send.
	if asked := connect.For(side.Other()).MaxRdAtomic; set.MaxDestRdAtomic == nil && asked != nil {
		attr.MaxDestRdAtomic = uint8(min(max(*asked, DefaultReadDepth), own.Device.MaxReadsIn))
	}
	if granted := connect.For(side.Other()).MaxDestRdAtomic; set.MaxRdAtomic == nil && granted != nil && *granted > 0 {
		attr.MaxRdAtomic = min(attr.MaxRdAtomic, uint8(*granted))
	}
	switch connect.Transport {
	case scenarios.UD:
	case scenarios.UC:
		attr.Access = ibv.AccessRemoteWrite
	default:
		attr.Access = ibv.AccessRemoteWrite | ibv.AccessRemoteRead
		if own.Device.Atomics {
			attr.Access |= ibv.AccessRemoteAtomic
		}
	}
	if own.Device.IWARP {
		// TCP keeps its own timers, so the scenario's must not shorten the wait for a stall.
		attr.Timeout, attr.RetryCount, attr.MinRNRTimer = defaultTimeout, iWARPRetryCount, defaultMinRNRTimer
		return attr, nil
	}
	var err error
	attr.PKeyIndex, err = pkeyIndex(own, peer, set.PKey)
	return attr, err
}

func partition(key uint16) uint16 { return key &^ ibv.PKeyFullMember }

// Admits says whether a port takes packets with another port's key. One of the two must be a full member.
func Admits(port results.Port, theirs ibv.PKeyEntry) bool {
	return slices.ContainsFunc(port.PKeys, func(own ibv.PKeyEntry) bool {
		return partition(own.Key) == partition(theirs.Key) && (own.Key|theirs.Key)&ibv.PKeyFullMember != 0
	})
}

// pkeyIndex finds the key that was asked for, whatever its membership bit, or else a partition that lets the two
// ports talk: the default one if it does, and otherwise the lowest. Both sides then come to the same one.
func pkeyIndex(own, peer Choice, asked *int) (int, error) {
	const defaultPartition = 0x7fff
	keys := slices.Clone(own.Port.PKeys)
	slices.SortStableFunc(keys, func(x, y ibv.PKeyEntry) int {
		order := func(e ibv.PKeyEntry) int {
			return int(partition(e.Key)%defaultPartition)*2 - int(e.Key/ibv.PKeyFullMember)
		}
		return order(x) - order(y)
	})
	found := slices.IndexFunc(keys, func(mine ibv.PKeyEntry) bool {
		if asked != nil {
			return partition(mine.Key) == partition(uint16(*asked))
		}
		return Admits(peer.Port, mine)
	})
	switch {
	case found >= 0:
		return keys[found].Index, nil
	case asked != nil:
		reason := fmt.Sprintf("P_Key %#04x is not in the table of %s port %d", *asked, own.Device.Name, own.Port.Number)
		return 0, &NoPorts{Cause: results.CausePKeyMismatch, Reason: reason}
	case len(keys) > 0:
		return keys[0].Index, nil // The traffic will fail, and show how.
	default:
		return 0, nil
	}
}

// WithPSNs returns the attributes with each side's first PSN: the scenario's, or one drawn from random.
func (l *Link) WithPSNs(random *rand.Rand) results.Pair[ibv.QPAttr] {
	const psns = 1 << 24
	attrs := results.Pair[ibv.QPAttr]{A: l.Specs.A.Attr, B: l.Specs.B.Attr}
	for _, side := range results.Sides() {
		psn := uint32(optional.Or(l.Connect.For(side).PSN, random.IntN(psns)))
		attrs.Of(side).SendPSN, attrs.Of(side.Other()).ReceivePSN = psn, psn
	}
	return attrs
}

func ackTimeout(exponent uint8) time.Duration { return 4096 * time.Nanosecond << exponent }

// AckTimeout is how long a QP waits for an answer before it retries, or 0 for ever.
func AckTimeout(attr ibv.QPAttr) time.Duration {
	if attr.Timeout == 0 {
		return 0
	}
	return ackTimeout(attr.Timeout)
}

// RNRWait is how long a QP makes a sender wait when it has no receive posted. From 20 µs the steps are in turn
// a half and a third, and the code 0 stands for the one after the last.
func RNRWait(receiver ibv.QPAttr) time.Duration {
	const unit = 10 * time.Microsecond
	code := cmp.Or(receiver.MinRNRTimer, 32)
	if code == 1 {
		return unit
	}
	return time.Duration(2+code%2) * unit << (code/2 - 1)
}

// Nominal is when the timers say that a request with no answer should fail, or 0 for never.
func Nominal(attr ibv.QPAttr) time.Duration {
	return AckTimeout(attr) * time.Duration(attr.RetryCount+1)
}

// StallAfter is twice the time to RETRY_EXC, plus what RNR retries may take at the longest timer. ConnectX raises
// a short timeout to the default, and then doubles it.
func StallAfter(driver provider.Provider, own, peer ibv.QPAttr) time.Duration {
	const longestRNRTimer = 656 * time.Millisecond
	stall := 2 * ackTimeout(max(own.Timeout, defaultTimeout)) * time.Duration(own.RetryCount+1)
	if !driver.ExactTimeouts {
		stall *= 2
	}
	if peer.MinRNRTimer == 0 || peer.MinRNRTimer > 24 {
		stall += longestRNRTimer * time.Duration(own.RNRRetry+1)
	}
	return stall
}
