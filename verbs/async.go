package verbs

/*
#include <infiniband/verbs.h>

static int take_async_event(struct ibv_context *context, int *type, uint32_t *qpn, int *port)
{
	struct ibv_async_event event;
	int status = ibv_get_async_event(context, &event);

	if (status)
		return status;
	*type = event.event_type;
	switch (event.event_type) {
	case IBV_EVENT_QP_FATAL: case IBV_EVENT_QP_REQ_ERR: case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST: case IBV_EVENT_SQ_DRAINED: case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR: case IBV_EVENT_QP_LAST_WQE_REACHED:
		*qpn = event.element.qp->qp_num;
		break;
	case IBV_EVENT_PORT_ACTIVE: case IBV_EVENT_PORT_ERR: case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE: case IBV_EVENT_SM_CHANGE: case IBV_EVENT_CLIENT_REREGISTER:
	case IBV_EVENT_GID_CHANGE:
		*port = event.element.port_num;
		break;
	default:
		break;
	}
	ibv_ack_async_event(&event);
	return 0;
}
*/
import "C"

import (
	"context"
	"errors"
	"os"
	"syscall"

	"verbstress/verbs/ibv"
)

// AsyncEvent is an asynchronous event, already acknowledged. QPN and Port are zero where they do not apply.
type AsyncEvent struct {
	Type ibv.EventType
	QPN  uint32
	Port int
}

// NextEvent takes the next event without waiting; ok is false when there is none.
func (d *Context) NextEvent() (event AsyncEvent, ok bool, err error) {
	d.reading.Lock()
	defer d.reading.Unlock()
	if d.c == nil {
		return event, false, os.ErrClosed
	}
	var eventType, port C.int
	var qpn C.uint32_t
	status, errno := C.take_async_event(d.c, &eventType, &qpn, &port)
	if err := failure("ibv_get_async_event", status, errno); err != nil {
		return event, false, unlessEmpty(err)
	}
	return AsyncEvent{Type: ibv.EventType(eventType), QPN: uint32(qpn), Port: int(port)}, true, nil
}

// AwaitEvent waits until NextEvent has something to return. One goroutine may wait at a time.
func (d *Context) AwaitEvent(ctx context.Context) error { return d.events.await(ctx) }

// unlessEmpty drops the error of a non-blocking read that found nothing.
func unlessEmpty(err error) error {
	if errors.Is(err, syscall.EAGAIN) {
		return nil
	}
	return err
}
