package verbs

/*
#include <infiniband/verbs.h>

static int take_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *unused;
	int status = ibv_get_cq_event(channel, &cq, &unused);

	if (!status)
		ibv_ack_cq_events(cq, 1);
	return status;
}
*/
import "C"

import (
	"context"
	"errors"
)

// Channel is a completion channel. Its descriptor is non-blocking.
type Channel struct {
	c      *C.struct_ibv_comp_channel
	events *eventFile
}

// CreateChannel makes a completion channel.
func (d *Context) CreateChannel() (*Channel, error) {
	c, err := create("ibv_create_comp_channel", func() (*C.struct_ibv_comp_channel, error) {
		c, errno := C.ibv_create_comp_channel(d.c)
		return c, errno
	})
	if err != nil {
		return nil, err
	}
	channel := &Channel{c: c}
	if channel.events, err = watchEvents(c.fd); err != nil {
		return nil, errors.Join(err, channel.Close())
	}
	return channel, nil
}

func (ch *Channel) orNil() *C.struct_ibv_comp_channel {
	if ch == nil {
		return nil
	}
	return ch.c
}

// Wait takes and acknowledges one event from an armed CQ. One goroutine may wait at a time.
func (ch *Channel) Wait(ctx context.Context) error {
	for {
		status, errno := C.take_cq_event(ch.c)
		if err := failure("ibv_get_cq_event", status, errno); err == nil || unlessEmpty(err) != nil {
			return err
		}
		if err := ch.events.await(ctx); err != nil {
			return err
		}
	}
}

// Close destroys the channel.
func (ch *Channel) Close() error {
	ch.events.close()
	return destroy("ibv_destroy_comp_channel", &ch.c, func() (C.int, error) {
		status, errno := C.ibv_destroy_comp_channel(ch.c)
		return status, errno
	})
}
