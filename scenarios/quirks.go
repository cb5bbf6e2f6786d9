package scenarios

import (
	_ "embed"
	"reflect"
	"slices"
	"strings"
	"sync"

	"verbstress/internal/provider"
)

//go:embed quirks.yaml
var quirkSource []byte

// measuredKernels are the series that the table was measured on: there, no row means no quirk.
var measuredKernels = []string{"6.1", "6.12", "7.3"}

// Quirk is a known way in which a provider departs from what a scenario expects.
type Quirk struct {
	// Name is what a step's [Expect.Quirk] names.
	Name string `json:"name" required:"true" text:"name"`
	// Provider is the driver, such as rxe. The word iwarp stands for any device that speaks it, and other for any
	// driver that has no row of this name.
	Provider string `json:"provider" required:"true" text:"name"`
	// Kernels lists the series that behave so, such as 6.1. The default is all.
	Kernels []string `json:"kernels,omitempty" text:"name"`
	// Since is the first series that behaves so. The default is the oldest.
	Since string `json:"since,omitempty" text:"name"`
	// Before is the first series that no longer behaves so. The default is none.
	Before string `json:"before,omitempty" text:"name"`
	// Reason says why the driver differs. Reports show it.
	Reason string `json:"reason" required:"true" text:"prose"`
	// InsteadOf makes the row apply, with no need to be named, to a step that expects one of these of a side. Its
	// [Quirk.Expect] is then written as if that side were a.
	InsteadOf []Outcome `json:"instead_of,omitempty" most:"32"`
	// Expect replaces the step's expectation. A row has either this or [Quirk.Skip].
	Expect *Expect `json:"expect,omitempty"`
	// Skip skips the case on this driver.
	Skip bool `json:"skip,omitempty"`
}

var quirkTable = sync.OnceValue(func() []Quirk {
	table, err := parseQuirks(quirkSource)
	if err != nil {
		panic("scenarios: the embedded quirk table is broken:\n" + err.Error())
	}
	return table
})

// Quirks returns the rows of that name that apply to a provider on a kernel release such as 6.12.9-amd64.
// On a series that was not measured and that no row of that name lists, any of the provider's rows may apply.
// Callers must not change the rows.
func Quirks(name, provider, kernelRelease string) []Quirk {
	return matchQuirks(quirkTable(), name, provider, kernelRelease)
}

// QuirksOn returns the rows that replace the expectation on a device, which the table knows by any of these provider
// names, the most particular first. The rows that it names come before those that stand in for one of its outcomes.
func (e Expect) QuirksOn(providers []string, kernelRelease string) []Quirk {
	var named, standIns []Quirk
	for _, provider := range providers {
		if e.Quirk != "" && len(named) == 0 {
			named = Quirks(e.Quirk, provider, kernelRelease)
		}
		for _, row := range quirkTable() {
			if row.Provider == provider {
				standIns = append(standIns, row.standingInFor(e)...)
			}
		}
	}
	if len(named) > 0 {
		return named
	}
	return standIns
}

func (q Quirk) standingInFor(e Expect) []Quirk {
	replaced := func(o Outcome) bool {
		return slices.ContainsFunc(q.InsteadOf, func(own Outcome) bool {
			return own.word() == o.word() && (own.Unwoken == nil || reflect.DeepEqual(own, o))
		})
	}
	switch {
	case len(e.Others) > 0:
		return q.standingInForEach(e, replaced)
	case slices.ContainsFunc(e.A, replaced):
	case !slices.ContainsFunc(e.B, replaced):
		return nil
	case q.Expect != nil:
		q.Expect = &Expect{A: q.Expect.B, B: q.Expect.A}
	}
	return []Quirk{q}
}

// standingInForEach changes only the lists that the row replaces, since among many sides none is the peer.
func (q Quirk) standingInForEach(e Expect, replaced func(Outcome) bool) []Quirk {
	sides := slices.DeleteFunc(e.Sides(), func(side Side) bool { return !slices.ContainsFunc(e.For(side), replaced) })
	if len(sides) == 0 || !q.Skip && len(q.Expect.A) == 0 {
		return nil
	}
	if !q.Skip {
		for _, side := range sides {
			e = e.With(side, q.Expect.A)
		}
		q.Expect = &e
	}
	return []Quirk{q}
}

// otherProvider stands for any provider that has no row of a name.
const otherProvider = "other"

func matchQuirks(table []Quirk, name, provider, release string) []Quirk {
	inSeries := func(series string) bool {
		rest, ok := strings.CutPrefix(release, series)
		return ok && strings.IndexAny(rest, digits) != 0
	}
	known := slices.ContainsFunc(measuredKernels, inSeries)
	var rows []Quirk
	for _, row := range table {
		known = known || row.Name == name && slices.ContainsFunc(row.Kernels, inSeries)
		if row.Name == name && row.Provider == provider {
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 && provider != otherProvider {
		return matchQuirks(table, name, otherProvider, release)
	}
	// On a kernel that was never measured, any known outcome will do, and nothing is skipped.
	return slices.DeleteFunc(rows, func(row Quirk) bool {
		return !row.spans(release) ||
			(known || row.Skip) && len(row.Kernels) > 0 && !slices.ContainsFunc(row.Kernels, inSeries)
	})
}

func (q Quirk) spans(release string) bool {
	precedes := func(series string) bool {
		return slices.Compare(provider.KernelSeries(release), provider.KernelSeries(series)) < 0
	}
	return !precedes(q.Since) && (q.Before == "" || precedes(q.Before))
}

func quirkNames() []string {
	names := map[string]bool{}
	for _, row := range quirkTable() {
		names[row.Name] = true
	}
	return sortedKeys(names)
}

func parseQuirks(data []byte) ([]Quirk, error) {
	var found problems
	root := readDocument("quirks.yaml", data, &found)
	if root == nil {
		return nil, found.err()
	}
	d := newDecoder(&found)
	table := make([]Quirk, len(root.list()))
	for i, n := range root.list() {
		row := &table[i]
		decodeInto(d, n, "a quirk", row)
		switch {
		case row.Skip == (row.Expect != nil):
			found.add(n.at, "a quirk needs either expect or skip: true")
		case row.Skip:
		case row.Expect.Quirk != "" || row.Expect.String() == "":
			found.add(n.at, "a quirk's expect needs a, b or kernel, and takes no quirk")
		default:
			checkOutcomes(row.Expect, func(address any, format string, args ...any) {
				found.add(d.places[address], format, args...)
			})
		}
	}
	return table, found.err()
}
