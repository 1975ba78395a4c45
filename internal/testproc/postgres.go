package testproc

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// Postgres is a PostgreSQL server on a Unix socket. Its Process is the postmaster.
type Postgres struct {
	*Process
	// bin holds the server's programs, and folder its socket and its data.
	bin, folder string
}

// StartPostgres starts Debian's server. Settings are written as "name=value".
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	SkipIfShort(t, "PostgreSQL")
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(installed) == 0 {
		t.Fatal("PostgreSQL is not installed")
	}
	return startPostgres(t, installed[0], filepath.Join(installed[0], "postgres"), settings)
}

// StartCondaPostgres starts a major version of conda-forge's server, stripped as a distribution would have it.
func StartCondaPostgres(t testing.TB, version string, settings ...string) *Postgres {
	t.Helper()
	prefix := Conda(t, "postgresql="+version)
	return startPostgres(t, filepath.Join(prefix, "bin"), stripped(t, prefix, "postgres"), settings)
}

func startPostgres(t testing.TB, bin, server string, settings []string) *Postgres {
	t.Helper()
	db := &Postgres{bin: bin, folder: socketFolder(t)}
	check(t, os.Chmod(db.folder, 0o777))
	data := filepath.Join(db.folder, "data")
	run(t, db.Command("initdb", "--no-sync", "--locale=C", "--username=postgres", "-D", data))
	args := []string{"-D", data, "-h", "", "-k", db.folder}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	db.Process = StartCommand(t, withoutRoot(exec.Command(server, args...)))
	db.Ends()
	// The postmaster's children leave its process group, so only it can end them.
	t.Cleanup(func() {
		db.AssertUnharmed()
		_ = syscall.Kill(db.PID, syscall.SIGQUIT)
		Eventually(t, "PostgreSQL has ended", func() bool { return Harm(db.PID) != nil })
	})
	Eventually(t, "PostgreSQL answers", func() bool { return db.Command("pg_isready").Run() == nil })
	return db
}

// Command returns the command of one of PostgreSQL's programs, such as pgbench, set up to connect to the server.
func (db *Postgres) Command(name string, args ...string) *exec.Cmd {
	cmd := withoutRoot(exec.Command(filepath.Join(db.bin, name), args...))
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "PGHOST=" + db.folder, "PGUSER=postgres", "PGDATABASE=postgres"}
	return cmd
}

// Session opens a connection.
func (db *Postgres) Session(t testing.TB) *Session {
	t.Helper()
	return startSession(t, db.Command("psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"))
}

// withoutRoot has a command run as nobody if the test runs as root, which PostgreSQL refuses.
func withoutRoot(cmd *exec.Cmd) *exec.Cmd {
	const nobody = 65534
	cmd.Dir = "/"
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}
