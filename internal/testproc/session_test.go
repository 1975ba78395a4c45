package testproc

import "testing"

func TestSessionsKeepATransactionOpen(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) func(testing.TB) *Session{
		"PostgreSQL": func(t *testing.T) func(testing.TB) *Session { return StartPostgres(t).Session },
		"MariaDB":    func(t *testing.T) func(testing.TB) *Session { return StartMariaDB(t).Session },
	} {
		t.Run(name, func(t *testing.T) {
			open := connect(t)
			first, second := open(t), open(t)
			first.Run("create table t (n int); insert into t values (1); begin; update t set n = 2")
			if got := second.Run("select n from t"); got != "1" {
				t.Errorf("got %q", got)
			}
		})
	}
}
