package main

// These tests run -s postgres and -s mysql on real, stripped servers.

import (
	"database/sql"
	"errors"
	"flag"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"

	"pmprof/internal/testproc"
)

var allServers = flag.Bool("all-servers", false, "test the statement rules on conda-forge's PostgreSQL and MySQL too")

// database is a server, with what differs between the two families.
type database struct {
	pid, rule string
	session   func(testing.TB) *testproc.Session
	// load has two clients run the prepared statement "INSERT INTO log VALUES (?)", and returns how many they finished.
	load func(tb testing.TB, seconds int) float64
	// inStatement matches the stacks of a statement, its commit included.
	inStatement string
	// timed holds a statement that computes and one that sleeps. Each returns the seconds that it took.
	timed [2]string
	// idleRoot is the root of a session that is idle after "BEGIN; UPDATE stock SET n = 2", or "" if that has no thread.
	idleRoot string
}

func postgresDatabase(server *testproc.Postgres) database {
	const took = "SELECT extract(epoch FROM clock_timestamp() - statement_timestamp()) FROM "
	return database{
		pid: strconv.Itoa(server.PID), rule: "postgres", session: server.Session,
		load: func(tb testing.TB, seconds int) float64 {
			pgbench := server.Command("pgbench", "-n", "-M", "prepared", "-c", "2", "-T", strconv.Itoa(seconds), "-f", "-")
			pgbench.Stdin = strings.NewReader("\\set n random(1, 9)\nINSERT INTO log VALUES (:n);\n")
			output, err := pgbench.CombinedOutput()
			match := regexp.MustCompile(`actually processed: (\d+)`).FindSubmatch(output)
			if err != nil || match == nil {
				tb.Fatalf("pgbench: %v\n%s", err, output)
			}
			finished, _ := strconv.ParseFloat(string(match[1]), 64)
			return finished
		},
		inStatement: `;PostgresMain;(\[postgres\];)*(PortalRun|PortalStart|GetCachedPlan|CommitTransactionCommand)\b`,
		timed:       [2]string{took + "(SELECT count(*) FROM generate_series(1, 2000000)) AS computing", took + "pg_sleep(0.8) AS sleeping"},
		idleRoot:    "client backend;[idle in transaction] UPDATE stock SET n = ?",
	}
}

func mysqlDatabase(server *testproc.MySQL) database {
	const took = "SELECT timestampdiff(MICROSECOND, now(6), sysdate(6)) / 1e6 FROM "
	return database{
		pid: strconv.Itoa(server.PID), rule: "mysql", session: server.Session,
		load:        func(tb testing.TB, seconds int) float64 { return loadMySQL(tb, server.Socket, seconds) },
		inStatement: `;(mysql_execute_command|Prepared_statement::execute)\b`,
		timed:       [2]string{took + "(SELECT benchmark(1000000, sha2(n, 256)) AS b FROM log LIMIT 1) AS computing", took + "(SELECT sleep(0.8) AS s) AS sleeping"},
		idleRoot:    "[idle in transaction]",
	}
}

// loadMySQL uses the binary protocol, as most drivers do for a prepared statement.
func loadMySQL(tb testing.TB, socket string, seconds int) float64 {
	pool, err := sql.Open("mysql", "root@unix("+socket+")/shop")
	if err != nil {
		tb.Fatal(err)
	}
	defer pool.Close()
	insert, err := pool.Prepare("INSERT INTO log VALUES (?)")
	if err != nil {
		tb.Fatal(err)
	}
	defer insert.Close()
	var clients sync.WaitGroup
	var finished [2]int
	for client := range finished {
		clients.Go(func() {
			for end := time.Now().Add(time.Duration(seconds) * time.Second); time.Now().Before(end); finished[client]++ {
				if _, err := insert.Exec(client); err != nil {
					tb.Error(err)
					return
				}
			}
		})
	}
	clients.Wait()
	return float64(finished[0] + finished[1])
}

