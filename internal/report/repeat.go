package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"verbstress/results"
	"verbstress/scenarios"
)

// repeatCommand is the words of the command that runs a case again, from its node a.
// It never adds --allow-disruptive: that stays the reader's decision.
func repeatCommand(c *results.Case, run results.Header) []string {
	name := c.Scenario
	if !slices.ContainsFunc(scenarios.Builtins(), func(s *scenarios.Scenario) bool { return s.Name == name }) {
		name = "./" + name + ".yaml"
	}
	words := []string{"verbstress", "run", name}
	for _, key := range slices.Sorted(maps.Keys(c.Params)) {
		words = append(words, "--set", key+"="+string(c.Params[key]))
	}
	words = append(words, "--seed", fmt.Sprint(run.Seed))
	if run.Lab {
		return append(words, "--lab")
	}
	if c.Nodes.B != c.Nodes.A {
		words = append(words, "--peer", c.Nodes.B)
	}
	if a := c.Endpoints.A; a.Device != "" {
		words = append(words, "-d", a.Device, "-i", fmt.Sprint(a.Port), "-g", fmt.Sprint(a.GIDIndex))
	}
	if b := c.Endpoints.B; b.Device != "" {
		words = append(words, "--peer-device", b.Device, "--peer-ib-port", fmt.Sprint(b.Port), "--peer-gid-index", fmt.Sprint(b.GIDIndex))
	}
	return words
}

// shellLine quotes each word that a POSIX shell would not take as it stands.
func shellLine(words []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"
	quoted := slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.Trim(word, plain) != "" {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
