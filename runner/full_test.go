//go:build lab && full

package runner_test

import "testing"

func TestLongSuites(t *testing.T) { runSuites(t, "nightly", "demo", "rxe-bugs", "many-qps") }
