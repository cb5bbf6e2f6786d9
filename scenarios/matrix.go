package scenarios

import (
	"iter"
	"slices"
	"strings"
)

// axis is a variable with the values that it takes in turn.
type axis struct {
	name   string
	at     place
	values []*node
}

// block is a set of axes that stands for every combination of their values.
type block []axis

func (b block) index(name string) int {
	return slices.IndexFunc(b, func(a axis) bool { return a.name == name })
}

// size counts the combinations. Past every limit it stops counting, so it cannot overflow.
func (b block) size() int {
	size := 1
	for _, a := range b {
		size = min(size*len(a.values), maxRunItems+1)
	}
	return size
}

// combinations yields one value for each axis, the first axis changing slowest. It reuses the slice.
func (b block) combinations() iter.Seq[[]*node] {
	return func(yield func([]*node) bool) {
		values := make([]*node, len(b))
		for n := range b.size() {
			for i, a := range slices.Backward(b) {
				values[i] = a.values[n%len(a.values)]
				n /= len(a.values)
			}
			if !yield(values) {
				return
			}
		}
	}
}

// readBlock reads a mapping from names to a value or a list of values.
func readBlock(found *problems, n *node, what string) block {
	if n.kind != mapNode && n.kind != nullNode {
		found.add(n.at, "%s must be a mapping of names to values, not %s", what, n.kind)
	}
	var b block
	for _, e := range n.entries {
		values := e.value.list()
		odd := slices.IndexFunc(values, func(v *node) bool { return v.kind != scalarNode })
		switch {
		case !isName(e.key, "_") || strings.IndexAny(e.key, digits) == 0:
			found.add(e.at, "%q is not a name; use letters, digits and _, and start with a letter", e.key)
		case e.key == controlKey:
			found.add(e.at, "the name control is kept for marking control cases")
		case len(values) == 0:
			found.add(e.at, "%s needs a value", e.key)
		case odd >= 0:
			found.add(values[odd].at, "%s takes single values, not %s", e.key, values[odd].kind)
		default:
			b = append(b, axis{e.key, e.at, values})
		}
	}
	return b
}

// readValues reads a mapping from names to single values.
func readValues(found *problems, n *node, what string) map[string]*node {
	values := map[string]*node{}
	for _, a := range readBlock(found, n, what) {
		values[a.name] = a.values[0]
	}
	for _, e := range n.entries {
		if e.value.kind == listNode {
			found.add(e.value.at, "%q takes a single value in %s; a list belongs in matrix", e.key, what)
		}
	}
	return values
}

// pin narrows blocks to one value of a variable: to the blocks that list the value, or else to all of them.
// A block without the axis lists the parameter's default, which may be nil.
func pin(blocks []block, name string, value, fallback *node) []block {
	matches := func(v *node) bool { return v != nil && sameValue(v.text, value.text) }
	var all, listing []block
	for _, b := range blocks {
		listed := matches(fallback)
		if i := b.index(name); i >= 0 {
			listed = slices.ContainsFunc(b[i].values, matches)
			b = slices.Delete(slices.Clone(b), i, i+1)
		}
		all = append(all, b)
		if listed {
			listing = append(listing, b)
		}
	}
	if len(listing) > 0 {
		return listing
	}
	return all
}
