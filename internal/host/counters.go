package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// longestTick is one jiffy at the slowest clock that Linux is built with.
const longestTick = 10 * time.Millisecond

// Counters is one reading of a port's counters. They include every job's traffic.
type Counters struct {
	Values map[string]uint64 `json:"values,omitempty"`
	// Unavailable says what could not be read. Values may still hold the rest.
	Unavailable string `json:"unavailable,omitempty"`
}

// ReadCounters reads a port's counters and hw_counters, and its interface's as netdev_*.
func ReadCounters(ctx context.Context, device string, port int) Counters {
	return local.ReadCounters(ctx, device, port)
}

// ReadCounters reads a port's counters in this tree.
func (root *Root) ReadCounters(ctx context.Context, device string, port int) Counters {
	if err := checkName(device); err != nil {
		return Counters{Unavailable: err.Error()}
	}
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	values, err := guarded(ctx, root, device, func(r *reader) (map[string]uint64, error) {
		dir := portDir(device, port)
		if !r.exists(dir) {
			return nil, fmt.Errorf("%s has no port %d, or is gone", device, port)
		}
		values := map[string]uint64{}
		r.netdevCounters(r.portNetdev(device, port), values)
		standard := r.counterFolder(dir+"/counters", values)
		stale := root.outliveCache(ctx, dir, time.Duration(r.number(dir, "hw_counters/lifespan"))*time.Millisecond)
		hardware := r.counterFolder(dir+"/hw_counters", values)
		root.mu.Lock()
		defer root.mu.Unlock()
		root.countersRead[dir] = time.Now()
		return values, errors.Join(standard, stale, hardware)
	})
	if err != nil {
		return Counters{Values: values, Unavailable: strings.ReplaceAll(err.Error(), "\n", "; ")}
	}
	return Counters{Values: values}
}

// outliveCache waits until the kernel no longer answers from the copy of hw_counters made for our last reading.
func (root *Root) outliveCache(ctx context.Context, dir string, lifespan time.Duration) error {
	root.mu.Lock()
	wait := time.Until(root.countersRead[dir].Add(lifespan + longestTick))
	root.mu.Unlock()
	if lifespan == 0 || wait <= 0 {
		return nil
	}
	if deadline, _ := ctx.Deadline(); wait > time.Until(deadline)/2 {
		return fmt.Errorf("hw_counters may be up to %s old (their lifespan)", lifespan)
	}
	return sleep(ctx, wait)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// counterFolder reads every counter that it can, and returns the first failure.
func (r *reader) counterFolder(dir string, values map[string]uint64) error {
	var first error
	for _, name := range r.list(dir) {
		if name == "lifespan" {
			continue
		}
		data, err := r.read(dir, name)
		if err != nil && first == nil && !errors.Is(err, fs.ErrNotExist) {
			first = err
		}
		// A port without a performance agent, such as a virtual function, answers "N/A (no PMA)".
		if value, err := strconv.ParseUint(strings.TrimSpace(string(data)), 10, 64); err == nil {
			values[name] = value
		}
	}
	return first
}

func (r *reader) netdevCounters(netdev string, values map[string]uint64) {
	if netdev == "" {
		return
	}
	for _, name := range []string{
		"carrier_changes", "statistics/rx_dropped", "statistics/tx_dropped", "statistics/rx_errors", "statistics/tx_errors",
	} {
		if value, err := strconv.ParseUint(r.text(classNet, netdev, name), 10, 64); err == nil {
			values["netdev_"+strings.TrimPrefix(name, "statistics/")] = value
		}
	}
}

// CounterChange is how one counter moved between two readings.
type CounterChange struct {
	Name  string `json:"name"`
	Delta uint64 `json:"delta"`
	// Saturated counters have stopped at their maximum, so Delta is only a lower bound.
	Saturated bool `json:"saturated,omitempty"`
	// Error counters mean trouble when they move.
	Error bool `json:"error,omitempty"`
}

// CounterChanges lists, by name, the counters that moved and the error counters that no longer can.
// A counter that fell was reset or wrapped, and its Delta is what it has counted since.
func CounterChanges(before, after Counters) []CounterChange {
	var changes []CounterChange
	for _, name := range slices.Sorted(maps.Keys(after.Values)) {
		old, ok := before.Values[name]
		if !ok {
			continue
		}
		now := after.Values[name]
		change := CounterChange{Name: name, Delta: now, Saturated: saturated(name, now), Error: KindOf(name).IsError()}
		if now >= old {
			change.Delta = now - old
		}
		if change.Delta > 0 || change.Saturated && change.Error {
			changes = append(changes, change)
		}
	}
	return changes
}
