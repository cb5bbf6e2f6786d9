package lab

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cavaliergopher/cpio"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestImageHoldsItsFiles(t *testing.T) {
	module := filepath.Join(t.TempDir(), "000-9p.ko")
	require.NoError(t, os.WriteFile(module, []byte("odd length."), 0o600))
	var archive bytes.Buffer
	require.NoError(t, image{busybox: module, bootModules: []string{module}, settings: "x=1"}.write(&archive))

	files := map[string]string{}
	for reader := cpio.NewReader(&archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		if header.Mode.IsRegular() {
			files[header.Name] = string(content)
		}
	}
	assert.Equal(t, map[string]string{
		"init": initScript, "settings": "x=1", "bin/busybox": "odd length.", "modules/000-9p.ko": "odd length.",
	}, files)
	require.ErrorIs(t, image{busybox: module + ".absent"}.write(io.Discard), os.ErrNotExist)
}

func TestSettingsKeepPathsAsText(t *testing.T) {
	const odd = "/it's a $HOME `id`,\n\"dir\""
	script := settings("6.1", "/m", Config{Binary: odd, Writable: []string{odd, "/b"}}) + `printf '%s|' "$binary" "$@"`
	got, err := exec.CommandContext(t.Context(), "sh", "-c", script).Output()
	require.NoError(t, err)
	assert.Equal(t, odd+"|"+odd+"|/b|", string(got))
}

func TestWritableDirs(t *testing.T) {
	dir, err := realPath(t.TempDir())
	require.NoError(t, err)
	inner, link := filepath.Join(dir, "inner"), filepath.Join(dir, "link")
	require.NoError(t, errors.Join(os.Mkdir(inner, 0o755), os.Symlink(inner, link)))
	got, err := writableDirs([]string{link, inner, dir + "/"})
	require.NoError(t, err)
	assert.Equal(t, []string{dir, inner}, got)
	for _, refused := range []string{"/", "/etc", "/proc/sys", os.DevNull, dir + "/absent"} {
		_, err := writableDirs([]string{refused})
		assert.Error(t, err, refused)
	}
}
