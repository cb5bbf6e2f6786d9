package runner

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"verbstress/runner/agent"
	"verbstress/runner/beacon"
	"verbstress/runner/child"
	"verbstress/runner/worker"
)

// RunChild must be the first call in the main function, or in TestMain, of any program that uses Run or Serve.
// Workers are that same program, started again; in one of them RunChild does the work and never returns.
func RunChild() {
	if len(os.Args) != 2 {
		return
	}
	var err error
	switch child.Role(os.Args[1]) {
	case child.Worker:
		err = runWorker()
	case child.HostFaultAgent:
		err = runHostFaultAgent()
	default:
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[1], err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runWorker() error {
	conn, shared, err := child.Inherit()
	if err != nil {
		return err
	}
	page, err := beacon.Map(shared)
	if err != nil {
		return err
	}
	// A thread in the pump keeps its share of the Go scheduler for a while, so requests need one of their own.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2))
	worker.Serve(conn, page)
	return nil
}

func runHostFaultAgent() error {
	conn, _, err := child.Inherit()
	if err != nil {
		return err
	}
	// Whatever ends the coordinator must not keep this process from undoing its faults.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	agent.New(agent.Options{AllowHostFaults: true, Log: os.Stderr}).Serve(ctx, conn)
	return nil
}
