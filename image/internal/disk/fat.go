package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
)

func writeFAT(image *os.File, start, size int64, label string, files []File) error {
	volume, err := fat32.Create(file.New(image, false), size, start, sectorSize, label, false)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := addFile(volume, f); err != nil {
			return fmt.Errorf("%s: %w", f.Path, err)
		}
	}
	return fixParentEntries(image, start+int64(volume.DataStart()), volume.BytesPerCluster())
}

func addFile(volume *fat32.FileSystem, f File) error {
	if dir := path.Dir(f.Path); dir != "." {
		if err := volume.Mkdir("/" + dir); err != nil {
			return err
		}
	}
	out, err := volume.OpenFile("/"+f.Path, os.O_CREATE|os.O_RDWR)
	if err != nil {
		return err
	}
	_, err = out.Write(f.Data)
	return errors.Join(err, out.Close())
}

// A FAT directory is a list of 32-byte entries. A subdirectory's second entry is "..".
const (
	entrySize     = 32
	attributesAt  = 11
	clusterHighAt = 20
	clusterLowAt  = 26
	isDirectory   = 0x10
	rootCluster   = 2 // The first of the data area.
)

// fixParentEntries points ".." of the top-level folders at cluster 0, which is how FAT names the
// root. go-diskfs writes the root's real cluster, and fsck takes that for damage. The few names
// that an image has fit in the root's first cluster.
func fixParentEntries(image *os.File, dataArea int64, clusterSize int) error {
	root := make([]byte, clusterSize)
	if _, err := image.ReadAt(root, dataArea); err != nil {
		return err
	}
	for entry := range slices.Chunk(root, entrySize) {
		if entry[attributesAt]&isDirectory == 0 {
			continue
		}
		cluster := int64(binary.LittleEndian.Uint16(entry[clusterHighAt:]))<<16 | int64(binary.LittleEndian.Uint16(entry[clusterLowAt:]))
		parent := dataArea + (cluster-rootCluster)*int64(clusterSize) + entrySize
		if _, err := image.WriteAt([]byte{0, 0}, parent+clusterLowAt); err != nil {
			return err
		}
	}
	return nil
}
