package scenarios

import (
	"slices"
	"testing"

	"verbstress/verbs/ibv"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQuirkTableIsSound(t *testing.T) {
	table, err := parseQuirks(quirkSource)
	require.NoError(t, err)
	require.NotEmpty(t, table)
	for _, row := range table {
		series := row.Kernels
		switch {
		case row.Since != "":
			series = append(series, row.Since, "99.1")
		case row.Before != "":
			series = append(series, "6.1")
		case !row.Skip || len(series) == 0:
			series = append(series, "99.1")
		}
		for _, series := range series {
			assert.Contains(t, Quirks(row.Name, row.Provider, series+".5-amd64"), row)
		}
	}
}

func TestQuirksMatchTheKernelSeries(t *testing.T) {
	table, err := parseQuirks([]byte(`
- {name: q, provider: rxe, kernels: [6.1], reason: old, expect: {a: none}}
- {name: q, provider: rxe, kernels: [5.10], reason: older, skip: true}
- {name: q, provider: rxe, reason: always, expect: {a: stall}}
- {name: q, provider: mlx5, reason: other provider, skip: true}
- {name: r, provider: rxe, kernels: [6.8], reason: other name, skip: true}`))
	require.NoError(t, err)
	for release, want := range map[string][]string{
		"6.1.0-40-amd64": {"old", "always"},
		"6.1":            {"old", "always"},
		"6.12.9+deb12":   {"always"},
		"5.10.1":         {"older", "always"},
		"6.8.0":          {"old", "always"},
		"6.10.2":         {"old", "always"},
	} {
		var reasons []string
		for _, row := range matchQuirks(table, "q", "rxe", release) {
			reasons = append(reasons, row.Reason)
		}
		assert.Equal(t, want, reasons, release)
	}
}

func TestQuirksHoldBetweenTwoSeries(t *testing.T) {
	table, err := parseQuirks([]byte(`[{name: q, provider: rxe, since: 6.9, before: 6.10, reason: brief, skip: true}]`))
	require.NoError(t, err)
	for release, want := range map[string]int{
		"": 0, "5.14.0-427.el9": 0, "6.8.12": 0, "6.9": 1, "6.9.0-rc1": 1, "6.9.100+deb12": 1, "6.10.0": 0, "7.9.1": 0,
	} {
		assert.Len(t, matchQuirks(table, "q", "rxe", release), want, release)
	}
}

func TestADefectOfRXEIsSkippedOnceItIsFixed(t *testing.T) {
	for release, want := range map[string]int{"6.1.0-59": 0, "6.8.0": 0, "6.12.1": 1, "6.18.5": 1, "8.0.0": 1} {
		assert.Len(t, Quirks("only-rxe-6.1", "rxe", release), want, release)
	}
}

func TestOtherProviderStandsForThoseWithNoRow(t *testing.T) {
	assert.Empty(t, Quirks("only-rxe-6.1", "rxe", "6.1.0"))
	rows := Quirks("only-rxe-6.1", "mlx5_core", "6.1.0")
	require.Len(t, rows, 1)
	assert.True(t, rows[0].Skip)
}

func TestADriversOwnRowComesBeforeThatOfAnyOtherIWARPDevice(t *testing.T) {
	for driver, skipped := range map[string]bool{"siw": false, "irdma": true} {
		rows := Expect{Quirk: "only-siw-drops"}.QuirksOn([]string{driver, "iwarp"}, "6.12.9")
		require.Len(t, rows, 1)
		assert.Equal(t, skipped, rows[0].Skip, driver)
	}
}

func TestBadQuirks(t *testing.T) {
	for rest, want := range map[string]string{
		"skip: true": "needs reason",
		"reason: r":  "either expect or skip",
		"reason: r, skip: true, expect: {a: stall}":       "either expect or skip",
		"reason: r, expect: {a: stall, quirk: q}":         "takes no quirk",
		"reason: r, expect: {a: {kind: hang, status: 5}}": "has no status",
	} {
		_, err := parseQuirks([]byte("- {name: q, provider: rxe, " + rest + "}"))
		assert.ErrorContains(t, err, want)
	}
}

func TestARowStandsInForAnOutcomeOnEitherSide(t *testing.T) {
	iWARP, retryExceeded := []string{"siw", "iwarp"}, []Outcome{{Kind: KindCompletion, Status: new(ibv.RetryExceeded)}}
	assert.Empty(t, Expect{A: retryExceeded}.QuirksOn([]string{"mlx5"}, "6.12"))
	onA, onB := Expect{A: retryExceeded}.QuirksOn(iWARP, "6.12"), Expect{B: retryExceeded}.QuirksOn(iWARP, "6.12")
	require.Len(t, onA, 1)
	require.Len(t, onB, 1)
	assert.Equal(t, "no-answer", onA[0].Name)
	assert.Equal(t, Expect{B: onA[0].Expect.A}, *onB[0].Expect)

	named := Expect{A: retryExceeded, Quirk: "brief-loss"}.QuirksOn(iWARP, "6.12")
	require.Len(t, named, 1)
	assert.True(t, named[0].Skip, "a row that is named comes first")
}

// Without a row of its own, even the driver that has a defect would count as another.
func TestEveryRowForOtherDriversHasOneForADriver(t *testing.T) {
	for _, other := range quirkTable() {
		assert.True(t, slices.ContainsFunc(quirkTable(), func(row Quirk) bool {
			return row.Name == other.Name && row.Provider != otherProvider
		}), other.Name)
	}
}
