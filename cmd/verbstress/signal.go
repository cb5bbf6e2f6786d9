package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// untilSignal ends ctx at the first interrupt, so that the command can drain. The second one kills the process.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
