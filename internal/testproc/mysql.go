package testproc

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"testing"
)

// MySQL is a MySQL or MariaDB server, without accounts or a network. Its clients use the empty database "shop".
type MySQL struct {
	*Process
	// Socket is the path of its Unix socket.
	Socket string
}

// StartMariaDB starts Debian's server, with further options such as "--thread-handling=pool-of-threads".
func StartMariaDB(t testing.TB, options ...string) *MySQL {
	t.Helper()
	SkipIfShort(t, "mariadbd")
	return startMySQL(t, "/usr/sbin/mariadbd", socketFolder(t), append([]string{"--innodb-log-file-size=4M"}, options...))
}

// StartMySQL starts a version of conda-forge's server, such as "8.4", stripped as a distribution would have it.
func StartMySQL(t testing.TB, version string, options ...string) *MySQL {
	t.Helper()
	prefix := Conda(t, "mysql-server="+version)
	server := stripped(t, prefix, "mysqld")
	options = append([]string{"--basedir=" + prefix, "--innodb-redo-log-capacity=8M"}, options...)
	// Creating the system tables takes seconds, so the environment keeps them.
	empty := createOnce(t, filepath.Join(prefix, "empty-data"), func(path string) {
		run(t, exec.Command(server, slices.Concat(serverOptions(t, path), options[:2], []string{"--initialize-insecure"})...))
	})
	folder := socketFolder(t)
	check(t, os.CopyFS(folder, os.DirFS(empty)))
	return startMySQL(t, server, folder, append([]string{"--mysqlx=off", "--skip-log-bin", "--performance-schema=off"}, options...))
}

func startMySQL(t testing.TB, server, folder string, options []string) *MySQL {
	t.Helper()
	db := &MySQL{Socket: filepath.Join(folder, "socket")}
	args := slices.Concat(serverOptions(t, folder), []string{"--socket=" + db.Socket, "--skip-networking", "--skip-grant-tables"}, options)
	db.Process = StartCommand(t, exec.Command(server, args...))
	Eventually(t, "the server listens", func() bool {
		_, err := os.Stat(db.Socket)
		return err == nil && exec.Command("mariadb", "--no-defaults", "-S", db.Socket, "-e", "create database if not exists shop").Run() == nil
	})
	return db
}

func serverOptions(t testing.TB, folder string) []string {
	t.Helper()
	me, err := user.Current()
	check(t, err)
	return []string{"--no-defaults", "--user=" + me.Username, "--datadir=" + folder, "--innodb-buffer-pool-size=16M"}
}

// Client returns the command of a client, which prints each result as soon as it has it.
func (db *MySQL) Client(args ...string) *exec.Cmd {
	return exec.Command("mariadb", append([]string{"--no-defaults", "--unbuffered", "--skip-column-names", "-S", db.Socket, "shop"}, args...)...)
}

// Session opens a connection.
func (db *MySQL) Session(t testing.TB) *Session {
	t.Helper()
	return startSession(t, db.Client())
}