// databases returns a function that starts each server, by its name.
func databases() map[string]func(testing.TB) database {
	all := map[string]func(testing.TB) database{
		"PostgreSQL": func(tb testing.TB) database { return postgresDatabase(testproc.StartPostgres(tb)) },
		"MariaDB":    func(tb testing.TB) database { return mysqlDatabase(testproc.StartMariaDB(tb)) },
	}
	if !*allServers {
		return all
	}
	all["MariaDB-pool"] = func(tb testing.TB) database {
		db := mysqlDatabase(testproc.StartMariaDB(tb, "--thread-handling=pool-of-threads"))
		db.idleRoot = ""
		return db
	}
	for _, version := range []string{"13", "14", "15", "16", "17", "18"} {
		all["PostgreSQL-"+version] = func(tb testing.TB) database { return postgresDatabase(testproc.StartCondaPostgres(tb, version)) }
	}
	for _, version := range []string{"8.4", "9"} {
		all["MySQL-"+version] = func(tb testing.TB) database { return mysqlDatabase(testproc.StartMySQL(tb, version)) }
	}
	return all
}

func (db database) createTables(tb testing.TB) *testproc.Session {
	session := db.session(tb)
	session.Run("CREATE TABLE log (n int); CREATE TABLE stock (n int); INSERT INTO stock VALUES (1); INSERT INTO log VALUES (1)")
	return session
}

// profile samples the server without gdb while some work runs.
func (db database) profile(t *testing.T, work func(), args ...string) result {
	t.Helper()
	b := startSampling(t, append([]string{"-p", db.pid, "-s", db.rule, "--gdb", "none"}, args...)...)
	work()
	_ = b.Process.Signal(os.Interrupt)
	got := b.result()
	expectRun(t, got, 0, ``, `kernel engine;.*\n.*no thread was stopped`)
	return got
}

// countMatching sums the folded stacks that match all patterns.
func countMatching(folded string, patterns ...string) (sum float64) {
	lines := strings.Split(folded, "\n")
	for _, pattern := range patterns {
		lines = regexp.MustCompile(`(?m)^.*(?:`+pattern+`).*$`).FindAllString(strings.Join(lines, "\n"), -1)
	}
	for _, line := range lines {
		count, _ := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
		sum += count
	}
	return sum
}

func TestStatements(t *testing.T) {
	t.Parallel()
	for name, start := range databases() {
		t.Run(name, func(t *testing.T) {
			db := start(t)
			session := db.createTables(t)
			t.Run("prepared", db.testPreparedStatements)
			t.Run("shares", func(t *testing.T) { db.testShares(t, session) })
			t.Run("stall", db.testStall)
		})
	}
}

func (db database) testPreparedStatements(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "load.pmprof")
	got := db.profile(t, func() { db.load(t, 2) }, "--save", saved, "-f", "folded")
	inside := countMatching(got.stdout, db.inStatement)
	carrying := countMatching(got.stdout, db.inStatement, `INSERT INTO log VALUES \(\?\);`)
	// A client also sends a few statements of its own.
	lacking := countMatching(got.stdout, db.inStatement, `\[(no statement|statement unknown|idle in transaction)\]`)
	t.Logf("of %v samples inside a statement, %v carry the INSERT and %v none\n%s", inside, carrying, lacking, got.stderr)
	if carrying < 0.9*inside || lacking > 0.01*inside || inside == 0 {
		t.Errorf("the profile is\n%s", got.stdout)
	}
	expectRun(t, run(t, "report", saved, "-s", db.rule, "-f", "activity"), 0, `blocked\n(?s:.*)%.*INSERT INTO log VALUES \(\?\)\n`, ``)
}

func (db database) testShares(t *testing.T, session *testproc.Session) {
	var took [2]float64
	got := db.profile(t, func() {
		// The statements are long, since their own clocks miss the parsing before and the reply after.
		for took[0]+took[1] < 2 {
			for i, statement := range db.timed {
				seconds, err := strconv.ParseFloat(session.Run(statement), 64)
				if err != nil {
					t.Fatal(err)
				}
				took[i] += seconds
			}
		}
	}, "-F", "499")
	computing, sleeping := countMatching(got.stdout, `AS computing;`), countMatching(got.stdout, `AS sleeping;`)
	share, want := 100*computing/(computing+sleeping), 100*took[0]/(took[0]+took[1])
	t.Logf("the computing statement has %.1f%% of %v samples, and took %.1f%% of the time", share, computing+sleeping, want)
	if computing == 0 || math.Abs(share-want) > 3 {
		t.Errorf("that is more than 3 points off\n%s", got.stderr)
	}
}

