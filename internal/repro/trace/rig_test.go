//go:build lab

package trace_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/internal/engine/site"
	"verbstress/internal/lab"
	"verbstress/internal/lab/labtest"
	"verbstress/results"
)

var (
	// shared is a folder that guests may write to. It holds the test's own programs.
	shared string
	labs   = map[string]*lab.Lab{}
)

func TestMain(m *testing.M) {
	code := 1
	err := buildPrograms()
	if err == nil {
		code = m.Run()
	}
	for _, l := range labs {
		if closeErr := l.Close(); closeErr != nil {
			err = closeErr
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		code = 1
	}
	_ = os.RemoveAll(shared)
	labtest.Cleanup()
	os.Exit(code)
}

func buildPrograms() (err error) {
	if shared, err = os.MkdirTemp("", "verbstress-trace-"); err != nil {
		return err
	}
	for name, libraries := range map[string]string{"program": "-libverbs -lmlx5 -pthread", "loader": "-ldl"} {
		args := append([]string{"-o", filepath.Join(shared, name), "testdata/" + name + ".c"}, strings.Fields(libraries)...)
		if output, err := exec.Command("cc", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("cc: %w\n%s", err, output)
		}
	}
	return nil
}

// A rig is a lab of two nodes, and a folder of one test's own.
type rig struct {
	*testing.T
	lab *lab.Lab
	dir string
}

var starting sync.Mutex

func on(t *testing.T, adapter string) rig {
	t.Helper()
	labtest.Uses(t, adapter)
	starting.Lock()
	defer starting.Unlock()
	if labs[adapter] == nil {
		binary, err := labtest.Binary()
		require.NoError(t, err)
		config := lab.Config{Adapter: adapter, Binary: binary}
		if !config.Modelled() {
			config.Kernel, config.Writable = labtest.Kernel(), []string{shared}
		}
		started, err := site.StartLab(context.Background(), config)
		require.NoError(t, err)
		labs[adapter] = started
	}
	dir, err := os.MkdirTemp(shared, strings.ReplaceAll(t.Name(), "/", "-"))
	require.NoError(t, err)
	return rig{t, labs[adapter], dir}
}

// An ending is how a script ended, with its output and errors together.
type ending struct {
	code   int
	output string
}

func (r rig) shell(node int, script string) ending {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	defer cancel()
	var output bytes.Buffer
	code, err := r.lab.Nodes()[node-1].Run(ctx, lab.Command{
		Args: []string{"sh", "-c", script}, Dir: r.dir, Stdout: &output, Stderr: &output,
		Env: []string{"VERBSTRESS_TOKEN=" + r.lab.Token()},
	})
	assert.NoError(r, err, "%s\n%s", script, &output)
	return ending{code, output.String()}
}

// verbstress runs on this host, which is faster than a guest.
func (r rig) verbstress(line string) ending {
	binary, _ := labtest.Binary()
	command := exec.Command(binary, strings.Fields(line)...)
	command.Dir = r.dir
	output, _ := command.CombinedOutput()
	return ending{command.ProcessState.ExitCode(), string(output)}
}

func (r rig) parse(text string) (run results.Run) {
	r.Helper()
	require.NoError(r, json.Unmarshal([]byte(text), &run), text)
	return run
}

// report also gives the text, for a failed assertion to show.
func (r rig) report(dirs string) (results.Run, string) {
	r.Helper()
	return r.parse(r.verbstress("report --format json " + dirs).output), r.verbstress("report " + dirs).output
}

// traceOwn traces testdata/program.c on node 1.
func (r rig) traceOwn(flags, act string) (ending, results.Case, string) {
	r.Helper()
	ended := r.shell(1, fmt.Sprintf("exec verbstress trace --out traces %s -- ../program %s", flags, act))
	run, text := r.report("traces")
	require.NotEmpty(r, run.Cases, ended.output)
	return ended, run.Cases[0], ended.output + text
}

// runExported runs the scenario of some traces from node 1 to node 2.
func (r rig) runExported(dirs string) (results.Case, string) {
	r.Helper()
	exported := r.verbstress("export --format scenario " + dirs)
	require.Zero(r, exported.code, exported.output)
	file, err := os.CreateTemp(r.dir, "*.yaml") // A guest may cache a file's old text.
	require.NoError(r, err)
	_, err = file.WriteString(exported.output)
	require.NoError(r, err)
	require.NoError(r, file.Close())
	ran := r.shell(1, "verbstress run --json --out runs --peer node2 2>log "+file.Name())
	log, _ := os.ReadFile(filepath.Join(r.dir, "log"))
	require.NotEmpty(r, ran.output, "%s%s", exported.output, log)
	return r.parse(ran.output).Cases[0], exported.output + r.verbstress("report runs").output
}

func causes(c results.Case) (all []results.Cause) {
	for _, f := range c.Findings {
		all = append(all, f.Cause)
	}
	return all
}
