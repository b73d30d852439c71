package appliance

import (
	"fmt"

	"github.com/spindle/spindle/appliance/internal/tomlfile"
)

// ParseConfig reads TOML. It refuses unknown keys and bad values with their line, and says what was
// probably meant.
func ParseConfig(text []byte) (Config, error) {
	if len(text) > MaxConfigSize {
		return Config{}, fmt.Errorf("a configuration may have at most %d bytes: check that this is the right file", MaxConfigSize)
	}
	c, err := tomlfile.Parse[Config](text)
	if err != nil {
		return c, err
	}
	return c, c.checkMachine()
}
