package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spindle/spindle/image/internal/tool"
)

const (
	kernelPackage = "linux-image-6.12-amd64" // Depends on the newest build, which has the files.
	loaderPackage = "systemd-boot-efi"
	keyring       = "/usr/share/keyrings/debian-archive-keyring.gpg"
)

// archiveSources serve a host whose own sources lack the kernel.
const archiveSources = `deb [signed-by=` + keyring + `] http://deb.debian.org/debian bookworm main
deb [signed-by=` + keyring + `] http://deb.debian.org/debian-security bookworm-security main
`

// aptConfig is read after the host's configuration. It drops the hooks, which act on the host,
// and the indexes that are of no use here.
const aptConfig = `#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
#clear Acquire::IndexTargets;
#clear Acquire::Languages;
Acquire::IndexTargets::deb::Packages {
	MetaKey "$(COMPONENT)/binary-$(ARCHITECTURE)/Packages";
	flatMetaKey "Packages";
	ShortDescription "Packages";
	Description "$(RELEASE)/$(COMPONENT) $(ARCHITECTURE) Packages";
	flatDescription "$(RELEASE) Packages";
	Optional "false";
};
Acquire::Languages "none";
APT::Architecture "amd64";
`

var (
	aptGet   = tool.Tool{Name: "apt-get", Package: "apt"}
	aptCache = tool.Tool{Name: "apt-cache", Package: "apt"}
)

// apt runs the host's apt, with the host's proxies and keys, on a state folder of its own.
type apt struct {
	state   string
	sources string // In place of the host's sources, if set.
}

// locate finds an apt that offers the packages, and returns them as name=version.
func locate(ctx context.Context, cache string) (apt, []string, error) {
	host := apt{state: filepath.Join(cache, "apt-host")}
	packages, hostErr := host.newest(ctx)
	if hostErr == nil || ctx.Err() != nil {
		return host, packages, hostErr
	}
	if _, err := os.Stat(keyring); err != nil {
		return apt{}, nil, fmt.Errorf("this host's apt sources: %w; to use Debian's archive instead, install the package debian-archive-keyring", hostErr)
	}
	archive := apt{state: filepath.Join(cache, "apt-archive"), sources: archiveSources}
	packages, err := archive.newest(ctx)
	if err != nil {
		return apt{}, nil, fmt.Errorf("cannot find %s; check the network and apt's proxy\nthis host's apt sources: %w\nDebian's archive: %w", kernelPackage, hostErr, err)
	}
	return archive, packages, nil
}

func (a apt) newest(ctx context.Context) ([]string, error) {
	if err := a.prepare(); err != nil {
		return nil, err
	}
	// One broken source among the host's fails the update, and matters only if it has the packages.
	_, updateErr := a.run(ctx, aptGet, "", "-o", "APT::Update::Error-Mode=any", "update")
	packages, err := a.candidates(ctx)
	if err != nil {
		return nil, errors.Join(err, updateErr)
	}
	return packages, nil
}

func (a apt) prepare() error {
	for _, dir := range []string{"lists/partial", "cache", "sources.list.d"} {
		if err := os.MkdirAll(filepath.Join(a.state, dir), 0o755); err != nil {
			return err
		}
	}
	for name, text := range map[string]string{"apt.conf": aptConfig, "status": "", "sources.list": a.sources} {
		if err := os.WriteFile(filepath.Join(a.state, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (a apt) candidates(ctx context.Context) ([]string, error) {
	meta, err := a.field(ctx, kernelPackage, "Depends")
	if err != nil {
		return nil, err
	}
	kernel, err := pinnedKernel(meta)
	if err != nil {
		return nil, err
	}
	version, err := a.field(ctx, loaderPackage, "Version")
	if err != nil {
		return nil, err
	}
	return []string{kernel, loaderPackage + "=" + version}, nil
}

// field returns one field of a package's candidate version.
func (a apt) field(ctx context.Context, pkg, name string) (string, error) {
	record, err := a.run(ctx, aptCache, "", "-o", "APT::Cmd::Pattern-Only=true", "show", "--no-all-versions", pkg)
	if err != nil {
		return "", fmt.Errorf("no package %s: %w", pkg, err)
	}
	for line := range strings.Lines(record) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("apt knows no %s field of %s", name, pkg)
}

// pinnedKernel finds "linux-image-X (= V)" in a Depends field, and returns "linux-image-X=V".
func pinnedKernel(depends string) (string, error) {
	for dependency := range strings.SplitSeq(depends, ",") {
		words := strings.Fields(dependency)
		if len(words) == 3 && strings.HasPrefix(words[0], "linux-image-") && words[1] == "(=" {
			return words[0] + "=" + strings.TrimSuffix(words[2], ")"), nil
		}
	}
	return "", fmt.Errorf("%s depends on no one kernel: %q", kernelPackage, depends)
}

// download saves the packages in dir. apt checks them against the signed lists.
func (a apt) download(ctx context.Context, dir string, packages []string) error {
	if _, err := a.run(ctx, aptGet, dir, append([]string{"download"}, packages...)...); err != nil {
		return fmt.Errorf("download the kernel (check the network and apt's proxy): %w", err)
	}
	return nil
}

func (a apt) run(ctx context.Context, program tool.Tool, dir string, args ...string) (string, error) {
	options := []string{
		"-c", filepath.Join(a.state, "apt.conf"),
		"-o", "Dir::State=" + a.state,
		"-o", "Dir::State::lists=" + filepath.Join(a.state, "lists"),
		"-o", "Dir::State::status=" + filepath.Join(a.state, "status"),
		"-o", "Dir::Cache=" + filepath.Join(a.state, "cache"),
	}
	if a.sources != "" {
		options = append(options,
			"-o", "Dir::Etc::sourcelist="+filepath.Join(a.state, "sources.list"),
			"-o", "Dir::Etc::sourceparts="+filepath.Join(a.state, "sources.list.d"))
	}
	return program.Run(ctx, tool.Call{Args: slices.Concat(options, args), Dir: dir})
}
