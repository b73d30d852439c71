package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// The limits of a file.
const (
	MaxSize        = 4 << 20
	MaxShards      = 64
	MaxReplicas    = 16 // Of one shard.
	MaxInstruments = 20_000
	MaxTraders     = 1000
	MaxLinks       = 4096 // Traders times shards. Each has sockets in the gateway, and a thread while it is busy.
)

// Load reads and checks a file. It opens none of the files that it names, since each program needs only its own.
func Load(path string) (*Venue, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("configuration: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("configuration: %w", err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	v, err := parse(text, dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return v, nil
}

func parse(text []byte, dir string) (*Venue, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("it has more than %d MiB, which is the most for a configuration", MaxSize>>20)
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not text in UTF-8: save the file in that encoding", i+1)
		}
	}
	v := &Venue{Gateway: Gateway{
		Listen: netip.MustParseAddrPort("127.0.0.1:9878"), CompID: "VENUE", Data: "gateway", Patience: Duration(5 * time.Second),
	}}
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(v); err != nil {
		return nil, locate(err)
	}
	if err := cmp.Or(v.Gateway.check(), v.checkShards(), v.checkInstruments(), v.checkTraders()); err != nil {
		return nil, err
	}
	v.resolve(dir)
	return v, nil
}

// locate gives a decoder's error its line. It never quotes that line, which may have a secret.
func locate(err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("line %d: there is no key %.80q: see the keys in README.md", line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	bad, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	line, _ := bad.Position()
	message := strings.TrimPrefix(bad.Error(), "toml: ")
	if strings.HasPrefix(message, "cannot ") { // These go on to name Go's types.
		message = "this is the wrong kind of value or table for its key: see the example in README.md"
	}
	return fmt.Errorf("line %d: %.300s", line, message)
}

func (v *Venue) resolve(dir string) {
	paths := []*string{&v.Gateway.Data, &v.Gateway.Certificate, &v.Gateway.Key, &v.Operator.ClientKey, &v.Operator.AdminKey}
	for i := range v.Traders {
		paths = append(paths, &v.Traders[i].Key)
	}
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
}
