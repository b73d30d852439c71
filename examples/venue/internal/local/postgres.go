package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const databaseUser = "venue"

// PostgresPrograms returns the directory of PostgreSQL's server: Debian's newest, or else the one on the PATH.
func PostgresPrograms() (string, error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // The pattern is well formed.
	if len(found) > 0 {
		return filepath.Dir(slices.MaxFunc(found, func(a, b string) int { return cmp.Compare(debianVersion(a), debianVersion(b)) })), nil
	}
	initdb, err := exec.LookPath("initdb")
	if err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
	}
	if err != nil {
		return "", errors.New("PostgreSQL's server is not installed: run `apt install postgresql`, or put its initdb on the PATH")
	}
	return filepath.Dir(initdb), nil
}

func debianVersion(initdb string) float64 {
	version, _ := strconv.ParseFloat(filepath.Base(filepath.Dir(filepath.Dir(initdb))), 64) // Or 0, the oldest.
	return version
}

// postgresUser returns nil unless we are root, as whom PostgreSQL refuses to run.
func postgresUser(dir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return nil, errors.New("PostgreSQL does not run as root, and there is no user postgres or nobody: run the venue as another user")
		}
	}
	var c syscall.Credential
	if _, err := fmt.Sscan(account.Uid+" "+account.Gid, &c.Uid, &c.Gid); err != nil {
		return nil, err
	}
	for above := dir; above != "/"; above = filepath.Dir(above) {
		var stat syscall.Stat_t
		if syscall.Stat(above, &stat) == nil && stat.Mode&syscall.S_IXOTH == 0 && stat.Uid != c.Uid {
			return nil, fmt.Errorf("PostgreSQL must run as the user %s, who may not enter %s: use a directory such as /var/tmp/venue, or run the venue as another user than root", account.Username, above)
		}
	}
	return &c, nil
}

func (v *Venue) newPostgres() (*Process, error) {
	programs, err := PostgresPrograms()
	if err != nil {
		return nil, err
	}
	data := v.path(postgresDir, "data")
	p := v.newProcess("postgres", "database system is ready to accept connections")
	p.command = []string{
		filepath.Join(programs, "postgres"), "-D", data, "-h", "127.0.0.1", "-p", strconv.Itoa(int(v.plan.Front.port(1).Port())),
		"-c", "unix_socket_directories=", "-c", "dynamic_shared_memory_type=mmap", // Nothing outside its directory.
	}
	p.quit, p.orphaned = syscall.SIGINT, syscall.SIGQUIT // Its fast shutdown, and its immediate one.
	p.afterKill = func(pid int) { removeSegment(data, pid) }
	p.user, err = postgresUser(v.dir)
	return p, err
}

func (v *Venue) startPostgres(ctx context.Context) error {
	if !exists(v.path(postgresDir, "data")) {
		if err := v.initPostgres(ctx); err != nil {
			return err
		}
	}
	return v.Postgres.Start(ctx)
}

// initPostgres makes the database under another name, so that half of one is never taken for it.
func (v *Venue) initPostgres(ctx context.Context) error {
	p, fresh, secret := v.Postgres, v.path(postgresDir, "new"), v.path(postgresDir, "password")
	err := errors.Join(os.RemoveAll(fresh), os.RemoveAll(secret), os.MkdirAll(v.path(postgresDir), 0o700), os.WriteFile(secret, []byte(v.plan.DatabasePassword), 0o600))
	if err == nil && p.user != nil {
		err = errors.Join(os.Lchown(secret, int(p.user.Uid), int(p.user.Gid)), os.Lchown(v.path(postgresDir), int(p.user.Uid), int(p.user.Gid)))
	}
	if err == nil {
		err = execute(ctx, p.user, filepath.Join(filepath.Dir(p.command[0]), "initdb"), "--pgdata", fresh, "--username", databaseUser,
			"--pwfile", secret, "--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C")
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(secret), os.Rename(fresh, v.path(postgresDir, "data")))
}

// removeSegment frees the System V shared memory of a server that was killed, which would otherwise
// stay until it starts again. The seventh line of its lock file has the key and the id.
func removeSegment(data string, pid int) {
	text, _ := os.ReadFile(filepath.Join(data, "postmaster.pid")) // Then there are no lines.
	lines := strings.Split(string(text), "\n")
	if len(lines) < 7 {
		return
	}
	var key, id int
	if _, err := fmt.Sscan(lines[6], &key, &id); err != nil {
		return
	}
	var segment unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(id, unix.IPC_STAT, &segment); err == nil && int(segment.Cpid) == pid {
		_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) // It is only some bytes.
	}
}
