// Package config is the one file that describes a venue to all of its programs.
package config

import (
	"net/netip"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/password"
	"github.com/spindle/spindle/examples/venue/internal/price"
)

// Venue is the whole file. Once it is loaded its defaults are filled in, and its paths no longer
// depend on the file's directory.
type Venue struct {
	Gateway     Gateway      `toml:"gateway"`
	Reporter    Reporter     `toml:"reporter"`
	Operator    Operator     `toml:"operator,omitempty"`
	Shards      []Shard      `toml:"shard"`
	Instruments []Instrument `toml:"instrument"`
	Traders     []Trader     `toml:"trader"`
}

// Gateway is the FIX acceptor.
type Gateway struct {
	Listen netip.AddrPort `toml:"listen"`  // By default 127.0.0.1:9878. Port 0 takes a free one.
	CompID string         `toml:"comp_id"` // By default VENUE.
	Data   string         `toml:"data"`    // The directory of its store. By default gateway.
	// Certificate and Key are PEM files. With them traders must use TLS.
	Certificate string `toml:"certificate,omitempty"`
	Key         string `toml:"key,omitempty"`
	// Patience is how long a shard may leave a request unanswered before new orders for it are
	// rejected. By default 5 seconds.
	Patience Duration `toml:"patience,omitempty"`
}

// Reporter copies the feeds into PostgreSQL.
type Reporter struct {
	Database string `toml:"database"` // A connection string.
}

// Operator has the key files for the commands that control the shards, if those have keys.
type Operator struct {
	ClientKey string `toml:"client_key,omitempty"` // Of the client exchange.Operator.
	AdminKey  string `toml:"admin_key,omitempty"`
}

// Shard is one cluster that runs the exchange. It lists the addresses of its replicas.
type Shard struct {
	Name     string           `toml:"name"` // Up to 16 small letters, digits and _. It never changes.
	Requests []netip.AddrPort `toml:"requests"`
	Feeds    []netip.AddrPort `toml:"feeds"`
	Admins   []netip.AddrPort `toml:"admins"`
}

// Instrument is something that is traded, on one shard.
type Instrument struct {
	Symbol exchange.Instrument `toml:"symbol"`
	Tick   price.Tick          `toml:"tick"`
	Shard  string              `toml:"shard"`
}

// Trader is one FIX session, and one client of every shard.
type Trader struct {
	CompID             string        `toml:"comp_id"`
	Client             uint32        `toml:"client"` // It never changes, and nothing else may use it.
	Password           password.Hash `toml:"password"`
	Key                string        `toml:"key,omitempty"` // The client's key file, if the shards have keys.
	CancelOnDisconnect bool          `toml:"cancel_on_disconnect,omitempty"`
}

// Duration is written as in "5s".
type Duration time.Duration

// UnmarshalText reads what MarshalText writes.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// MarshalText writes it as time.Duration does.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }
