//go:build linux

package stored

import (
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"hash/crc32"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/spindle/spindle/internal/image/settings"
	"github.com/spindle/spindle/internal/image/slots"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

// newer is a version that no format has reached. These tests put it into the files of the first
// generation, with their checksums mended, as a later build might have written them. An access list's
// signature is not mended, since its version is read before that.
const newer = 9

func firstGeneration(t *testing.T) generation {
	testenv.Slow(t)
	t.Parallel()
	return generations(t)[0]
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// wantRefusal wants the file or peer, the format, both versions and the cure.
func wantRefusal(t *testing.T, err error, subject, format string) {
	t.Helper()
	text := fmt.Sprint(err)
	words := regexp.MustCompile(fmt.Sprintf(`%s.* %s format %d, and this build reads up to format \d+: use the newer Spindle`, regexp.QuoteMeta(subject), format, newer))
	if !words.MatchString(text) || strings.Contains(text, "damaged") {
		t.Errorf("got %q, and want %s", text, words)
	}
}

// An edit makes a file newer.
type edit func(t *testing.T, file []byte) []byte

// after replaces the digit after a prefix.
func after(prefix string) edit {
	return func(t *testing.T, file []byte) []byte {
		at := bytes.Index(file, []byte(prefix))
		if at < 0 {
			t.Fatalf("there is no %q", prefix)
		}
		file[at+len(prefix)] = '0' + newer
		return file
	}
}

// resealed mends the checksum in a text's last line.
func resealed(e edit) edit {
	return func(t *testing.T, file []byte) []byte {
		lines, _, _ := bytes.Cut(e(t, file), []byte("crc32c "))
		return fmt.Appendf(lines, "crc32c %08x\n", crc32.Checksum(lines, castagnoli))
	}
}

func newerIdentity(copies ...int) edit {
	return func(t *testing.T, file []byte) []byte {
		for _, i := range copies {
			lines, checksum, _ := bytes.Cut(after("spindle-identity ")(t, file[i*4096:]), []byte("\ncrc32c "))
			copy(checksum, fmt.Sprintf("%08x", crc32.Checksum(lines, castagnoli)))
		}
		return file
	}
}

func newerSegment(_ *testing.T, file []byte) []byte {
	le.PutUint32(file[8:], newer)
	le.PutUint32(file[60:], crc32.Checksum(file[:60], castagnoli))
	return file
}

// newerLayout changes the first record of the segment's last batch.
func newerLayout(_ *testing.T, file []byte) []byte {
	salt, at := file[32:40], len(file)-4096
	for !bytes.Equal(file[at+8:at+16], salt) {
		at -= 4096
	}
	batch, seed := file[at:], le.Uint32(salt[4:])
	le.PutUint16(batch[64+6:], newer)
	le.PutUint32(batch[4:], crc32.Update(seed, castagnoli, batch[64:][:le.Uint32(batch[28:])]))
	le.PutUint32(batch, crc32.Update(seed, castagnoli, batch[4:64]))
	return file
}

func withSHA256(body []byte) []byte {
	sum := sha256.Sum256(body)
	return slices.Concat(body, sum[:])
}

func newerSnapshot(_ *testing.T, file []byte) []byte {
	le.PutUint64(file[8:], newer)
	return withSHA256(file[:len(file)-sha256.Size])
}

// newerExchange knows the exchange's part by its format, two numbers, and the first order's instrument.
func newerExchange(t *testing.T, file []byte) []byte {
	state, err := zstd.DecodeTo(nil, file[32:len(file)-sha256.Size])
	must(t, err)
	at := len(state) - 32
	for le.Uint64(state[at:]) != 1 || !bytes.HasPrefix(state[at+24:], []byte("AAA\x00")) {
		at--
	}
	le.PutUint64(state[at:], newer)
	return withSHA256(slices.Concat(file[:32], zstd.EncodeTo(nil, state)))
}

func newerClusterState(t *testing.T, file []byte) []byte {
	for one := range slices.Chunk(file, 64<<10) {
		le.PutUint32(one[4:], crc32.Checksum(after(`"format":`)(t, one[8:][:le.Uint32(one)]), castagnoli))
	}
	return file
}

func newerKeyFile(_ *testing.T, file []byte) []byte {
	at := bytes.Index(file, []byte("-----BEGIN SPINDLE LIST"))
	list, _ := pem.Decode(file[at:])
	list.Bytes[15] = '0' + newer
	return append(file[:at], pem.EncodeToMemory(list)...)
}

// match returns a file that fits a pattern, counting from the last.
func (all files) match(t *testing.T, pattern string, back int) string {
	t.Helper()
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(p string) bool {
		fits, _ := path.Match(pattern, p)
		return !fits
	})
	if len(paths) <= back {
		t.Fatalf("only %v fit %s", paths, pattern)
	}
	return paths[len(paths)-1-back]
}

func wantUnchanged(t *testing.T, dir string, before files, except string) {
	t.Helper()
	now := filesIn(t, dir)
	for _, name := range slices.Concat(slices.Collect(maps.Keys(now)), slices.Collect(maps.Keys(before))) {
		if name != except && ((now[name] == nil) != (before[name] == nil) || !bytes.Equal(now[name], before[name])) {
			t.Fatalf("%s has changed", name)
		}
	}
}

func TestNewerFilesAreRefusedByName(t *testing.T) {
	g := firstGeneration(t)
	const (
		run, runMember = "run", "run b"
		verify         = "journal verify $DIR"
		repair         = "journal repair $DIR --accept-loss"
		restore        = "restore $DIR --data $NEW"
		backup         = "backup $DIR --admin $ADMIN"
	)
	lone, keys := spindle.start(t, g.unpack(t, "lone")), g.unpack(t, "test-keys")
	for name, c := range map[string]struct {
		folder, file string
		back         int
		format       string
		edit         edit
		commands     []string
	}{
		"identity":             {"lone", "identity", 0, "journal", newerIdentity(0, 1), []string{run, verify, repair, restore}},
		"its first copy":       {"lone", "identity", 0, "journal", newerIdentity(0), []string{run, repair}},
		"its second copy":      {"lone", "identity", 0, "journal", newerIdentity(1), []string{run, repair}},
		"segment":              {"lone", "journal/*.segment", 1, "journal", newerSegment, []string{run, verify, repair, restore}},
		"spare":                {"lone", "journal/*.segment", 0, "journal", newerSegment, []string{run, repair}},
		"input":                {"lone", "journal/*.segment", 1, "message layout", newerLayout, []string{run, "journal replay $DIR"}},
		"snapshot":             {"lone", "snapshots/*", 0, "snapshot", newerSnapshot, []string{run, verify, repair, restore}},
		"exchange":             {"lone", "snapshots/*", 0, "exchange", newerExchange, []string{run}},
		"skips":                {"almanac", "skipped", 0, "skip list", resealed(after("spindle-skipped ")), []string{run, verify, restore}},
		"archive":              {"archive", "spindle-archive", 0, "archive", resealed(after("spindle-archive ")), []string{restore, backup}},
		"cluster state":        {"cluster", "b/cluster/state", 0, "cluster state", newerClusterState, []string{runMember}},
		"a member's segment":   {"cluster", "b/journal/*.segment", 1, "journal", newerSegment, []string{runMember}},
		"a member's snapshot":  {"cluster", "b/snapshots/*", 0, "snapshot", newerSnapshot, []string{runMember}},
		"a stored access list": {"cluster", "b/access-*", 0, "access list", after("spindle-access-"), []string{runMember}},
		"authority":            {"test-keys", "authority.json", 0, "authority", after(`"format": `), []string{"keys add client 9 --dir $DIR"}},
		"a node's key":         {"test-keys", "node-*", 0, "access list", newerKeyFile, []string{"run --data $NEW --node-key $FILE"}},
		"an operator's key":    {"test-keys", operatorKey, 0, "access list", newerKeyFile, []string{"status --admin $ADMIN --key $FILE"}},
		"a client's key":       {"test-keys", clientKey, 0, "client key", after("spindle-client-key-"), []string{"call GetOrders {} --to $TO --key $FILE"}},
	} {
		t.Run(name, func(t *testing.T) {
			all := g.files(t, c.folder)
			file := all.match(t, c.file, c.back)
			all[file] = c.edit(t, all[file])
			dir := all.writeTo(t, t.TempDir())
			n := namesOf(lone, names{"DIR": dir, "FILE": filepath.Join(dir, file), "NEW": filepath.Join(t.TempDir(), "new")})
			subject, except, p := n["FILE"], "", spindle
			if c.folder == "almanac" {
				p = almanac
			} else if name == "input" {
				subject = "input "
			}
			for _, command := range c.commands {
				var err error
				switch args := n.expand(command); {
				case command == run:
					err = p.node(t, dir, "").Start()
				case command == runMember:
					holdMemberAddrs(t)
					if err = member(t, dir, keys, "b").Start(); name != "cluster state" {
						except = "b/cluster/state" // It counts every start.
					}
				case args[0] == run:
					err = p.node(t, args[2], "", args[3:]...).Start()
				default:
					_, err = p.try(t, args...)
				}
				wantRefusal(t, err, subject, c.format)
				wantUnchanged(t, dir, all, except)
			}
		})
	}
}

func TestRotInOneCopyOfTheIdentityIsNoNewerFormat(t *testing.T) {
	all := firstGeneration(t).files(t, "lone")
	after("spindle-identity ")(t, all["identity"])
	spindle.start(t, all.writeTo(t, t.TempDir()))
}

func TestRotInTheNumberOfASealedTextIsNoNewerFormat(t *testing.T) {
	g := firstGeneration(t)
	restore := func(p program, folder, file, prefix string) error {
		all := g.files(t, folder)
		after(prefix)(t, all[file])
		_, err := p.try(t, "restore", all.writeTo(t, t.TempDir()), "--data", filepath.Join(t.TempDir(), "new"))
		return err
	}
	if err := restore(almanac, "almanac", "skipped", "spindle-skipped "); !strings.Contains(fmt.Sprint(err), "damaged") {
		t.Errorf("a list of skips: %v", err)
	}
	must(t, restore(spindle, "archive", "spindle-archive", "spindle-archive ")) // A restore needs nothing of the marker.
}

func TestANewerPlaceIsRefusedByName(t *testing.T) {
	place := firstGeneration(t).read(t, "place")
	end := len(place) - crc32.Size
	le.PutUint16(place[4:], newer)
	le.PutUint32(place[end:], crc32.Checksum(place[:end], castagnoli))
	_, err := client.Resume(t.Context(), client.Options{}, place)
	wantRefusal(t, err, "the saved place", "place")
}

func TestNewerSettingsAndBootEntriesAreRefusedByName(t *testing.T) {
	all := firstGeneration(t).files(t, "machine")
	record := all["config/changed.1"]
	sum := sha256.Sum256(after(`"format":`)(t, record[sha256.Size+4:][:le.Uint32(record[sha256.Size:])]))
	copy(record, sum[:])
	after(`"format":`)(t, all["boot/loader/entries/spindle-b+1.conf"])
	dir := all.writeTo(t, t.TempDir())

	store, err := settings.Open(volume(filepath.Join(dir, "config")), flashed, false)
	wantRefusal(t, err, "changed.1", "settings")
	wantRefusal(t, store.Propose(proposed, true), "changed.1", "settings")

	both, err := slots.Open(volume(filepath.Join(dir, "boot")), "spindle-a.conf")
	wantRefusal(t, err, "spindle-b+1.conf", "boot entry")
	wantRefusal(t, both.Install([]byte("third build"), trialTerms), "spindle-b+1.conf", "boot entry")
	wantUnchanged(t, dir, all, "")
}
