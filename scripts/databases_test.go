package scripts

import (
	"strings"
	"testing"

	"pmprof/stacks"
)

func TestSQLShape(t *testing.T) {
	for dialect, cases := range map[string]map[string]string{
		"postgres": {
			"UPDATE t1 SET a = a + -4711 WHERE id = 7;":                          "UPDATE t1 SET a = a + ? WHERE id = ?",
			"select a-1, 1.5e-3, .5, $2, 0x1F\n\tfrom \"t 9\"":                   `select a-?, ?, ?, ?, ? from "t 9"`,
			`select 'it''s', E'a\'secret', 'c:\', x'1f', tab2.col3`:              "select ?, ?, ?, ?, tab2.col3",
			"/* user 12 */ select $$se'cret$$, $a$ $$ $a$ -- 12\n;":              "select ?, ?",
			"select 1 where a in (1, 2,3) and b = any(array['x'])":               "select ? where a in (...) and b = any(array[...])",
			"insert into t values (1, now()), (2, now()) on conflict do nothing": "insert into t values (?, now()) on conflict do nothing",
			"insert into t values (1, 'a'), (2, 'b'), (3, 'cut sec":              "insert into t values (?, ?)",
			"select 1 where a in (1, 2,":                                         "select ? where a in (...",
			"do $x$ cut secret":                                                  "do ?",
		},
		"mysql": {
			"SELECT `c 1` FROM t WHERE a = \"se\\\"cret\" AND b = 'it\\'s' # 5": "SELECT `c 1` FROM t WHERE a = ? AND b = ?",
			"select 5--3, $a$ -- 'x\n, 'cut\\":                                  "select ?-?, $a$ , ?",
		},
	} {
		for statement, want := range cases {
			expect(t, statement, sqlShape(statement, sqlDialects[dialect]), want)
		}
	}
}

