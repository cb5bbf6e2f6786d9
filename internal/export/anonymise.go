package export

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// versionFields hold text that may look like an address, and is none.
var versionFields = []string{"Version", "Firmware", "DriverVersion", "OS"}

// Anonymise replaces host names, IP addresses, GIDs, GUIDs and MAC addresses wherever they stand, each with the
// same stand-in throughout. Addresses that shared a /24 or a /64 still do.
func (c *Case) Anonymise() {
	a := newAnonymiser(append([]string{c.Record.Nodes.A, c.Record.Nodes.B}, c.hosts...))
	a.walk(reflect.ValueOf(&c.Record).Elem())
	a.walk(reflect.ValueOf(&c.Nodes).Elem())
}

type anonymiser struct {
	// hosts maps names, in lower case and with or without their domain, to stand-ins.
	hosts map[string]string
	// sensitive matches an address or a host name, and what merely looks like one.
	sensitive *regexp.Regexp
	hardware  *regexp.Regexp
	subnets   map[netip.Prefix]int
	addresses map[netip.Addr]netip.Addr
	members   map[netip.Prefix]int
	serials   map[string]int
}

const (
	// A MAC address, a GUID, an IPoIB hardware address, or an interface that is named after its MAC address.
	hardwarePattern = `(?:[0-9a-f]{2}:){19}[0-9a-f]{2}|(?:[0-9a-f]{2}:){5}[0-9a-f]{2}|(?:[0-9a-f]{4}:){3}[0-9a-f]{4}|enx[0-9a-f]{12}`
	// Groups of hex digits with colons, an IPv4 address, or such an interface.
	addressPattern = `(?:\b[0-9a-f]{1,4}(?::[0-9a-f]{0,4}){2,19}|\B:(?::[0-9a-f]{1,4}){1,7})(?:(?:\.\d{1,3}){3})?` +
		`|\b(?:\d{1,3}\.){3}\d{1,3}\b|\benx[0-9a-f]{12}\b`
)

func newAnonymiser(hosts []string) *anonymiser {
	a := &anonymiser{
		hosts: map[string]string{}, subnets: map[netip.Prefix]int{}, addresses: map[netip.Addr]netip.Addr{},
		members: map[netip.Prefix]int{}, serials: map[string]int{}, hardware: regexp.MustCompile(`(?i)^(?:` + hardwarePattern + `)`),
	}
	count := 0
	for _, host := range hosts {
		host = strings.ToLower(host)
		if _, err := netip.ParseAddr(host); host == "" || err == nil || a.hosts[host] != "" {
			continue
		}
		count++
		a.hosts[host] = fmt.Sprint("host", count)
		short, _, _ := strings.Cut(host, ".")
		a.hosts[short] = cmp.Or(a.hosts[short], a.hosts[host])
	}
	delete(a.hosts, "")
	patterns := []string{addressPattern}
	for _, host := range slices.SortedFunc(maps.Keys(a.hosts), func(x, y string) int { return len(y) - len(x) }) {
		patterns = append(patterns, `\b`+regexp.QuoteMeta(host)+`(?:\.[a-z][a-z0-9-]*)*\b`)
	}
	a.sensitive = regexp.MustCompile(`(?i)` + strings.Join(patterns, "|"))
	return a
}

// walk visits every field, so that one added to the record later is covered too.
func (a *anonymiser) walk(v reflect.Value) {
	if !v.CanSet() {
		return
	}
	switch value := v.Addr().Interface().(type) {
	case *string:
		*value = a.text(*value)
	case *scenarios.Value:
		*value = scenarios.Value(a.text(string(*value)))
	case *ibv.GID:
		*value = a.address(netip.AddrFrom16(*value)).As16()
	case *netip.Addr:
		*value = a.address(*value)
	case *netip.Prefix:
		*value = netip.PrefixFrom(a.address(value.Addr()), value.Bits())
	default:
		a.walkInside(v)
	}
}

func (a *anonymiser) walkInside(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		a.walk(v.Elem())
	case reflect.Struct:
		for field, member := range v.Fields() {
			if !slices.Contains(versionFields, field.Name) {
				a.walk(member)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			a.walk(v.Index(i))
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			value := reflect.New(v.Type().Elem()).Elem()
			value.Set(v.MapIndex(key))
			a.walk(value)
			v.SetMapIndex(key, value)
		}
	}
}

func (a *anonymiser) text(text string) string {
	return a.sensitive.ReplaceAllStringFunc(text, a.replace)
}

func (a *anonymiser) replace(found string) string {
	lower := strings.ToLower(found)
	short, _, _ := strings.Cut(lower, ".")
	if host := cmp.Or(a.hosts[lower], a.hosts[short]); host != "" {
		return host
	}
	if address, err := netip.ParseAddr(found); err == nil {
		return a.address(address).String()
	}
	if id := a.hardware.FindString(lower); id != "" && len(id) >= len(strings.TrimSuffix(found, ":")) {
		a.serials[id] = cmp.Or(a.serials[id], len(a.serials)+1)
		return fmt.Sprintf("hwaddr%d%s", a.serials[id], found[len(id):])
	}
	// A port or a colon after an address is part of the match.
	if last := strings.LastIndexByte(found, ':'); last > 0 {
		return a.text(found[:last]) + ":" + a.text(found[last+1:])
	}
	return found
}

// address keeps the family and scope. Stand-ins come from the ranges for benchmarks and documentation.
func (a *anonymiser) address(address netip.Addr) netip.Addr {
	if address.Is4In6() {
		return netip.AddrFrom16(a.address(address.Unmap()).As16())
	}
	if !address.IsValid() || address.IsUnspecified() || address.IsLoopback() {
		return address
	}
	address = address.WithZone("")
	if known, ok := a.addresses[address]; ok {
		return known
	}
	subnet := netip.PrefixFrom(address, 64).Masked()
	if address.Is4() {
		subnet = netip.PrefixFrom(address, 24).Masked()
	}
	a.subnets[subnet] = cmp.Or(a.subnets[subnet], len(a.subnets)+1)
	a.members[subnet]++
	net, member := a.subnets[subnet], a.members[subnet]
	switch {
	case address.Is4():
		a.addresses[address] = netip.AddrFrom4([4]byte{198, 18 + byte(net>>8&1), byte(net), byte(member)})
	case address.IsLinkLocalUnicast():
		a.addresses[address] = netip.AddrFrom16([16]byte{0xfe, 0x80, 14: byte(member >> 8), byte(member)})
	default:
		a.addresses[address] = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, byte(net >> 8), byte(net), 14: byte(member >> 8), byte(member)})
	}
	return a.addresses[address]
}
