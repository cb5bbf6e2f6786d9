package hostlist

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLists(t *testing.T) {
	for spec, want := range map[string]string{
		"node1":                      "node1",
		"node[08-11]":                "node08 node09 node10 node11",
		"n[9-10,007],login":          "n9 n10 n007 login",
		"r[1-2]-n[01-02].ib":         "r1-n01.ib r1-n02.ib r2-n01.ib r2-n02.ib",
		"a, b  n[1, 3 - 4],":         "a b n1 n3 n4",
		"a,A,b,a":                    "a b",
		"n[1-2]:99,n1:[7-8]":         "n1:99 n2:99 n1:7 n1:8",
		"192.0.2.[1-2]":              "192.0.2.1 192.0.2.2",
		"::1,[2001:db8::1],[::1]:99": "::1 2001:db8::1 [::1]:99",
	} {
		hosts, err := Parse(spec)
		require.NoError(t, err, spec)
		assert.Equal(t, strings.Fields(want), hosts, spec)
	}
}

func TestRefusals(t *testing.T) {
	for spec, want := range map[string]string{
		", ,":                       "empty",
		"-oProxyCommand=x":          "starts with a letter",
		"a,-v":                      "starts with a letter",
		"[-v]:22":                   "not a number",
		"a;b":                       "only letters",
		"root@a":                    "only letters",
		"fe80::1%$(x)":              "starts with a letter",
		"n[1-2":                     "do not match",
		"n1]":                       "do not match",
		"n[1,[2-3]]":                "one after another",
		"n[3-1]":                    "backwards",
		"n[]":                       "not a number",
		"n:0":                       "port",
		"n:":                        "port",
		"n:70000":                   "port",
		"n[1-99999999999]":          "more than 20000 hosts",
		"a[1-999]b[1-999]c[1-999]":  "more than 20000 hosts",
		strings.Repeat("[1]", 9999): "at most 253",
		"@missing":                  "no such file",
		"/dev/zero":                 "larger than",
	} {
		_, err := Parse(spec)
		assert.ErrorContains(t, err, want, spec)
	}
}

func TestFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, text := range []string{
		"n1\nn2\nn3\n",
		"\ufeff# rack 1\r\n\r\nn[1-2] # two\r\n\tn3",
		"n1\rn2\rn3\r",
		"n1 slots=4\nn1\nn2,n3\n",
		"\xff\xfen\x001\x00\n\x00n\x002\x00 \x00n\x003\x00",
	} {
		require.NoError(t, os.WriteFile("hosts.txt", []byte(text), 0o600))
		for _, spec := range []string{"@hosts.txt", "./hosts.txt", "hosts.txt"} {
			hosts, err := Parse(spec)
			require.NoError(t, err)
			assert.Equal(t, []string{"n1", "n2", "n3"}, hosts, "%q", text)
		}
	}
	for text, want := range map[string]string{"n1\r\n\r\n-x\r\n": `hosts.txt:3: "-x"`, "# none\n": "names no host"} {
		require.NoError(t, os.WriteFile("hosts.txt", []byte(text), 0o600))
		_, err := Parse("hosts.txt")
		assert.ErrorContains(t, err, want)
	}
}

func FuzzExpand(f *testing.F) {
	for _, seed := range []string{"r[1-2]n[01-03,7]:99,a b", "[fe80::1%eth0]:9", "[::1]", "-o"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		hosts, err := Expand(list)
		if err != nil {
			return
		}
		for _, host := range hosts {
			name, _ := Split(host)
			require.Regexp(t, `^[0-9A-Za-z:][0-9A-Za-z:%._-]*$`, name)
		}
		again, err := Expand(strings.Join(hosts, ","))
		require.NoError(t, err)
		require.Equal(t, hosts, again)
	})
}
