// Package version says which source a binary was built from.
package version

// commit is set by the Makefile, through the linker.
var commit = "unknown"

// Commit returns the abbreviated commit, ending in "-dirty" if tracked files had been edited.
// It is "unknown" in a binary that was not built by make from a checkout.
func Commit() string { return commit }
