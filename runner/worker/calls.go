package worker

import (
	"context"
	"log"
	"time"

	"verbstress/runner/protocol"
)

// mostTimingsKept bounds one reply's timings of one call, for links of very many QPs.
const mostTimingsKept = 4096

// observe names, announces and times a control call. Its caller holds the control lock.
func (w *worker) observe(call string) func() {
	if w.journalled {
		ctx, cancel := context.WithTimeout(context.Background(), protocol.Lease)
		_, err := protocol.Announce.CallBack(ctx, w.server, protocol.Announcement{Call: call})
		cancel()
		if err != nil {
			log.Fatalf("%s was not acknowledged, so it is not made: %v", call, err)
		}
	}
	slot := &w.page.Slots[0]
	slot.Enter(call, w.patience)
	began := time.Now()
	return func() {
		took := time.Since(began)
		slot.Leave()
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.calls == nil {
			w.calls = map[string][]time.Duration{}
		}
		if len(w.calls[call]) < mostTimingsKept {
			w.calls[call] = append(w.calls[call], took)
		}
	}
}

func (w *worker) journal(_ context.Context, request protocol.JournalRequest) error {
	w.journalled = request.On
	return nil
}
