package verbs

import "C"

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// eventFile waits in Go's poller for a descriptor that the library owns, so that waits can be cancelled.
type eventFile struct{ file *os.File }

// watchEvents also makes the library's reads of fd non-blocking.
func watchEvents(fd C.int) (*eventFile, error) {
	if err := unix.SetNonblock(int(fd), true); err != nil {
		return nil, fmt.Errorf("watch events: %w", err)
	}
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("watch events: %w", err)
	}
	return &eventFile{os.NewFile(uintptr(copied), "verbs events")}, nil
}

// await returns once the descriptor is readable. One goroutine may wait at a time.
func (e *eventFile) await(ctx context.Context) error {
	conn, err := e.file.SyscallConn()
	if err != nil {
		return err
	}
	if err := e.file.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = e.file.SetReadDeadline(time.Now()) // Fails only on a closed file, which ends the wait too.
		close(interrupted)
	})
	err = conn.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready != 0
	})
	if !stop() {
		<-interrupted
		return context.Cause(ctx)
	}
	return err
}

func (e *eventFile) close() {
	if e != nil {
		e.file.Close()
	}
}
