package redact

import (
	"strings"
	"testing"
)

func TestCredentialsLeaveACommandLine(t *testing.T) {
	for command, want := range map[string]string{
		"pmprof|--push|https://me:hush@host:4318/hush?key=hush":       "pmprof|--push|https://host:4318",
		"sudo|pmprof|--push=http://me:hush@host|-F|9":                 "sudo|pmprof|--push=http://host|-F|9",
		"pmprof|--push|http://me:1/hush@host":                         "pmprof|--push|***",
		"pmprof|--push|me:hush@host":                                  "pmprof|--push|***",
		"sh|-c|pmprof watch --push  'http://me:hush@host' -F 9":       "sh|-c|pmprof watch --push *** -F 9",
		"/usr/bin/mysqldump|--password=hush|-phush|-p|shop":           "/usr/bin/mysqldump|--password=***|-p***|-p|shop",
		"mysqld|-p123|--password-file=/etc/p|--port=1":                "mysqld|-p123|--password-file=/etc/p|--port=1",
		"redis-server|--requirepass|hush|--port|1":                    "redis-server|--requirepass|***|--port|1",
		"redis-cli|-a|hush|ping":                                      "redis-cli|-a|***|ping",
		"env|PGPASSWORD=hush|psql|host=db password=hush user=me":      "env|PGPASSWORD=***|psql|host=db password=*** user=me",
		"app|--db=postgres://me:hu@hush@db/shop|-Dstore.API_KEY=hush": "app|--db=postgres://me:***@db/shop|-Dstore.API_KEY=***",
		"app|jdbc:mysql://db/shop?user=me&password=hush&ssl=1":        "app|jdbc:mysql://db/shop?user=me&password=***&ssl=1",
		"sh|-c|app --password='a hush hush' --fast":                   "sh|-c|app --password=*** --fast",
		"builder|--push|.|two  words":                                 "builder|--push|.|two  words",
	} {
		if got := strings.Join(Command(strings.Split(command, "|")), "|"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if got := Line(strings.ReplaceAll(command, "|", " ")); strings.Contains(got, "hush") {
			t.Errorf("the title is %s", got)
		}
	}
}
