package drivers

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/ulikunitz/xz"
)

// Read returns the module's code from the kernel's module folder, decompressed, so that booting
// does not have to.
func (m Module) Read(dir fs.FS) ([]byte, error) {
	data, err := fs.ReadFile(dir, m.Path)
	if err != nil {
		return nil, err
	}
	switch path.Ext(m.Path) {
	case ".ko":
		return data, nil
	case ".xz":
		reader, err := xz.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(reader)
	default:
		return nil, fmt.Errorf("%s is compressed in an unknown way", m.Path)
	}
}
