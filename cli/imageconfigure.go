package cli

import (
	"fmt"
	"os"

	"github.com/spindle/spindle/appliance"
	"github.com/spindle/spindle/image"
	"github.com/spindle/spindle/internal/keys"
)

type imageConfigureCommand struct {
	Target path `arg:"" help:"An image file, or the whole disk that one was flashed to. Its configuration partition is replaced."`
	Config path `required:"" placeholder:"FILE" help:"The node's configuration. The key file that it names goes with it."`
}

func (*imageConfigureCommand) Help() string {
	return example("image configure /dev/DISK --config node.toml")
}

func (c *imageConfigureCommand) Run(*environment) error {
	config, key, err := readImageConfig(c.Config)
	if err != nil {
		return err
	}
	if err := image.Configure(string(c.Target), config, key); err != nil {
		return err
	}
	if key != nil {
		fmt.Fprintf(os.Stderr, "%s holds the node's key and the clients' secrets: guard it like the key file.\n", c.Target)
	}
	fmt.Printf("Configured %s\n", c.Target)
	return nil
}

// readImageConfig returns a checked configuration for an image, and the key file that it names, if any.
func readImageConfig(name path) (config, key []byte, err error) {
	config, parsed, err := readConfig(name, appliance.ParseImageConfig)
	if err != nil || parsed.Keys == "" {
		return config, nil, err
	}
	if key, err = keys.ReadNodeFile(besideConfig(name, parsed.Keys)); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	return config, key, nil
}
