//go:build device

package verbs

import "verbstress/verbs/ibv"

// GIDsByIndex is the path that GIDs takes on old libraries.
func (d *Context) GIDsByIndex(port int) ([]ibv.GIDEntry, error) { return d.gidsByIndex(port) }
