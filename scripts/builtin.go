package scripts

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed builtin/*.lua
var builtinFiles embed.FS

// Builtin describes a built-in rule.
type Builtin struct {
	Name string
	// Summary is the rule's first line.
	Summary string
}

// Builtins lists the built-in rules by name.
func Builtins() []Builtin {
	files, _ := builtinFiles.ReadDir("builtin") // embedded, so it cannot fail
	var all []Builtin
	for _, file := range files {
		source, _ := builtinFiles.ReadFile("builtin/" + file.Name())
		first, _, _ := strings.Cut(string(source), "\n")
		all = append(all, Builtin{strings.TrimSuffix(file.Name(), ".lua"), strings.TrimPrefix(first, "-- ")})
	}
	return all
}

// Source returns the text of a built-in rule.
func Source(name string) (string, error) {
	source, err := builtinFiles.ReadFile("builtin/" + name + ".lua")
	if err != nil {
		var names []string
		for _, rule := range Builtins() {
			names = append(names, rule.Name)
		}
		return "", fmt.Errorf("no built-in rule %q (there are %s)", name, strings.Join(names, ", "))
	}
	return string(source), nil
}
