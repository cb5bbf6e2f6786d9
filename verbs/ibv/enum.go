package ibv

import (
	"fmt"
	"strconv"
	"strings"
)

type entry struct{ name, meaning string }

// enum names the values of a C enumeration that counts from zero. Values beyond the table keep their
// number, since a newer library or a broken provider may return them.
type enum[T ~int] struct {
	kind, prefix string
	entries      []entry
}

func (e enum[T]) known(v T) bool { return v >= 0 && int(v) < len(e.entries) }

func (e enum[T]) name(v T) string {
	if !e.known(v) {
		return strconv.Itoa(int(v))
	}
	return e.prefix + e.entries[v].name
}

func (e enum[T]) meaning(v T) string {
	if !e.known(v) {
		return ""
	}
	return e.entries[v].meaning
}

func (e enum[T]) names() []string {
	names := make([]string, len(e.entries))
	for i := range names {
		names[i] = e.name(T(i))
	}
	return names
}

func (e enum[T]) parse(into *T, text string) error {
	if n, err := strconv.Atoi(text); err == nil {
		*into = T(n)
		return nil
	}
	bare := strings.TrimPrefix(strings.ToUpper(text), e.prefix)
	for i, entry := range e.entries {
		if strings.EqualFold(entry.name, bare) {
			*into = T(i)
			return nil
		}
	}
	return fmt.Errorf("unknown %s %q", e.kind, text)
}
