package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// resolveOutput returns the absolute path of the regular file that path names or would name.
func resolveOutput(path string) (string, error) {
	if path == "" {
		return "", errors.New("the image has no name: give one with -o")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	switch info, err := os.Stat(path); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	case err == nil && info.IsDir():
		return "", fmt.Errorf("%s is a folder: name a file in it", path)
	case err == nil && !info.Mode().IsRegular(), filepath.Dir(path) == "/dev":
		return "", fmt.Errorf("%s is no regular file: build into a file, then copy that to the device with dd", path)
	}
	if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
		return "", fmt.Errorf("cannot write in %s (choose another folder): %w", filepath.Dir(path), err)
	}
	return path, nil
}

// replaceFile fills a new file beside path, and renames it to path once it is on disk.
func replaceFile(path string, fill func(*os.File) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".spindle-*.img")
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
