package testproc

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"testing"
)

// MariaDB is a server on a Unix socket, with an empty database that its clients use.
type MariaDB struct {
	*Process
	socket string
}

// StartMariaDB starts Debian's server, without accounts or a network.
func StartMariaDB(t testing.TB) *MariaDB {
	t.Helper()
	SkipIfShort(t, "mariadbd")
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	folder := socketFolder(t)
	if err := os.Mkdir(filepath.Join(folder, "shop"), 0o700); err != nil {
		t.Fatal(err)
	}
	db := &MariaDB{socket: filepath.Join(folder, "socket")}
	db.Process = StartCommand(t, exec.Command("/usr/sbin/mariadbd", "--no-defaults", "--user="+me.Username, "--datadir="+folder,
		"--socket="+db.socket, "--skip-networking", "--skip-grant-tables", "--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M"))
	Eventually(t, "mariadbd listens", func() bool { return db.Client("-e", "select 1").Run() == nil })
	return db
}

// Client returns the command of a client, which prints each result as soon as it has it.
func (db *MariaDB) Client(args ...string) *exec.Cmd {
	return exec.Command("mariadb", append([]string{"--no-defaults", "--unbuffered", "--skip-column-names", "-S", db.socket, "shop"}, args...)...)
}
