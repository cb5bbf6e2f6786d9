package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// untilSignal ends ctx at the first interrupt, so that the command can drain. The second one kills the process.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// timeout(1) and some shells send one signal twice, to the process and to its group.
	context.AfterFunc(ctx, func() { time.AfterFunc(200*time.Millisecond, stop) })
	return ctx, stop
}
