package worker

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"verbstress/internal/calls"
	"verbstress/internal/node/caller"
	"verbstress/results"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// judge is nil if a single call gave a result that it is allowed.
func judge(s calls.Statement, r caller.Result) *results.Observation {
	form := calls.ByID(s.Form)
	gave := func(what, detail string) *results.Observation {
		return &results.Observation{Kind: scenarios.KindCall, Call: form.Function(), Gave: what, Detail: detail}
	}
	unallowed := func(what string) *results.Observation {
		return gave(what, "it may give only "+strings.Join(s.Allow, " or "))
	}
	switch errno := unix.ErrnoName(r.Errno); {
	case r.Failed && !s.Allow.Has(errno):
		return &results.Observation{Kind: scenarios.KindCall, Call: form.Function(), Errno: errno, Detail: r.Errno.Error()}
	case r.Failed:
		return nil
	case form.Returns == calls.WrongOffset && r.Value >= 0 && !s.Allow.Has(calls.AnyError):
		detail := fmt.Sprintf("byte %d differs from the pattern", r.Value)
		return &results.Observation{Kind: scenarios.KindCorruption, Offset: &r.Value, Detail: detail}
	case form.Returns == calls.Completions && r.Value < 0:
		return &results.Observation{Kind: scenarios.KindPoll, Return: new(int(r.Value))}
	case form.Returns == calls.Completions:
		wanted := int64(s.Operands["count"].Number)
		for _, c := range r.Completions {
			switch {
			case c.Status != ibv.Success && !s.Allow.Has(c.Status.String()):
				return &results.Observation{
					Kind: scenarios.KindCompletion, Status: &c.Status, VendorErr: &c.VendorErr, QPN: c.QPN,
					Detail: fmt.Sprint("wr_id ", c.ID),
				}
			case wanted == 0:
				return gave("a completion", fmt.Sprintf("none may come, and %s came for wr_id %d", c.Status, c.ID))
			case c.Status == ibv.Success && !s.Allow.Has(calls.Success):
				return unallowed(c.Status.String())
			}
		}
		if r.Value < wanted && !s.Allow.Has(calls.Stall) {
			detail := fmt.Sprintf("%d of %d completions came in %d ms", r.Value, wanted, s.Operands["wait"].Number)
			return &results.Observation{Kind: scenarios.KindStall, Posted: &wanted, Completed: &r.Value, Detail: detail}
		}
	case form.Returns == calls.Status && !s.Allow.Has(calls.Success):
		return unallowed(calls.Success)
	}
	for _, key := range slices.Sorted(maps.Keys(s.Wanted)) {
		if got, answered := r.Answers[key]; answered && got != s.Wanted[key].Number {
			return gave("the wrong "+key, fmt.Sprintf("it is %s, and must be %s", calls.NameOf(key, got),
				calls.NameOf(key, s.Wanted[key].Number)))
		}
	}
	return nil
}
