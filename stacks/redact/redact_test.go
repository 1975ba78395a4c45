package redact

import (
	"strings"
	"testing"
)

func TestCredentialsLeaveACommandLine(t *testing.T) {
	for command, want := range map[string]string{
		"pmprof|--push|https://me:hush@host:4318/hush?key=hush": "pmprof|--push|https://host:4318",
		"sudo|pmprof|--push=http://me:hush@host|-F|9":           "sudo|pmprof|--push=http://host|-F|9",
		"pmprof|--push|http://me:1/hush@host":                   "pmprof|--push|***",
		"pmprof|--push|me:hush@host":                            "pmprof|--push|***",
		"sh|-c|pmprof watch --push  'http://me:hush@host' -F 9": "sh|-c|pmprof watch --push *** -F 9",
		"builder|--push|.|two  words":                           "builder|--push|.|two  words",
	} {
		if got := strings.Join(Command(strings.Split(command, "|")), "|"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if got := Line(strings.ReplaceAll(command, "|", " ")); strings.Contains(got, "hush") {
			t.Errorf("the title is %s", got)
		}
	}
}
