package search

import (
	"context"

	"verbstress/internal/engine/plan"
	"verbstress/results"
	"verbstress/scenarios"
)

// feature is something that a device may lack, in words for the report.
type feature string

const (
	featureStates      feature = "changes of state"
	featureSQD         feature = "SQD"
	featureUC          feature = "UC"
	featureUD          feature = "UD"
	featureSRQ         feature = "SRQs"
	featureResizeSRQ   feature = "resizing an SRQ"
	featureResizeCQ    feature = "resizing a CQ"
	featureEvents      feature = "completion events"
	featureInline      feature = "inline messages"
	featureAtomics     feature = "atomics"
	featureWindows     feature = "windows of type 2"
	featureWindows1    feature = "windows of type 1"
	featureRereg       feature = "changing a region's rights or PD"
	featureReregMemory feature = "changing a region's memory"
	featureMulticast   feature = "multicast"
)

// trials has the plainest use of each feature. Devices do not report most of them, and refuse them in many ways.
var trials = []struct {
	feature
	connect, calls string
}{
	{featureStates, "", "modify_qp: {state: err}, modify_qp: {state: reset}, modify_qp: {state: init}"},
	{featureSQD, "", "modify_qp: {state: sqd, notify_drained: true}, get_async_event: {event: SQ_DRAINED, wait: 2s}, " +
		"modify_qp: {state: rts}"},
	{featureUC, "transport: uc", "query_qp"},
	{featureUD, "transport: ud", "create_ah"},
	{featureSRQ, "srq: true", "create_srq, query_srq"},
	{featureResizeSRQ, "srq: true", "modify_srq: {receives: 500}, modify_srq: {limit: 1}"},
	{featureResizeCQ, "", "resize_cq: {entries: 1000}, resize_cq: {entries: 64}"},
	{featureEvents, "", "create_comp_channel, req_notify_cq, post_send: {op: read}, get_cq_event"},
	{featureInline, "inline: 64", "post_send: {op: write, inline: true}, poll_cq"},
	{featureAtomics, "", "post_send: {op: fetch_add}, poll_cq"},
	{featureWindows, "", "alloc_mw: w, post_send: {op: bind_mw, mw: w}, poll_cq"},
	{featureWindows1, "", "alloc_mw: {name: w, type: 1}, bind_mw: {mw: w}, poll_cq"},
	{featureRereg, "", "reg_mr: r, alloc_pd: p, rereg_mr: {mr: r, access: [local_write], pd: p}"},
	{featureReregMemory, "", "reg_mr: r, rereg_mr: {mr: r, size: 4K}"},
	{featureMulticast, "transport: ud", "attach_mcast, detach_mcast, create_ah: {group: 1}"},
}

func trialOf(connect, list string) (scenarios.Case, error) {
	text := "{name: trial, steps: [connect: {" + connect + "}, calls: {a: [" + list + "]}, disconnect, " +
		"connect: {" + connect + "}, calls: {b: [" + list + "]}]}"
	parsed, err := scenarios.Parse("trial", []byte(text))
	if err != nil {
		return scenarios.Case{}, err
	}
	cases, err := scenarios.Expand([]*scenarios.Scenario{parsed}, nil)
	if err != nil {
		return scenarios.Case{}, err
	}
	return cases[0], nil
}

// lackingFeatures tries each feature once. One that does not work is left out. That is a finding only if the device did
// more than refuse it.
func (h *hunter) lackingFeatures(ctx context.Context) (lacks []feature, err error) {
	route := h.generator.limits.route
	for _, trial := range trials {
		c, err := trialOf(trial.connect, trial.calls)
		if err != nil {
			return nil, err
		}
		// librdmacm alone may change the state of an iWARP QP.
		ruledOut := h.generator.limits.iWARP() && (trial.feature == featureStates || trial.feature == featureSQD) ||
			trial.feature == featureAtomics && !plan.Performs(route, scenarios.OpFetchAdd)
		if !ruledOut {
			t, err := h.run(ctx, c, h.Seed, nil)
			if t.failed() && (t.result.Failure.Kind == scenarios.KindCrash || endangersNode(*t.result.Failure)) {
				err = h.mend(ctx, h.followUp(ctx, t, err))
			}
			if err != nil {
				return nil, err
			}
			ruledOut = t.result.Verdict != results.VerdictPass
		}
		if ruledOut {
			lacks = append(lacks, trial.feature)
		}
	}
	return lacks, nil
}
