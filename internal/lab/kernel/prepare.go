package kernel

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"verbstress/internal/lab/hosttool"
)

// bootModules are what a guest cannot do without. It loads any other on demand, through modprobe.
var bootModules = []string{
	"virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "overlay", "rdma_rxe", "rdma_ucm",
}

// bootModulesIfPresent are asked for by name at run time, in the kernels that have them.
var bootModulesIfPresent = []string{"crc32_generic", "crc32c_generic"}

// unusedModules drive hardware that no guest has, and are most of a package's size.
var unusedModules = []string{"sound", "drivers/gpu", "drivers/media", "drivers/staging", "drivers/net/wireless"}

// prepare makes a cache entry in dir from the package tree at root, which it takes apart.
func prepare(ctx context.Context, root, dir string) error {
	found := matches(root, "lib/modules/*/modules.builtin", "usr/lib/modules/*/modules.builtin")
	images := matches(root, "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz")
	if len(found) != 1 || len(images) == 0 {
		return errors.New("want one kernel with its modules; if they come in several packages, join those with commas")
	}
	modules := filepath.Dir(found[0])
	k := Kernel{Release: filepath.Base(modules), dir: dir}
	if err := writeImage(ctx, images[0], bootsDirectly(root), k.Image()); err != nil {
		return fmt.Errorf("kernel %s: %w", k.Release, err)
	}
	err := errors.Join(os.MkdirAll(filepath.Dir(k.Modules()), 0o755), os.Rename(modules, k.Modules()))
	for _, name := range unusedModules {
		err = errors.Join(err, os.RemoveAll(filepath.Join(k.Modules(), "kernel", name)))
	}
	if err != nil {
		return err
	}
	if err := k.indexModules(ctx); err != nil {
		return err
	}
	if err := writeBootModules(ctx, k); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "release"), []byte(k.Release), 0o644)
}

func (k Kernel) indexModules(ctx context.Context) error {
	_, err := run(ctx, "", nil, "depmod", "-b", k.dir, k.Release)
	return err
}

// matches is a glob under root, whose own name may hold any character.
func matches(root string, patterns ...string) []string {
	var paths []string
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(root), pattern) // fails only on a malformed pattern
		for _, name := range names {
			paths = append(paths, filepath.Join(root, name))
		}
	}
	return paths
}

// bootsDirectly tells whether QEMU can start the kernel's ELF file, which saves a slow emulated decompression.
// A kernel with KASAN resets the machine when it is started in that way.
func bootsDirectly(root string) bool {
	return slices.ContainsFunc(matches(root, "boot/config-*"), func(path string) bool {
		config, err := os.ReadFile(path)
		return err == nil && bytes.Contains(config, []byte("\nCONFIG_PVH=y")) &&
			!bytes.Contains(config, []byte("\nCONFIG_KASAN=y"))
	})
}

func writeImage(ctx context.Context, from string, direct bool, to string) error {
	image, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	packed, err := payload(image)
	if err != nil {
		return err
	}
	if tool := decompressor(packed); direct && tool != "" {
		if tool != "gzip" {
			packed = packed[:len(packed)-4] // the build appends the unpacked size, which only gzip counts as its own
		}
		if image, err = run(ctx, "", packed, tool, "-dc"); err != nil {
			return err
		}
	}
	return os.WriteFile(to, image, 0o644)
}

// payload finds the compressed ELF file in a bzImage, by the header of the x86 boot protocol.
func payload(image []byte) ([]byte, error) {
	const setupSectors, magic, payloadOffset, payloadLength, headerEnd = 0x1f1, 0x202, 0x248, 0x24c, 0x250
	if len(image) < headerEnd || string(image[magic:magic+4]) != "HdrS" {
		return nil, errors.New("not an x86 kernel image")
	}
	start := (int64(image[setupSectors])+1)*512 + int64(binary.LittleEndian.Uint32(image[payloadOffset:]))
	end := start + int64(binary.LittleEndian.Uint32(image[payloadLength:]))
	if end > int64(len(image)) || end-start < 8 {
		return nil, errors.New("the kernel image is cut short")
	}
	return image[start:end], nil
}

// decompressor names the program that unpacks data, or "" if it is in none of the usual formats.
func decompressor(data []byte) string {
	for magic, tool := range map[string]string{"\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd", "\x1f\x8b": "gzip"} {
		if bytes.HasPrefix(data, []byte(magic)) {
			return tool
		}
	}
	return ""
}

// howToLoad gives modprobe's commands for a module, and fails if the kernel lacks it.
func (k Kernel) howToLoad(ctx context.Context, module string) ([]byte, error) {
	return run(ctx, "", nil, "modprobe", "-C", os.DevNull, "-d", k.dir, "-S", k.Release, "--show-depends", module)
}

func writeBootModules(ctx context.Context, k Kernel) error {
	var paths []string
	for _, name := range slices.Concat(bootModulesIfPresent, bootModules) {
		plan, err := k.howToLoad(ctx, name)
		if err != nil && slices.Contains(bootModules, name) {
			return fmt.Errorf("kernel %s lacks %s, which the lab needs: %w", k.Release, name, err)
		}
		for line := range strings.Lines(string(plan)) {
			if path, ok := strings.CutPrefix(strings.TrimSpace(line), "insmod "); ok && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	dir := filepath.Join(k.dir, "boot")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for i, path := range paths {
		module, err := os.ReadFile(path)
		if tool := decompressor(module); tool != "" {
			module, err = run(ctx, "", module, tool, "-dc")
		}
		if err != nil {
			return err
		}
		name, _, _ := strings.Cut(filepath.Base(path), ".")
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%03d-%s.ko", i, name)), module, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// run returns a host program's output, or an error with what it complained of.
func run(ctx context.Context, dir string, input []byte, program string, args ...string) ([]byte, error) {
	path, err := hosttool.Find(program)
	if err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = dir, bytes.NewReader(input), &complaint, time.Second
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return output, nil
}
