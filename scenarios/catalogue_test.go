package scenarios

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBuiltinsAreSound(t *testing.T) {
	require.NotEmpty(t, Builtins())
	for _, builtin := range Builtins() {
		t.Run(builtin.Name, func(t *testing.T) {
			whole, err := Parse(builtin.filename, builtin.Source())
			require.NoError(t, err)
			assert.Equal(t, baseName(builtin.filename), whole.Name, "a built-in is found by its file's name")
			assert.JSONEq(t, toJSON(t, whole), toJSON(t, builtin), "the header must stand above steps")
			assert.NotEmpty(t, builtin.About)
			cases, err := Expand([]*Scenario{builtin}, nil)
			require.NoError(t, err)
			requireRoundTrips(t, cases[len(cases)-1])
		})
	}
}

func TestSelect(t *testing.T) {
	files := fstest.MapFS{
		"builtin/one.yaml":        {Data: []byte("suites: [smoke, nightly]\nsteps: [probe]")},
		"builtin/deep/two.yaml":   {Data: []byte("suites: [nightly]\nsteps: [probe]")},
		"builtin/deep/three.yaml": {Data: []byte("suites: [faults]\nsteps: [never read")},
	}
	const path = "../examples/churn.yaml"
	for _, test := range []struct{ args, want []string }{
		{nil, []string{"one"}},
		{[]string{"TWO", "nightly", "smoke"}, []string{"two", "one"}},
		{[]string{path, "one", "./" + path}, []string{"small-churn", "one"}},
	} {
		selected, err := newCatalogue(files).choose(test.args)
		require.NoError(t, err)
		var names []string
		for _, s := range selected {
			names = append(names, s.Name)
		}
		assert.Equal(t, test.want, names)
	}
	_, err := newCatalogue(files).choose([]string{"nghtly", "absent.yaml"})
	require.ErrorContains(t, err, "did you mean nightly?")
	require.ErrorContains(t, err, "absent.yaml: no such file")

	c := newCatalogue(files)
	_, err = c.choose([]string{"two"})
	require.NoError(t, err)
	assert.Equal(t, []string{"two"}, sortedKeys(c.loaded), "one name reads one file")
}
