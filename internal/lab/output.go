package lab

import (
	"io"
	"strings"
	"sync"
	"unicode"
)

const tailBytes = 64 << 10

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	t.text = t.text[max(0, len(t.text)-tailBytes):]
	return len(data), nil
}

// String leaves out control characters, since firmware resets the terminal that it thinks it has.
func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, string(t.text))
}

func (t *tail) lastLines(count int) string {
	lines := strings.Split(strings.TrimSpace(t.String()), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// gate passes writes on until it is shut, and drops them after.
type gate struct {
	mu     sync.Mutex
	isShut bool
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isShut = true
}

func (g *gate) to(w io.Writer) io.Writer { return gatedWriter{g, w} }

type gatedWriter struct {
	*gate
	w io.Writer
}

func (g gatedWriter) Write(data []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isShut || g.w == nil {
		return len(data), nil
	}
	return g.w.Write(data)
}