func FuzzSQLShapeHidesAString(f *testing.F) {
	f.Add("it's", uint8(200))
	f.Add("\\' -- \xff", uint8(9))
	f.Fuzz(func(t *testing.T, text string, cut uint8) {
		for dialect, next := range sqlDialects {
			_ = sqlShape(text, next)
			quoted := strings.ReplaceAll(text, "'", "''")
			if dialect == "mysql" {
				quoted = strings.ReplaceAll(quoted, `\`, `\\`)
			}
			literal := "'" + quoted + "'"
			expect(t, dialect, sqlShape("select "+literal[:min(1+int(cut), len(literal))], next), "select ?")
		}
	})
}

func TestPostgresRule(t *testing.T) {
	rules := load(t, "postgres")
	for title, want := range map[string]string{
		"postgres: 15/main: alice shop 10.0.0.7(41522) SELECT":     "client backend;SELECT ?",
		"postgres: checkpointer shop ::1(5) idle":                  "client backend;[no statement]",
		"postgres: alice shop [local] idle in transaction":         "client backend;[no statement]",
		"postgres: 15/main: parallel worker for PID 77 SELECT":     "parallel worker;SELECT ?",
		"postgres: autovacuum worker shop":                         "autovacuum worker",
		"postgres: logical replication launcher ":                  "logical replication launcher",
		"postgres: 15/main: background writer":                     "background writer",
		"postgres: startup recovering 000000010000000000000003":    "startup",
		"postgres: walsender bob 10.0.0.8(4) streaming 0/3000148":  "walsender",
		"/usr/lib/postgresql/15/bin/postgres -D /var/lib/postgres": "postmaster",
	} {
		round := roundOf("PostmasterMain")
		round.Samples[0].Thread = &stacks.Thread{Title: title}
		if strings.HasSuffix(title, "SELECT") {
			round.Samples[0].Vars = map[string]string{"sql": "SELECT 5;"}
		}
		expect(t, title, apply(t, rules, round), want+";PostmasterMain")
	}
}

// rootsOf applies a rule to one sample with values, given as "name=value,name=value".
func rootsOf(t *testing.T, rules *Rules, title, stack, values string) string {
	round := roundOf(stack)
	sample := &round.Samples[0]
	sample.Thread = &stacks.Thread{Title: title}
	sample.Vars = map[string]string{}
	for pair := range strings.SplitSeq(values, ",") {
		name, value, _ := strings.Cut(pair, "=")
		sample.Vars[name] = value
	}
	return strings.TrimSuffix(apply(t, rules, round), ";"+stack)
}

func TestPostgresRuleBetweenMessages(t *testing.T) {
	rules := load(t, "postgres")
	for _, c := range [][3]string{
		{"CommitTransactionCommand;fdatasync", "last_sql=INSERT 1,transaction=1,block=0", "INSERT ?"},
		{"ReadyForQuery;send", "last_sql=SELECT 1,transaction=0,block=0", "SELECT ?"},
		{"ReadyForQuery;send", "last_sql=,transaction=0,block=0", "[no statement]"},
		{"pq_getbyte", "last_sql=INSERT 1,transaction=1,block=0", "INSERT ?"}, // It waits for the Sync.
		{"pq_getbyte", "last_sql=UPDATE 1,transaction=1,block=1", "[idle in transaction] UPDATE ?"},
		{"pq_getbyte", "last_sql=COMMIT,transaction=0,block=0", "[no statement]"},
		{"pq_getbyte;ProcessNotifyInterrupt;CommitTransactionCommand", "last_sql=LISTEN a,transaction=1,block=0", "[no statement]"},
		// The last statement cannot be read on every version.
		{"pq_getbyte", "transaction=1,block=1", "[idle in transaction]"},
		{"CommitTransactionCommand", "transaction=1,block=0", "[statement unknown]"},
		{"PortalRun", "", "[statement unknown]"},
	} {
		for _, title := range []string{"postgres: alice shop [local] idle", "postgres -D data"} {
			expect(t, c[0]+" with "+c[1], rootsOf(t, rules, title, "PostmasterMain;PostgresMain;"+c[0], c[1]), "client backend;"+c[2])
		}
	}
}

func TestMySQLRule(t *testing.T) {
	rules := load(t, "mysql")
	for _, c := range [][3]string{
		{"do_command;dispatch_command", "sql=SELECT 1,transaction=1", "SELECT ?"},
		{"do_command;dispatch_command", "sql=,transaction=1", "[no statement]"},
		{"do_command;dispatch_command", "", "[statement unknown]"},
		{"do_command;poll", "sql=,transaction=1", "[idle in transaction]"},
		{"do_command;poll", "sql=,transaction=-1", "[no statement]"},
		{"srv_master_thread", "sql=,transaction=0", "[no statement]"},
	} {
		expect(t, c[0]+" with "+c[1], rootsOf(t, rules, "", c[0], c[1]), c[2])
	}
}

func TestBuiltinRulesWorkWithTheCapturesOfEarlierRecordings(t *testing.T) {
	earlier := []stacks.Capture{{Name: "sql", Expression: "(char *) debug_query_string"}}
	rules := load(t, "postgres", `capture("own", "", "1") function stack(s) return s end`)
	for _, c := range rules.Captures() {
		if rules.CanDoWith(earlier, c) != (c.Name != "own") || rules.CanDoWith(nil, c) {
			t.Errorf("wrong for %s", c.Name)
		}
	}
}

func TestJSONEncode(t *testing.T) {
	encode := func(value string) *Rules {
		return load(t, "function stack(s) local cycle = {}; cycle[1] = cycle; return json.encode("+value+") end")
	}
	for value, want := range map[string]string{
		`{b = {1, 2.5, "x"}, a = true, [4000001] = {}}`: `{"4000001":{},"a":true,"b":[1,2.5,"x"]}`,
		`{"f<int>\n\255", 2^53, 0/0}`:                   `["f<int>\n\ufffd",9007199254740992,null]`,
		`{"a", count = 3}`:                              `{"1":"a","count":3}`,
		`{1, nil, 3}`:                                   `{"1":1,"3":3}`,
		`s`:                                             `["main","f"]`,
		`nil`:                                           `null`,
	} {
		expect(t, value, apply(t, encode(value), roundOf("main;f")), want)
	}
	for value, want := range map[string]string{"cycle": "holds itself", "print": "nothing for a function", "{[true] = 1}": "a key must be"} {
		expectError(t, encode(value).Apply(roundOf("main")), want)
	}
}
