package appliance

import (
	"context"

	"github.com/spindle/spindle/image"
)

// prepareMachine does all between parsing an image's configuration and running its node. It
// returns the configuration with the machine's own addresses and paths even beside an error, so
// that a halted node can open its admin port. Set c.Log first, and call it once.
func prepareMachine(ctx context.Context, system *image.System, c Config) (Config, error) {
	c.Data = system.DataDir
	if c.Keys != "" { // It names the file as it was on the machine that built the image.
		c.Keys = system.KeyFile
	}
	address, err := system.Connect(ctx, c.Network)
	if err != nil {
		return c, err
	}
	return c.on(address.Addr()), nil
}
