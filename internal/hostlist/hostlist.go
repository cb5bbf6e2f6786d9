// Package hostlist reads Slurm host lists, such as rack[1-2]-node[01-16],login1, and files of them.
package hostlist

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxHosts is the most hosts that a list may name.
	MaxHosts = 20_000
	// maxMentions counts repeats too: a scheduler's node file names a host once for each core.
	maxMentions  = 1_000_000
	maxFileBytes = 16 << 20
	maxNameBytes = 253
)

var errTooMany = fmt.Errorf("the list names more than %d hosts", MaxHosts)

// Parse returns each HOST or HOST:PORT of a list once, in order. The spec names a file if it starts with @,
// holds a slash, or is the name of a file that exists. No host starts with a dash or holds a character that a shell reads.
func Parse(spec string) ([]string, error) {
	path, marked := strings.CutPrefix(spec, "@")
	if info, err := os.Stat(spec); marked || strings.Contains(spec, "/") || err == nil && info.Mode().IsRegular() {
		return parseFile(path)
	}
	return Expand(spec)
}

// Expand is Parse for a list that never names a file.
func Expand(list string) ([]string, error) {
	var hosts set
	if err := hosts.addList(list); err != nil {
		return nil, err
	}
	if len(hosts.names) == 0 {
		return nil, errors.New("the host list is empty")
	}
	return hosts.names, nil
}

// Split takes apart a host that Parse returned. The port is empty if it has none.
func Split(host string) (name, port string) {
	if name, port, err := net.SplitHostPort(host); err == nil {
		return name, port
	}
	return host, ""
}

func parseFile(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, encoding.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	var hosts set
	number := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if err := hosts.addList(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	if len(hosts.names) == 0 {
		return nil, fmt.Errorf("%s names no host", path)
	}
	return hosts.names, nil
}

// set keeps the first spelling of each host.
type set struct {
	names    []string
	seen     map[string]bool
	mentions int
}

func (s *set) addList(list string) error {
	start, inside := 0, false
	for at, r := range list + "," {
		inside = r == '[' || inside && r != ']'
		if at < len(list) && (inside || r != ',' && !unicode.IsSpace(r)) {
			continue
		}
		if err := s.addWord(list[start:at]); err != nil {
			return fmt.Errorf("%.80q: %w", list[start:at], err)
		}
		start = at + utf8.RuneLen(r)
	}
	return nil
}

func (s *set) addWord(word string) error {
	key, _, assigns := strings.Cut(strings.ToLower(word), "=")
	if word == "" || assigns && (key == "slots" || key == "max_slots" || key == "max-slots") { // As in MPI host files.
		return nil
	}
	if address, port, closed := strings.Cut(word, "]"); closed && word[0] == '[' && strings.Contains(address, ":") {
		if port == "" {
			word = address[1:] // An IPv6 address needs its brackets only before a port.
		}
		return s.add(word)
	}
	return expand("", word, s.add)
}

func (s *set) add(host string) error {
	if s.mentions++; s.mentions > maxMentions {
		return fmt.Errorf("the list has more than %d entries", maxMentions)
	}
	key := strings.ToLower(host)
	if s.seen[key] {
		return nil
	}
	if err := check(host); err != nil {
		return err
	}
	if len(s.names) == MaxHosts {
		return errTooMany
	}
	if s.seen == nil {
		s.seen = map[string]bool{}
	}
	s.seen[key], s.names = true, append(s.names, host)
	return nil
}

func check(host string) error {
	name, port := Split(host)
	if number, err := strconv.ParseUint(port, 10, 16); name != host && (err != nil || number == 0) {
		return errors.New("a port is a number from 1 to 65535")
	}
	if address, err := netip.ParseAddr(name); err == nil {
		if name = address.Zone(); name == "" {
			return nil
		}
	}
	plain := func(r rune) bool { return r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) }
	switch {
	case name == "" || !plain(rune(name[0])):
		return errors.New("a host name starts with a letter or a digit")
	case strings.ContainsFunc(name, func(r rune) bool { return !plain(r) && !strings.ContainsRune("-_.", r) }):
		return errors.New("a host name holds only letters, digits, dots, dashes and underscores")
	case len(name) > maxNameBytes:
		return errTooLong
	}
	return nil
}
