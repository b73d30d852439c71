package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Go lets a nested module import its parent's internal packages, which a user's own module could
// not. Every file is read, whatever its build tags, and tests too.
func TestOnlyPublicPackagesOfSpindleAreImported(t *testing.T) {
	const spindle = "github.com/spindle/spindle/"
	seen := 0
	err := filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		if entry != nil && entry.Name() == "venue-data" { // It has folders that we may not read.
			return filepath.SkipDir
		}
		if err != nil || filepath.Ext(name) != ".go" {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			path, inSpindle := strings.CutPrefix(strings.Trim(spec.Path.Value, "\"`"), spindle)
			if !inSpindle || strings.HasPrefix(path, "examples/venue/") {
				continue
			}
			if seen++; slices.Contains(strings.Split(path, "/"), "internal") {
				t.Errorf("%s imports %s: use a public package, or improve one", name, path)
			}
		}
		return nil
	})
	if err != nil || seen == 0 {
		t.Fatalf("saw %d imports of Spindle: %v", seen, err)
	}
}