// testStall has each engine find a blocked statement, and the idle session that blocks it.
func (db database) testStall(t *testing.T) {
	holder, waiter := db.session(t), db.session(t)
	pids := db.pid
	if db.rule == "postgres" { // The gdb engine would start a gdb for each of the server's processes.
		pids = holder.Run("SELECT pg_backend_pid()") + "," + waiter.Run("SELECT pg_backend_pid()")
	}
	holder.Run("BEGIN; UPDATE stock SET n = 2")
	waiter.Send("UPDATE stock SET n = n + 1")
	engines := []string{"kernel", "snapshot"}
	if *allServers {
		engines = append(engines, "gdb")
	}
	for _, engine := range engines {
		var got result
		// The waiter's statement may not have reached the server yet.
		for tries := 0; tries < 5 && got.status == 0 && !strings.Contains(got.stdout, "n + ?;"); tries++ {
			got = run(t, "dump", "-p", pids, "-s", db.rule, "--engine", engine, "-f", "folded")
		}
		if expectRun(t, got, 0, `UPDATE stock SET n = n \+ \?;`, engine+` engine`); db.idleRoot != "" {
			expectRun(t, got, 0, `(?m)^`+regexp.QuoteMeta(db.idleRoot)+`;`, ``)
		}
	}
	holder.Run("COMMIT")
	waiter.Wait()
}

func TestHintAtAMastersWorkers(t *testing.T) {
	t.Parallel()
	master := testproc.Start(t, "/bin/sh", "-c", "(sleep 600; true) & echo ready; wait")
	pid := strconv.Itoa(master.PID)
	expectRun(t, run(t, "dump", "-p", pid, "--gdb", "none"), 0, ``, `sh \(\d+\) has 1 worker; add --children`)
	for _, args := range [][]string{{"--children"}, {"-s", "postgres"}} {
		got := run(t, append([]string{"dump", "-p", pid, "--gdb", "none"}, args...)...)
		if strings.Contains(got.stderr, "add --children") || strings.Contains(got.stderr, " 1 sample,") || got.status != 0 {
			t.Errorf("%v: %s", args, got.stderr)
		}
	}
}

// BenchmarkStatementThroughput gives a server's throughput under the rule, as a share of that under pmprof alone.
// Two runs of pmprof take turns, since the machine's speed drifts. One that is suspended has let go of the server.
func BenchmarkStatementThroughput(b *testing.B) {
	const turns = 30
	for name, start := range databases() {
		b.Run(name, func(b *testing.B) {
			db := start(b)
			db.createTables(b)
			runs := [2]*os.Process{db.startRecording(b), db.startRecording(b, "-s", db.rule)}
			db.load(b, 2) // Their start is not what is measured.
			var finished [2]float64
			for turn := range 2 * turns * b.N {
				withRule := (turn + turn/2) % 2 // The order is without, with, with, without.
				if err := errors.Join(runs[1-withRule].Signal(syscall.SIGTSTP), runs[withRule].Signal(syscall.SIGCONT)); err != nil {
					b.Fatal(err)
				}
				time.Sleep(200 * time.Millisecond)
				finished[withRule] += db.load(b, 1)
			}
			b.ReportMetric(100*finished[1]/finished[0], "%kept")
		})
	}
}

func (db database) startRecording(b *testing.B, args ...string) *os.Process {
	pmprof := exec.Command(testproc.Pmprof(b), append([]string{"record", "-p", db.pid, "--children", "--gdb", "none"}, args...)...)
	if err := pmprof.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		_ = errors.Join(pmprof.Process.Signal(syscall.SIGCONT), pmprof.Process.Signal(os.Interrupt))
		if err := pmprof.Wait(); err != nil {
			b.Error(err)
		}
	})
	return pmprof.Process
}
