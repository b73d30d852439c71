package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/image/builder"
	"github.com/spindle/spindle/internal/keys"
)

type imageConfigureCommand struct {
	Target path `arg:"" optional:"" help:"An image file, or the whole disk that one was flashed to. Its configuration partition is replaced."`
	Config path `placeholder:"FILE" help:"The node's configuration. The key file that it names goes with it."`
	liveConfigFlags
	jsonFlag
}

func (*imageConfigureCommand) Help() string {
	return "A running node reboots for a new configuration, but not for a renewed key. " +
		"It goes back to what it had unless this command reaches it again in time.\n\n" +
		example("image configure /dev/DISK --config node.toml") + strings.TrimPrefix(example("image configure --admin 10.0.0.5:7402 --config node.toml"), "Example:\n")
}

type configuredReport struct {
	Configured string `json:"configured"`
}

func (c *imageConfigureCommand) Run(env *environment) error {
	switch {
	case c.Admin.IsValid() == (c.Target != ""):
		return errors.New("name either an image or a disk, or a running node with --admin")
	case c.Admin.IsValid():
		return c.reportHost(c.configureNode(env.ctx, c.Config))
	case c.Config == "":
		return fmt.Errorf("there is nothing to write to %s: give --config", c.Target)
	case c.NodeKey != "" || c.NewKey != "" || c.NewAdmin.IsValid():
		return errors.New("an image or a disk takes --config, and none of the flags for a running node")
	}
	config, key, err := readImageConfig(c.Config)
	if err != nil {
		return err
	}
	if err := builder.Configure(string(c.Target), config, key); err != nil {
		return err
	}
	if key != nil {
		fmt.Fprintf(os.Stderr, "%s holds the node's key and the clients' secrets: guard it like the key file.\n", c.Target)
	}
	return report(c.jsonFlag, configuredReport{string(c.Target)}, func(w io.Writer, r configuredReport) { fmt.Fprintf(w, "Configured %s\n", r.Configured) })
}

// readImageConfig returns a checked configuration for an image, and the key file that it names, if any.
func readImageConfig(name path) (cfg, key []byte, err error) {
	cfg, parsed, err := readConfig(name, config.ParseImage)
	if err != nil || parsed.NodeKey == "" {
		return cfg, nil, err
	}
	if key, err = keys.ReadNodeFile(besideConfig(name, parsed.NodeKey)); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	return cfg, key, nil
}
