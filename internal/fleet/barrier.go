package fleet

import "sync"

// A barrier holds parties back until all of them have come or left, again and again. A nil one holds nobody.
type barrier struct {
	mu               sync.Mutex
	parties, waiting int
	open             chan struct{}
}

func newBarrier(parties int) *barrier { return &barrier{parties: parties, open: make(chan struct{})} }

// wait needs no deadline of its own, since each of the other parties' steps has one.
func (b *barrier) wait() {
	if b != nil {
		<-b.change(0, 1)
	}
}

func (b *barrier) leave() {
	if b != nil {
		b.change(-1, 0)
	}
}

func (b *barrier) change(parties, waiting int) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parties, b.waiting = b.parties+parties, b.waiting+waiting
	open := b.open
	if b.waiting == b.parties {
		close(open)
		b.waiting, b.open = 0, make(chan struct{})
	}
	return open
}
