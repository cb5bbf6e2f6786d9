package results_test

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"verbstress/results"
	"verbstress/verbs/ibv"
)

// formatOne is a run between two lab guests, saved as it was written. Every later release must read it.
const formatOne = "testdata/format-1"

func TestFormatOneOpens(t *testing.T) {
	run, err := results.Open(formatOne)
	require.NoError(t, err)
	assert.True(t, run.Complete)
	var told []string
	for _, c := range run.Cases {
		told = append(told, strings.TrimSpace(c.Scenario+" "+string(c.Verdict)+" "+c.Headline()))
	}
	require.Equal(t, []string{
		"pingpong pass", "small-churn pass", "read-from-dead-peer reproduced IBV_WC_RETRY_EXC_ERR", "large-reads fail IBV_WC_RETRY_EXC_ERR",
	}, told)
	require.Len(t, run.Nodes, 2)
	assert.Equal(t, "rxe0", run.Nodes[0].Devices[0].Name)
	assert.EqualValues(t, 100, run.Cases[0].Metrics.RoundTrip.Count)
	assert.Equal(t, 160, run.Cases[1].QPNumbers.B.Count)
	assert.Equal(t, new(ibv.QPError), run.Cases[3].Evidence.A.QPs[0].State)
}

func TestFormatOneLosesNoField(t *testing.T) {
	record, err := os.ReadFile(formatOne + "/record.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(record) {
		strict := json.NewDecoder(bytes.NewReader(line))
		strict.DisallowUnknownFields()
		require.NoError(t, strict.Decode(new(results.Entry)))
	}
}
