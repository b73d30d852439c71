package appliance

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// ParseConfig reads TOML. It refuses unknown keys, and names the line of a mistake.
func ParseConfig(text []byte) (c Config, err error) {
	if len(text) > MaxConfigSize {
		return c, fmt.Errorf("a configuration may have at most %d bytes", MaxConfigSize)
	}
	err = toml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\uFEFF")))).DisallowUnknownFields().Decode(&c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		key := strings.Join(unknown.Errors[0].Key(), ".")
		return c, fmt.Errorf("line %d: unknown key %q: docs/configuration.md lists the keys", line, key)
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := bad.Position()
		return c, fmt.Errorf("line %d, column %d: %s", line, column, strings.TrimPrefix(bad.Error(), "toml: "))
	}
	return c, err
}
