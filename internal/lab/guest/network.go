package guest

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"verbstress/internal/lab/wire"
	"verbstress/internal/provider"
)

const portTimeout = 30 * time.Second

func setUp(s wire.Setup) error {
	now := unix.NsecToTimeval(s.Now.UnixNano())
	err := errors.Join(
		unix.Settimeofday(&now),
		unix.Sethostname([]byte(s.Name)),
		replace("/etc/hostname", s.Name+"\n"),
		replace("/etc/hosts", s.Hosts),
		// With no name server to reach, an unknown name should fail at once.
		replace("/etc/resolv.conf", ""),
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
	)
	if err != nil {
		return err
	}
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, nic := range s.NICs {
		if err := configure(nic, links); err != nil {
			return fmt.Errorf("set up %s: %w", nic.Name, err)
		}
	}
	for _, nic := range s.NICs {
		for deadline := time.Now().Add(portTimeout); !ready(nic); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				return fmt.Errorf("%s was not ready after %v", nic.Name, portTimeout)
			}
		}
	}
	return nil
}

// replace makes a new file, since the host's may be a link to somewhere that a guest lacks.
func replace(path, text string) error {
	return errors.Join(os.WriteFile(path+".new", []byte(text), 0o644), os.Rename(path+".new", path))
}

func configure(nic wire.NIC, links []netlink.Link) error {
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().HardwareAddr.String() == nic.MAC })
	if i < 0 {
		return fmt.Errorf("no interface has the address %s", nic.MAC)
	}
	link := links[i]
	if err := netlink.LinkSetName(link, nic.Name); err != nil {
		return err
	}
	link.Attrs().Name = nic.Name
	// Duplicate address detection would keep the link-local GID unusable for a second.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/"+nic.Name+"/accept_dad", []byte("0"), 0)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	address := &net.IPNet{IP: nic.Address.Addr().AsSlice(), Mask: net.CIDRMask(nic.Address.Bits(), 32)}
	err = errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: address}), netlink.LinkSetUp(link))
	if err != nil || nic.RDMA == "" {
		return err
	}
	return errors.Join(avoidDrainDeadlock(nic.Name), netlink.RdmaLinkAdd(nic.RDMA, nic.Driver, nic.Name))
}

// avoidDrainDeadlock has a thread receive the interface's frames. From Linux 7 on, freeing a frame of virtio_net can
// run the receive softirq, and rxe frees frames under a lock which that softirq takes. See rxe-drain-deadlock.
func avoidDrainDeadlock(name string) error {
	if provider.KernelSeries(read("/proc/sys/kernel/osrelease"))[0] < 7 {
		return nil
	}
	return os.WriteFile("/sys/class/net/"+name+"/threaded", []byte("1"), 0)
}

// ready tells whether the interface carries frames, and its RDMA port is active, on RoCE with the IPv4 GID.
func ready(nic wire.NIC) bool {
	if read("/sys/class/net/"+nic.Name+"/operstate") != "up" {
		return false
	}
	if nic.RDMA == "" {
		return true
	}
	port := "/sys/class/infiniband/" + nic.RDMA + "/ports/1"
	if !strings.HasSuffix(read(port+"/state"), " ACTIVE") {
		return false
	}
	iWARP := strings.HasSuffix(read("/sys/class/infiniband/"+nic.RDMA+"/node_type"), "RNIC")
	want := nic.Address.Addr().As16()
	return iWARP || slices.ContainsFunc([]string{"0", "1", "2"}, func(index string) bool {
		return strings.ReplaceAll(read(filepath.Join(port, "gids", index)), ":", "") == hex.EncodeToString(want[:])
	})
}

// read returns "" for a file that is not there yet.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
