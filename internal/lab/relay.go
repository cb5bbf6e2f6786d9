package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"verbstress/internal/exit"
	"verbstress/internal/lab/wire"
)

// relayTimeout bounds a request from inside a guest, whose target may be frozen.
const relayTimeout = time.Minute

// serveGuest answers `lab on` and `lab impair` from one guest until it stops.
func (l *Lab) serveGuest(streams net.Listener) {
	for {
		stream, err := streams.Accept()
		if err != nil {
			return
		}
		go func() {
			defer stream.Close()
			if err := l.relay(stream); err != nil {
				wire.Answer(stream, err)
			}
		}()
	}
}

// relay answers a request that succeeds, and leaves the answer to its caller otherwise.
func (l *Lab) relay(stream net.Conn) error {
	request, err := wire.Receive[wire.Request](stream)
	switch {
	case err != nil:
	case request.Exec != nil || request.Signal != nil:
		return l.forward(stream, request)
	case request.Impair != nil:
		_, err = l.Impair(*request.Impair)
	case request.Clear:
		l.fabric.Clear()
	default:
		err = errors.New("the lab takes no such request from a guest")
	}
	if err == nil {
		wire.Answer(stream, nil)
	}
	return err
}

func (l *Lab) forward(stream net.Conn, request wire.Request) error {
	node, err := l.node(request.Node)
	if err != nil {
		return err
	}
	onward, err := node.opener()()
	if err != nil {
		return fmt.Errorf("%s has stopped: %w", node.Name(), err)
	}
	if err := wire.Send(onward, request); err != nil {
		return errors.Join(err, onward.Close())
	}
	wire.Splice(stream, onward)
	return nil
}

// fromGuest reaches the lab process from inside one of its guests.
func fromGuest() (net.Conn, error) {
	conn, err := net.Dial("unix", wire.Socket)
	if errors.Is(err, os.ErrNotExist) {
		return nil, exit.Usagef("this command works only inside a lab guest; see 'verbstress lab exec --help'")
	}
	return conn, err
}

// ImpairFromGuest is Lab.Impair for a process inside a guest. The impairment lasts until ClearFromGuest.
func ImpairFromGuest(ctx context.Context, m Impairment) error {
	if err := m.Validate(); err != nil {
		return exit.Usage(err)
	}
	return tellLab(ctx, wire.Request{Impair: &m})
}

// ClearFromGuest undoes every impairment, for a process inside a guest.
func ClearFromGuest(ctx context.Context) error { return tellLab(ctx, wire.Request{Clear: true}) }

func tellLab(ctx context.Context, request wire.Request) error {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	return wire.Opener(fromGuest).Tell(ctx, request)
}
