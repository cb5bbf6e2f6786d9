package scenarios

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
)

func TestCommittedSchemaIsCurrent(t *testing.T) {
	assert.Zero(t, strings.Compare(string(Schema()), readText(t, "../docs/scenario.schema.json")),
		"run: go run ./cmd/verbstress schema > docs/scenario.schema.json")
}

func TestFilesAgainstTheSchema(t *testing.T) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema()))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("scenario.json", document))
	schema, err := compiler.Compile("scenario.json")
	require.NoError(t, err)
	validate := func(text string) error {
		var value any
		require.NoError(t, yaml.Unmarshal([]byte(text), &value))
		return schema.Validate(value)
	}

	for _, path := range sampleFiles(t) {
		require.NoError(t, validate(readText(t, path)), path)
	}
	for _, s := range Builtins() {
		require.NoError(t, validate(string(s.Source())), s.Name)
	}
	for _, step := range []string{
		"conect", "connect: {timeout: 32}", "connect: {mtu: 1500}", "connect: {qp: 1}", "traffic: {size: 4KB}",
		"sleep: 5", "fault: {kind: kill}", "{probe: {}, heal: {}}", "{probe: {}, expect: {a: RETRY}}",
	} {
		assert.Error(t, validate("steps: ["+step+"]"), step)
	}
}

func TestReferenceNamesEveryKey(t *testing.T) {
	reference := readText(t, "../docs/scenarios.md")
	for _, keys := range []any{
		file{}, Step{}, Connect{}, Traffic{}, Shape{}, Fault{}, repeatKeys{}, Expect{}, Outcome{}, Quirk{},
	} {
		for _, key := range keysOf(reflect.TypeOf(keys)) {
			assert.True(t, strings.Contains(reference, "`"+key+"`"), "docs/scenarios.md lacks `%s`", key)
		}
	}
}
