package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"verbstress/internal/scripttest"
	"verbstress/runner"
)

func TestMain(m *testing.M) {
	runner.RunChild()
	testscript.Main(m, map[string]func(){"verbstress": main})
}

// TestScripts runs the transcripts that need no RDMA device.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata/script", Cmds: scripttest.Commands()})
}
