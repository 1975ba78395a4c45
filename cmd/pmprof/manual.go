//go:build manual

package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// This command is built only for packaging, so that pmprof itself carries no Markdown renderer.
func init() { commands = append(commands, newManual) }

func newManual() *cobra.Command {
	return &cobra.Command{
		Use:    "manual FOLDER",
		Short:  "Write a man page for each command",
		Args:   cobra.ExactArgs(1),
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			escapeHelp(cmd.Root())
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "1", Source: "pmprof " + release}, args[0])
		},
	}
}

var markdownEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "`", "")

// escapeHelp keeps help texts, which are plain, from being taken for Markdown.
func escapeHelp(cmd *cobra.Command) {
	cmd.DisableAutoGenTag = true
	cmd.Long = markdownEscaper.Replace(cmd.Long)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Usage = markdownEscaper.Replace(flag.Usage) })
	for _, child := range cmd.Commands() {
		escapeHelp(child)
	}
}
