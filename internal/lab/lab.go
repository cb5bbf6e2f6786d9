// Package lab boots QEMU guests with the real soft-RoCE driver, joined by a switch that can misbehave.
// It needs no privilege, and gives the guests no route out. With modelled adapters, a guest is only a set of
// processes on this host.
package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"verbstress/internal/exit"
	"verbstress/internal/lab/fabric"
	"verbstress/internal/lab/hosttool"
	"verbstress/internal/lab/kernel"
	"verbstress/internal/lab/wire"
	"verbstress/internal/node/host"
	"verbstress/internal/provider"
)

type (
	// Impairment is a fault at the fabric's switch.
	Impairment = fabric.Impairment
	// Command is a program to run in a guest.
	Command = wire.Command
	// Process is a command that has started.
	Process = wire.Process
)

// Lab is a set of running guests. Any goroutine may use it and its nodes.
type Lab struct {
	config             Config
	kernel             kernel.Kernel
	token              string
	initramfs, pcap    *os.File
	fabric, management fabric.Switch
	// hardware is nil unless the adapters are modelled.
	hardware *hardware
	nodes    []*Node
	serving  sync.WaitGroup
	// staged holds the undoing of each fault that a guest has asked for, as a *func().
	staged sync.Map
	// separated is set while the ports are in separate subnets.
	separated atomic.Bool
	closeOnce func() error
}

// Start boots a lab, and returns when every RDMA port is active. ctx bounds only the boot.
// The guests end at Close, or with this process, however that dies.
func Start(ctx context.Context, config Config) (*Lab, error) {
	config, err := config.resolved()
	if err != nil {
		return nil, err
	}
	if runtime.GOARCH != "amd64" {
		return nil, fmt.Errorf("the lab runs only on x86-64 hosts, not %s", runtime.GOARCH)
	}
	l := &Lab{config: config, token: rand.Text()}
	l.closeOnce = sync.OnceValue(l.close)
	if err := l.start(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Lab) start(ctx context.Context) (err error) {
	began := time.Now()
	if l.config.Modelled() {
		err = l.startModel()
	} else {
		err = l.prepareGuests(ctx)
		began = time.Now()
	}
	if err != nil {
		return err
	}
	for number := 1; number <= l.config.Nodes; number++ {
		l.nodes = append(l.nodes, &Node{lab: l, number: number})
	}
	boots, ctx := errgroup.WithContext(ctx)
	for _, node := range l.nodes {
		boots.Go(func() error { return node.Reboot(ctx) })
	}
	if err := boots.Wait(); err != nil {
		return err
	}
	if l.config.Subnets != OneSubnet {
		if err := l.separate(l.config.Subnets == RoutedSubnets, moveForGood); err != nil {
			return err
		}
	}
	what, how := "Linux "+l.Kernel(), " ("+accelerator()+")"
	if l.config.Modelled() {
		what, how = "modelled "+l.config.Adapter, ""
	}
	fmt.Fprintf(l.config.Log, "lab: %d × %s up in %.1f s%s\n", len(l.nodes), what, time.Since(began).Seconds(), how)
	return nil
}

func (l *Lab) prepareGuests(ctx context.Context) (err error) {
	if err := kernel.Check(l.config.Kernel); err != nil {
		return err
	}
	free, err := host.FreeMemory(ctx)
	if err = cmp.Or(err, checkMemory(l.config.Nodes, free)); err != nil {
		return err
	}
	if err := hosttool.Require(qemu, "busybox", "modprobe"); err != nil {
		return err
	}
	if l.config.Pcap != "" {
		if l.pcap, err = os.Create(l.config.Pcap); err != nil {
			return exit.Usagef("pcap: %w", err)
		}
		if err := l.fabric.Capture(l.pcap); err != nil {
			return err
		}
	}
	if l.kernel, err = kernel.Get(ctx, l.config.Kernel, l.config.Log); err != nil {
		return err
	}
	if l.config.Adapter == provider.SIW {
		l.fabric.RDMAOverTCP = true
		if l.kernel, err = l.kernel.WithSIW(ctx, l.config.Log); err != nil {
			return err
		}
	}
	l.initramfs, err = newInitramfs(l.kernel, l.config)
	return err
}

// Nodes returns node1 to nodeN.
func (l *Lab) Nodes() []*Node { return slices.Clone(l.nodes) }

// Token is the agents' secret, which is random for each lab.
func (l *Lab) Token() string { return l.token }

// Kernel is the guests' kernel release. It is empty for modelled nodes.
func (l *Lab) Kernel() string { return l.kernel.Release }

func (l *Lab) node(name string) (*Node, error) {
	i := slices.IndexFunc(l.nodes, func(n *Node) bool { return n.Name() == name })
	if i < 0 {
		return nil, exit.Usagef("no node %q: this lab's last is %s", name, nodeName(len(l.nodes)))
	}
	return l.nodes[i], nil
}

// Impair makes the fabric misbehave until undo is called. Several impairments may be active.
func (l *Lab) Impair(m Impairment) (undo func(), err error) {
	for _, name := range append([]string{m.From, m.To}, m.Uplink...) {
		if _, err := l.node(name); err != nil && name != "" {
			return nil, err
		}
	}
	if m.Port > l.config.Ports {
		return nil, exit.Usagef("no port %d: this lab's last is %d", m.Port, l.config.Ports)
	}
	undo, err = l.fabric.Impair(m)
	return undo, exit.Usage(err)
}

// Close ends the guests and waits for them. It may be called again.
func (l *Lab) Close() error { return l.closeOnce() }

func (l *Lab) close() error {
	var closing sync.WaitGroup
	for _, node := range l.nodes {
		closing.Go(node.close)
	}
	closing.Wait()
	l.serving.Wait()
	err := errors.Join(l.fabric.Close(), l.management.Close())
	if l.hardware != nil {
		err = errors.Join(err, l.hardware.close())
	}
	for _, file := range []*os.File{l.initramfs, l.pcap} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// TokenVariable holds the lab's token in the environment of its agents and of Exec's command.
const TokenVariable = "VERBSTRESS_TOKEN"

func (l *Lab) tokenVariable() string { return TokenVariable + "=" + l.token }
