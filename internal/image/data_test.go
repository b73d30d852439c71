package image

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spindle/spindle/internal/testenv"
)

func TestJournalIsNotLeftBehind(t *testing.T) {
	partition, own := t.TempDir(), JournalDisk{Serial: "S1"}
	testenv.Must(t, checkPlace(partition, JournalDisk{}, false), checkPlace(partition, JournalDisk{}, true), checkPlace(partition, own, false))
	testenv.FailsWith(t, checkPlace(partition, own, true), "would be left behind")
	testenv.Must(t, os.WriteFile(filepath.Join(partition, movedName), nil, 0o600), checkPlace(partition, own, false))
	testenv.FailsWith(t, checkPlace(partition, JournalDisk{}, false), "put [journal_disk] back")
	testenv.Must(t, checkPlace(partition, JournalDisk{}, true)) // It has been moved back.
}

// An upgraded machine that looked under another name would start empty, beside its journal.
func TestTheDataPartitionKeepsItsReleasedNames(t *testing.T) {
	if names := [...]string{nodeFolder, logFolder, movedName}; names != [...]string{"node", "logs", "journal-is-on-its-own-disk"} {
		t.Errorf("the names are now %q", names)
	}
}
