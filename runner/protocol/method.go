// Package protocol is what coordinator, agent and worker say to each other: JSON-RPC, a message a line,
// over TLS or a socket pair. Like every sub-package of runner, it is not part of the stable API.
package protocol

import (
	"context"
	"io"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/channel"
	"github.com/creachadair/jrpc2/handler"
)

// Version changes whenever agents and coordinators of two releases could misread each other.
const Version = 1

// Method names a call and fixes its types.
type Method[In, Out any] string

// Nothing is the request or result of a method that has none.
type Nothing struct{}

// Call makes the call and waits for its result.
func (m Method[In, Out]) Call(ctx context.Context, client *jrpc2.Client, in In) (out Out, err error) {
	err = client.CallResult(ctx, string(m), in, &out)
	return out, err
}

// CallBack makes the call from a server to its client.
func (m Method[In, Out]) CallBack(ctx context.Context, server *jrpc2.Server, in In) (out Out, err error) {
	response, err := server.Callback(ctx, string(m), in)
	if err == nil {
		err = response.UnmarshalResult(&out)
	}
	return out, err
}

// Handler adapts a function to serve the method.
func (m Method[In, Out]) Handler(serve func(context.Context, In) (Out, error)) jrpc2.Handler {
	return func(ctx context.Context, request *jrpc2.Request) (any, error) {
		var in In
		if err := request.UnmarshalParams(&in); err != nil {
			return nil, err
		}
		return serve(ctx, in)
	}
}

// Serve adds the method to a table.
func (m Method[In, Out]) Serve(table handler.Map, serve func(context.Context, In) (Out, error)) {
	table[string(m)] = m.Handler(serve)
}

// mostCallsAtOnce is above what a case can have under way: a few calls for each of its links.
const mostCallsAtOnce = 2048

// StartServer serves conn until either end closes it. The handlers' contexts end then too.
func StartServer(conn io.ReadWriteCloser, methods jrpc2.Assigner) *jrpc2.Server {
	options := &jrpc2.ServerOptions{AllowPush: true, DisableBuiltin: true, Concurrency: mostCallsAtOnce}
	return jrpc2.NewServer(methods, options).Start(channel.Line(conn, conn))
}

// NewClient makes calls over conn, and answers the server's announcements of its control calls.
func NewClient(conn io.ReadWriteCloser, announced func(context.Context, Announcement) (Nothing, error), stopped func(error)) *jrpc2.Client {
	return jrpc2.NewClient(channel.Line(conn, conn), &jrpc2.ClientOptions{
		OnCallback: Announce.Handler(announced),
		OnStop:     func(_ *jrpc2.Client, err error) { stopped(err) },
	})
}
