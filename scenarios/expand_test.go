package scenarios

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const blocks = `
params: {srq: false, iters: 1, unused: 1}
matrix:
  - {transport: RC, op: [send, cas], size: [1, 4K]}
  - {transport: ud, op: send, size: 1, srq: True}
steps:
  - connect: {transport: $transport, srq: $srq}
  - traffic: {op: $op, size: $size, iters: $iters}
`

func TestMatrixAndSettings(t *testing.T) {
	const (
		small  = "op=send size=1 srq=false transport=rc"
		large  = "op=send size=4096 srq=false transport=rc"
		atomic = "op=cmp_swap size=8 srq=false transport=rc"
		shared = "op=send size=1 srq=true transport=ud"
	)
	for set, want := range map[string][]string{
		"":                {small, large, atomic, shared},
		"size=4096":       {large, atomic},
		"Transport=UD":    {shared},
		"srq=no":          {small, large, atomic},
		"op=compare_swap": {atomic},
		"op=send size=2":  {"op=send size=2 srq=false transport=rc", "op=send size=2 srq=true transport=ud"},
	} {
		var got []string
		for _, c := range mustExpand(t, blocks, strings.Fields(set)...) {
			delete(c.Params, "iters")
			delete(c.Params, "unused")
			got = append(got, c.Params.String())
		}
		assert.Equal(t, want, got, set)
	}
}

func TestParamsTakeTheTypeOfTheirUse(t *testing.T) {
	c := mustExpand(t, `
params: {size: 5m, pause: 5m, key: 0x8001, idle: 64K}
steps: [connect: {pkey: $key}, traffic: {size: $Size}, sleep: $pause]`)[0]
	assert.JSONEq(t, `{"size": 5242880, "pause": "5m", "key": 32769, "idle": 65536}`, toJSON(t, c.Params))
}

func TestBadSettingsNameTheFlag(t *testing.T) {
	for set, want := range map[string]string{
		"size":             "--set size: write KEY=VALUE",
		"szie=1":           `--set szie=1: no selected scenario uses "szie"; did you mean size?`,
		"unused=2":         "--set unused=2: no selected scenario uses",
		"control=true":     "--set control=true: no selected scenario uses",
		"size=4KB":         `--set size=4KB: size: "4KB" is ambiguous`,
		"iters=\x1b[2J":    `--set iters="\x1b[2J": iters: "\x1b[2J" is not a whole number`,
		"timeout=32":       "--set timeout=32: timeout: 32 is out of range: 0 to 31",
		"op=read srq=true": "--set op=read --set srq=true: t: ud carries only send",
	} {
		_, err := expandText(blocks, strings.Fields(set)...)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "t.yaml")
	}
}

func TestSettingsGiveConnectsTheirDefaults(t *testing.T) {
	c := mustExpand(t, "steps: [connect: {timeout: 0, b: {sl: 1}}]", "sl=3", "timeout=9", "mtu=1K")[0]
	connect := c.Steps[0].Connect
	assert.Equal(t, Attributes{SL: new(3), Timeout: new(0), MTU: new(Bytes(1024))}, connect.For(SideA))
	assert.Equal(t, 1, *connect.For(SideB).SL)
	assert.Equal(t, "mtu=1024 sl=3 timeout=9", c.Params.String())
}

func TestConnectDefaults(t *testing.T) {
	defaults, err := Settings{"pkey": "0x8001", "hop_limit": "2"}.ConnectDefaults()
	require.NoError(t, err)
	assert.Equal(t, Attributes{PKey: new(0x8001), HopLimit: new(2)}, defaults)
	_, err = Settings{"srq": "true"}.ConnectDefaults()
	require.ErrorContains(t, err, `--set srq=true: "srq" is not a connection setting`)
}

func TestControlCases(t *testing.T) {
	const text = `
params: {retries: 0, hold: 1m}
matrix: {size: [1, 2]}
control: {retries: 6}
steps:
  - connect: {retry_cnt: $retries}
  - traffic: {size: $size}
    during: [fault: {kind: stop, side: b, for: $hold}]
    expect: {a: stall}
  - repeat: {duration: 1h, steps: [fault: {kind: kill, side: b}, heal]}
`
	cases := mustExpand(t, text)
	require.Len(t, cases, 4)
	assert.Equal(t, "control=true hold=1m retries=6 size=1", cases[0].Params.String())
	assert.Equal(t, "control=false hold=1m retries=0 size=1", cases[1].Params.String())
	assert.Equal(t, []Step{
		{Connect: &Connect{Attributes: Attributes{RetryCount: new(6)}}},
		{Traffic: &Traffic{Size: &Size{Bytes: 1}}},
	}, cases[0].Steps)
	assert.Len(t, cases[1].Steps, 3)
	assert.Equal(t, []Case{cases[1], cases[3]}, mustExpand(t, text, "control=false"))

	with, err := Parse("t.yaml", []byte(text))
	require.NoError(t, err)
	without, err := Parse("u.yaml", []byte("steps: [fault: {kind: kill, side: b}]"))
	require.NoError(t, err)
	controls, err := Expand([]*Scenario{with, without}, Settings{"control": "true"})
	require.NoError(t, err)
	assert.Equal(t, []Case{cases[0], cases[2]}, controls)
}

func TestEachUnrollsInOrder(t *testing.T) {
	c := mustExpand(t, `
params: {top: 4K}
steps:
  - connect
  - repeat: {times: 3, each: {op: [send, read], size: [1, $top]}, steps: [traffic: {op: $op, size: $size}]}`)[0]
	assert.JSONEq(t, `{"times": 3, "steps": [
		{"traffic": {"op": "send", "size": 1}}, {"traffic": {"op": "send", "size": 4096}},
		{"traffic": {"op": "read", "size": 1}}, {"traffic": {"op": "read", "size": 4096}}]}`, toJSON(t, c.Steps[1].Repeat))
	assert.Equal(t, Params{"top": "4096"}, c.Params)
}

func BenchmarkExpand(b *testing.B) {
	for _, side := range []int{10, 100} {
		values := numbered(side, "1%d, ")
		s, err := Parse("t.yaml", []byte("matrix: {size: ["+values+"], iters: ["+values+"]}\n"+
			"steps: [connect: {qps: 4}, traffic: {op: write, size: $size, iters: $iters}, disconnect]"))
		require.NoError(b, err)
		b.Run(strconv.Itoa(side*side)+"-cases", func(b *testing.B) {
			for b.Loop() {
				_, err := Expand([]*Scenario{s}, nil)
				require.NoError(b, err)
			}
		})
	}
}
