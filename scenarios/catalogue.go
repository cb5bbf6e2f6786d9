package scenarios

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed builtin
var builtinFiles embed.FS

const defaultSuite = "smoke"

// Builtins lists the built-in scenarios by name.
func Builtins() []*Scenario { return newCatalogue(builtinFiles).all() }

// Select finds the scenarios that args name, in order and each once. An argument is a built-in's name, a suite
// or a file, tried in that order. No arguments mean the smoke suite.
func Select(args []string) ([]*Scenario, error) { return newCatalogue(builtinFiles).choose(args) }

// catalogue reads no more of the built-ins than it is asked for, which keeps start-up short under emulation.
// It panics on a broken file, since the files are embedded and a test checks them all.
type catalogue struct {
	files fs.FS
	paths map[string]string
	// loaded holds built-ins by name and files by absolute path.
	loaded map[string]*Scenario
}

func newCatalogue(files fs.FS) *catalogue {
	c := &catalogue{files: files, paths: map[string]string{}, loaded: map[string]*Scenario{}}
	mustBeSound(fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, err error) error {
		if other, taken := c.paths[baseName(path)]; taken && filepath.Ext(path) == ".yaml" {
			return fmt.Errorf("%s and %s share a name", other, path)
		}
		if filepath.Ext(path) == ".yaml" {
			c.paths[baseName(path)] = path
		}
		return err
	}))
	return c
}

func mustBeSound(err error) {
	if err != nil {
		panic("scenarios: the embedded catalogue is broken:\n" + err.Error())
	}
}

// builtin reads a scenario's header, which is all that stands above its steps.
func (c *catalogue) builtin(name string) *Scenario {
	if s := c.loaded[name]; s != nil {
		return s
	}
	path := c.paths[name]
	data, err := fs.ReadFile(c.files, path)
	mustBeSound(err)
	var found problems
	var h header
	if top, _, cut := bytes.Cut(data, []byte("\nsteps:")); cut {
		if root := readDocument(path, top, &found); root != nil {
			decodeInto(newDecoder(&found), root.without("params", "matrix", controlKey), "a scenario", &h)
		}
	}
	mustBeSound(found.err())
	c.loaded[name] = newScenario(path, data, h)
	return c.loaded[name]
}

func (c *catalogue) all() []*Scenario {
	var all []*Scenario
	for _, name := range sortedKeys(c.paths) {
		all = append(all, c.builtin(name))
	}
	return all
}

func (c *catalogue) choose(args []string) ([]*Scenario, error) {
	if len(args) == 0 {
		args = []string{defaultSuite}
	}
	var selected []*Scenario
	var errs []error
	for _, arg := range args {
		named, err := c.find(arg)
		errs = append(errs, err)
		for _, s := range named {
			if !slices.Contains(selected, s) {
				selected = append(selected, s)
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return selected, nil
}

func (c *catalogue) find(arg string) ([]*Scenario, error) {
	name := strings.ToLower(arg)
	if c.paths[name] != "" {
		return []*Scenario{c.builtin(name)}, nil
	}
	if strings.ContainsAny(arg, "./") {
		return c.file(arg)
	}
	var members []*Scenario
	known := sortedKeys(c.paths)
	for _, s := range c.all() {
		known = append(known, s.Suites...)
		if slices.Contains(s.Suites, name) {
			members = append(members, s)
		}
	}
	if len(members) > 0 {
		return members, nil
	}
	if _, err := os.Stat(arg); err == nil {
		return c.file(arg)
	}
	if near := nearest(arg, known); near != "" {
		return nil, fmt.Errorf("no scenario, suite or file is named %q; did you mean %s?", arg, near)
	}
	return nil, fmt.Errorf("no scenario, suite or file is named %q; see 'verbstress list'", arg)
}

func (c *catalogue) file(path string) ([]*Scenario, error) {
	key, err := filepath.Abs(path)
	if err == nil && c.loaded[key] == nil {
		c.loaded[key], err = Load(path)
	}
	if err != nil {
		return nil, err
	}
	return []*Scenario{c.loaded[key]}, nil
}
