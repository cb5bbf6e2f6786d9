package scenarios

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Limits on what a file may hold and expand to. docs/scenarios.md states them.
const (
	maxFileBytes = 1 << 20
	maxNodes     = 500_000
	maxNodeDepth = 32
	maxTextBytes = 4096
	maxVariables = 64
	maxStepDepth = 6
	maxLinks     = 256
	maxCases     = 100_000
	maxCaseItems = 100_000
	maxRunItems  = 1_000_000

	problemsShown = 20
	problemsKept  = 1000
)

// place is where a value was written: in a file, or, with no line, in a flag or a Go value.
type place struct {
	source       string
	line, column int
}

func (p place) String() string {
	if p.line == 0 {
		return p.source
	}
	return fmt.Sprintf("%s:%d:%d", p.source, p.line, p.column)
}

type problem struct {
	at      place
	message string
}

// problems gathers mistakes, each once however many cases share it.
type problems struct {
	found []problem
	notes map[problem]string
	// count includes repeats, so a caller can tell whether some piece of work added any.
	count int
	// stopped is set past a limit, when further work would be wasted.
	stopped bool
}

func (p *problems) add(at place, format string, args ...any) {
	p.addNoted(problem{at, fmt.Sprintf(format, args...)}, "")
}

// addNoted keeps the note that comes with a problem's first sighting.
func (p *problems) addNoted(found problem, note string) {
	p.count++
	if _, seen := p.notes[found]; seen || p.stopped {
		return
	}
	if p.notes == nil {
		p.notes = map[problem]string{}
	}
	p.notes[found] = note
	p.found = append(p.found, found)
	p.stopped = len(p.found) == problemsKept
}

func (p *problems) stop(at place, format string, args ...any) {
	p.add(at, format, args...)
	p.stopped = true
}

// err is nil, or has a line for each problem in file order.
func (p *problems) err() error {
	if len(p.found) == 0 {
		return nil
	}
	slices.SortStableFunc(p.found, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.line, b.at.line), cmp.Compare(a.at.column, b.at.column))
	})
	var lines []string
	for _, found := range p.found[:min(len(p.found), problemsShown)] {
		lines = append(lines, found.at.String()+": "+found.message+p.notes[found])
	}
	if more := len(p.found) - problemsShown; more > 0 {
		lines = append(lines, fmt.Sprintf("and at least %d more", more))
	}
	return errors.New(strings.Join(lines, "\n"))
}
