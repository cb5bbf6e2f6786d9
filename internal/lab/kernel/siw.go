package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"verbstress/internal/lab/hosttool"
)

const siwSource = "drivers/infiniband/sw/siw"

// WithSIW returns the kernel with the software iWARP driver, which Debian does not package. It builds the module once,
// from the distribution's own source and headers.
func (k Kernel) WithSIW(ctx context.Context, log io.Writer) (Kernel, error) {
	with, err := k.withModule(ctx, "siw", func(to string) error { return k.buildSIW(ctx, to, log) })
	if err != nil {
		return Kernel{}, fmt.Errorf("kernel %s has no siw, and building it failed: %w", k.Release, err)
	}
	return with, nil
}

// withModule adds a module that k lacks to an entry of its own, which shares k's files by hard links.
func (k Kernel) withModule(ctx context.Context, name string, build func(to string) error) (Kernel, error) {
	if _, err := k.howToLoad(ctx, name); err == nil {
		return k, nil
	}
	return entry(ctx, filepath.Join(k.dir, "with-"+name), func(stage string) error {
		if _, err := run(ctx, k.dir, nil, "cp", "-al", "release", "image", "boot", "lib", stage); err != nil {
			return err
		}
		staged := Kernel{Release: k.Release, dir: stage}
		extra := filepath.Join(staged.Modules(), "extra")
		if err := os.MkdirAll(extra, 0o755); err != nil {
			return err
		}
		if err := build(filepath.Join(extra, name+".ko")); err != nil {
			return err
		}
		return staged.indexModules(ctx)
	})
}

func (k Kernel) buildSIW(ctx context.Context, to string, log io.Writer) error {
	if err := hosttool.Require("apt-get", "dpkg-deb", "tar", "xz", "make", "gcc", "strip"); err != nil {
		return err
	}
	// The kernel's makefiles cannot take a path with a space, which a home folder may have.
	stage, err := os.MkdirTemp("", "verbstress-siw-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	if err := k.fetchForModules(ctx, stage, log); err != nil {
		return err
	}
	tarballs := matches(stage, "usr/src/linux-source-*.tar.*")
	common := matches(stage, "usr/src/linux-headers-*-common/Makefile")
	if len(tarballs) != 1 || len(common) != 1 {
		return errors.New("its source and headers are not laid out as Debian's are")
	}
	_, err = run(ctx, stage, nil, "tar", "-xf", tarballs[0], "--wildcards", "--strip-components=1", "*/"+siwSource)
	if err != nil {
		return err
	}
	// The headers' own Makefile includes the common one by its installed path, so that one is named here.
	_, err = run(ctx, filepath.Join(stage, "usr/src/linux-headers-"+k.Release), nil, "make", "-s", "-f", common[0],
		fmt.Sprint("-j", runtime.NumCPU()), "M="+filepath.Join(stage, siwSource), "CONFIG_RDMA_SIW=m",
		"CONFIG_DEBUG_INFO_BTF_MODULES=", "modules")
	if err != nil {
		return err
	}
	_, err = run(ctx, "", nil, "strip", "--strip-debug", "-o", to, filepath.Join(stage, siwSource, "siw.ko"))
	return err
}

// fetchForModules unpacks the kernel's source, headers and build scripts under root.
func (k Kernel) fetchForModules(ctx context.Context, root string, log io.Writer) error {
	headers := "linux-headers-" + k.Release
	depends, err := run(ctx, "", nil, "apt-cache", "depends", "--important", headers)
	if err != nil || len(depends) == 0 {
		return fmt.Errorf("this host's own package lists have no %s, and another suite's need its compiler. "+
			"Use a series from this host's lists, or a kernel with CONFIG_RDMA_SIW such as debug", headers)
	}
	packages := []string{"linux-source-" + Series(k.Release), headers}
	for name := range strings.FieldsSeq(string(depends)) {
		if name != headers && (strings.HasPrefix(name, "linux-headers-") || strings.HasPrefix(name, "linux-kbuild-")) {
			packages = append(packages, name)
		}
	}
	fmt.Fprintf(log, "lab: fetching %s, to build siw once\n", strings.Join(packages, ", "))
	return apt{}.download(ctx, packages, root)
}
