// Package kernel turns a series, package files or a build tree into a cached kernel that a lab guest can boot.
package kernel

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"verbstress/internal/exit"
	"verbstress/internal/lab/hosttool"
)

// cacheLayout names the cache's folder. Change it along with what an entry holds, bootModules included.
const cacheLayout = "kernels-v1"

// Kernel is a complete cache entry.
type Kernel struct {
	Release string // as `uname -r` prints it
	dir     string
}

// Image is the file for QEMU's -kernel.
func (k Kernel) Image() string { return filepath.Join(k.dir, "image") }

// Modules is the folder that guests see as /lib/modules/RELEASE.
func (k Kernel) Modules() string { return filepath.Join(k.dir, "lib/modules", k.Release) }

// BootModules lists the uncompressed modules that a guest loads at boot, in order.
func (k Kernel) BootModules() ([]string, error) {
	dir := filepath.Join(k.dir, "boot")
	entries, err := os.ReadDir(dir)
	paths := make([]string, len(entries))
	for i, entry := range entries {
		paths[i] = filepath.Join(dir, entry.Name())
	}
	return paths, err
}

// source is somewhere a kernel comes from.
type source struct {
	key string // names the cache entry
	// unpack lays the kernel out under root as a package would: boot/vmlinuz-R, boot/config-R and lib/modules/R.
	unpack func(ctx context.Context, root string, log io.Writer) error
	local  bool // the user's own files, so a defect in them is bad input
	// resolve stands in for unpack where key is only a name for a kernel, such as its series.
	resolve func(ctx context.Context, cache string, log io.Writer) (source, error)
}

// Specs says what Get takes, for the help of a flag.
const Specs = "a series such as 6.1, a release, latest, debug, a .deb file or a build tree"

// Get returns the kernel that spec names: "" for the newest in this host's package lists, or one of Specs.
// Several .deb files are joined by commas. A cached kernel costs no call to apt, but for latest once a day.
func Get(ctx context.Context, spec string, log io.Writer) (Kernel, error) {
	src, err := parse(spec)
	if err != nil {
		return Kernel{}, err
	}
	cache, err := cacheFolder()
	if err != nil {
		return Kernel{}, err
	}
	if src.resolve == nil {
		return cached(ctx, cache, src, log)
	}
	if k, err := open(filepath.Join(cache, src.key)); err == nil && !outdated(cache, src.key) {
		return k, nil
	}
	release, err := src.resolve(ctx, cache, log)
	if err != nil {
		return Kernel{}, err
	}
	k, err := cached(ctx, cache, release, log)
	if err == nil {
		remember(cache, src.key, release.key)
	}
	return k, err
}

func cacheFolder() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a cache for the lab's kernel: %w", err)
	}
	return filepath.Join(cache, "verbstress", cacheLayout), nil
}

var (
	seriesPattern  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\d+\.\d+$`) })
	releasePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\d+\.\d+\.\d[a-z0-9.+-]*$`) })
)

// Check refuses a spec that Get would, as far as that can be told without fetching or unpacking.
func Check(spec string) error {
	_, err := parse(spec)
	return err
}

func parse(spec string) (source, error) {
	src, err := classify(spec)
	if err != nil {
		return source{}, exit.Usagef("kernel %q: %w", spec, err)
	}
	return src, nil
}

func classify(spec string) (source, error) {
	switch info, err := os.Stat(spec); {
	case spec == "" || seriesPattern().MatchString(spec):
		return packagedSource(spec), nil
	case err == nil && info.IsDir():
		return treeSource(spec)
	case strings.EqualFold(filepath.Ext(spec), ".deb"):
		return packageSource(strings.Split(spec, ","))
	case strings.EqualFold(spec, "debug"):
		return debugSource()
	case strings.EqualFold(spec, latest) || releasePattern().MatchString(spec):
		return packagedSource(strings.ToLower(spec)), nil
	default:
		return source{}, errors.New("want a series such as 6.12, a release from `verbstress lab kernels`, latest, debug, " +
			"a .deb file or a kernel build tree")
	}
}

// fingerprint changes whenever one of the files does.
func fingerprint(paths []string) (string, error) {
	hash := sha256.New()
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		hash.Write(fmt.Appendln(nil, path, info.Size(), info.ModTime().UnixNano()))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8]), nil
}

// cached unpacks src, unless the cache has it.
func cached(ctx context.Context, cache string, src source, log io.Writer) (Kernel, error) {
	return entry(ctx, filepath.Join(cache, src.key), func(stage string) error {
		root := filepath.Join(stage, "unpacked")
		if err := os.Mkdir(root, 0o755); err != nil {
			return err
		}
		err := src.unpack(ctx, root, log)
		if err == nil {
			err = prepare(ctx, root, stage)
		}
		if err != nil && src.local && ctx.Err() == nil && !errors.Is(err, hosttool.ErrMissing) {
			return exit.Usage(err)
		}
		return errors.Join(err, os.RemoveAll(root))
	})
}

// entry opens dir, and has fill make it if it is missing. An entry appears by one rename, so readers need no lock.
// Its files must never be replaced, since a running guest would mix the new ones with what it has cached.
func entry(ctx context.Context, dir string, fill func(stage string) error) (Kernel, error) {
	if k, err := open(dir); err == nil {
		return k, nil
	}
	held, err := lock(ctx, dir+".lock")
	if err != nil {
		return Kernel{}, fmt.Errorf("lock the kernel cache: %w", err)
	}
	defer held.Close()
	if k, err := open(dir); err == nil {
		return k, nil
	}
	// The tools of a fetch that was killed may still be writing to its folder, so each fetch has its own.
	abandoned, _ := filepath.Glob(dir + ".partial*")
	for _, old := range abandoned {
		_ = os.RemoveAll(old)
	}
	stage := fmt.Sprintf("%s.partial%d", dir, os.Getpid())
	defer os.RemoveAll(stage)
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(stage, 0o755)); err != nil {
		return Kernel{}, err
	}
	if err := fill(stage); err != nil {
		return Kernel{}, err
	}
	if err := os.Rename(stage, dir); err != nil {
		return Kernel{}, err
	}
	return open(dir)
}

func open(dir string) (Kernel, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return Kernel{}, err
	}
	release, err := os.ReadFile(filepath.Join(dir, "release"))
	if err != nil {
		return Kernel{}, err
	}
	k := Kernel{Release: string(release), dir: dir}
	_, err = os.Stat(k.Image())
	return k, err
}

// lock holds path until the returned file is closed or the process dies.
func lock(ctx context.Context, path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(err, file.Close())
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), file.Close())
		case <-time.After(100 * time.Millisecond):
		}
	}
}
