package kernel

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"verbstress/internal/exit"
)

func TestChoosePackages(t *testing.T) {
	const debian = `linux-image-amd64 linux-image-6.1.0-9-amd64 linux-image-6.1.0-59-amd64 linux-image-6.1.0-60-cloud-amd64
		linux-image-6.12.99+deb12-amd64 linux-image-6.12.122+deb12-amd64 linux-image-6.12.123+deb12-rt-amd64
		linux-image-6.12.124+deb12-amd64-dbg linux-image-6.9.7+bpo-amd64`
	const ubuntu = `linux-image-6.8.0-45-generic linux-modules-6.8.0-45-generic linux-modules-extra-6.8.0-45-generic
		linux-image-6.8.0-1015-azure linux-image-unsigned-6.8.0-46-generic linux-image-5.15.0-100-generic`
	const split = `linux-image-7.3.4+deb13-amd64 linux-binary-7.3.4+deb13-amd64 linux-modules-7.3.4+deb13-amd64
		linux-image-7.3.8+deb13-amd64 linux-binary-7.3.8+deb13-amd64`
	for _, test := range []struct{ names, spec, want string }{
		{debian, "", "linux-image-6.12.122+deb12-amd64"},
		{debian, latest, "linux-image-6.12.122+deb12-amd64"},
		{debian, "6.1", "linux-image-6.1.0-59-amd64"},
		{debian, "6.1.0-9", "linux-image-6.1.0-9-amd64"},
		{debian, "6.12.99", "linux-image-6.12.99+deb12-amd64"},
		{debian, "6.12.99+deb12-amd64", "linux-image-6.12.99+deb12-amd64"},
		{ubuntu, "", "linux-image-6.8.0-45-generic linux-modules-6.8.0-45-generic linux-modules-extra-6.8.0-45-generic"},
		{split, "7.3", "linux-image-7.3.4+deb13-amd64 linux-binary-7.3.4+deb13-amd64 linux-modules-7.3.4+deb13-amd64"},
	} {
		got, err := choose(kernelsAmong(strings.Fields(test.names)), test.spec)
		require.NoError(t, err)
		assert.Equal(t, strings.Fields(test.want), got.packages)
	}

	for _, spec := range []string{"5.4", "6.12.9", "6.1.0-5"} {
		_, err := choose(kernelsAmong(strings.Fields(debian)), spec)
		require.ErrorContains(t, err, "the series 6.1, 6.9, 6.12")
		assert.Equal(t, exit.BadUsage, exit.Code(err))
	}
}

func TestARememberedNameNeedsNoApt(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	built, err := Get(t.Context(), buildTree(t, bootModules), io.Discard)
	require.NoError(t, err)
	cache, entry := filepath.Split(built.dir)
	remember(cache, "6.99", "deleted")
	remember(cache, "6.99", entry)
	t.Setenv("PATH", "")
	named, err := Get(t.Context(), "6.99", io.Discard)
	require.NoError(t, err)
	assert.Equal(t, built, named)

	remember(cache, latest, entry)
	_, err = Get(t.Context(), latest, io.Discard)
	require.NoError(t, err)
	longAgo := unix.NsecToTimeval(time.Now().Add(-25 * time.Hour).UnixNano())
	for name, asksApt := range map[string]bool{"6.99": false, latest: true} {
		require.NoError(t, unix.Lutimes(filepath.Join(cache, name), []unix.Timeval{longAgo, longAgo}))
		_, err = Get(t.Context(), name, io.Discard)
		assert.Equal(t, asksApt, err != nil, "%s: %v", name, err)
	}
}

func bzImage(packed string) []byte {
	image := make([]byte, 1024)
	image[0x1f1] = 1
	copy(image[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(image[0x24c:], uint32(len(packed)))
	return append(image, packed...)
}

// buildTree makes a tree whose kernel has the named modules built in.
func buildTree(t *testing.T, modules []string) string {
	tree := t.TempDir()
	for name, text := range map[string]string{
		"include/config/kernel.release": "6.99.0-test\n",
		"arch/x86/boot/bzImage":         string(bzImage("some payload")),
		".config":                       "",
		"modules.order":                 "",
		"modules.builtin":               "kernel/" + strings.Join(modules, ".ko\nkernel/") + ".ko\n",
		"modules.builtin.modinfo":       "",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(tree, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(tree, name), []byte(text), 0o644))
	}
	return tree
}

func TestBuildTreeIsCachedUntilItChanges(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	tree := buildTree(t, bootModules)
	first, err := Get(t.Context(), tree, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "6.99.0-test", first.Release)

	rebuilt := bzImage("a rebuilt payload")
	require.NoError(t, os.WriteFile(filepath.Join(tree, "arch/x86/boot/bzImage"), rebuilt, 0o644))
	second, err := Get(t.Context(), tree, io.Discard)
	require.NoError(t, err)
	image, err := os.ReadFile(second.Image())
	require.NoError(t, err)
	assert.Equal(t, rebuilt, image)
}

func TestKernelWithoutRxeIsBadInput(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	_, err := Get(t.Context(), buildTree(t, bootModules[:6]), io.Discard)
	require.ErrorContains(t, err, "lacks rdma_rxe")
	assert.Equal(t, exit.BadUsage, exit.Code(err))
}

func TestCacheUnpacksOnceAndKeepsNoFailure(t *testing.T) {
	cache := t.TempDir()
	tree, err := parse(buildTree(t, bootModules))
	require.NoError(t, err)
	broken, counted, unpacked := tree, tree, 0
	broken.unpack = func(ctx context.Context, root string, log io.Writer) error {
		return errors.Join(tree.unpack(ctx, root, log), io.ErrUnexpectedEOF)
	}
	counted.unpack = func(ctx context.Context, root string, log io.Writer) error {
		unpacked++
		return tree.unpack(ctx, root, log)
	}
	_, err = cached(t.Context(), cache, broken, io.Discard)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)

	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			k, err := cached(t.Context(), cache, counted, io.Discard)
			assert.NoError(t, err)
			assert.FileExists(t, k.Image())
		})
	}
	users.Wait()
	assert.Equal(t, 1, unpacked)
}

func FuzzPayload(f *testing.F) {
	f.Add(bzImage("some payload"))
	f.Add(bzImage("some payload")[:1030])
	f.Fuzz(func(t *testing.T, image []byte) {
		if packed, err := payload(image); err == nil {
			require.Greater(t, len(packed), 4)
		}
	})
}

func TestAnAddedModuleReplacesNoFileThatGuestsHave(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	plain, err := Get(t.Context(), buildTree(t, bootModules), io.Discard)
	require.NoError(t, err)
	index := filepath.Join(plain.Modules(), "modules.dep.bin")
	before, err := os.Stat(index)
	require.NoError(t, err)

	_, err = plain.withModule(t.Context(), "added", func(string) error { return io.ErrUnexpectedEOF })
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	builds := 0
	for range 2 {
		with, err := plain.withModule(t.Context(), "added", func(to string) error {
			builds++
			_, err := run(t.Context(), "", []byte("int added;"), "cc", "-c", "-x", "c", "-o", to, "-")
			return err
		})
		require.NoError(t, err)
		_, err = with.howToLoad(t.Context(), "added")
		require.NoError(t, err)
	}
	assert.Equal(t, 1, builds)

	after, err := os.Stat(index)
	require.NoError(t, err)
	assert.True(t, os.SameFile(before, after))
	_, err = plain.howToLoad(t.Context(), "added")
	assert.Error(t, err)
}
