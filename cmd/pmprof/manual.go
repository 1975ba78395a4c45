//go:build manual

package main

import (
	"fmt"
	"slices"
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
			helpToMarkdown(cmd.Root())
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "1", Source: "pmprof " + release}, args[0])
		},
	}
}

var markdownEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "--", `\-\-`)

// helpToMarkdown rewrites the help of a command and of those under it. It lists the flags itself, since
// cobra's list shows their zero values in place of their arguments, as in --arg=[].
func helpToMarkdown(cmd *cobra.Command) {
	cmd.DisableAutoGenTag = true
	cmd.InitDefaultHelpFlag()
	cmd.Long = escapeProse(cmd.Long) + "\n\n# OPTIONS\n"
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			cmd.Long += describeFlag(flag)
		}
	})
	cmd.ResetFlags()
	cmd.Flags().Bool("help", false, "")
	cmd.Flag("help").Hidden = true
	for _, child := range cmd.Commands() {
		helpToMarkdown(child)
	}
}

// escapeProse leaves alone the lines that begin with a tab, since Markdown shows them as they are.
func escapeProse(help string) string {
	lines := strings.Split(help, "\n")
	for i, line := range lines {
		if !strings.HasPrefix(line, "\t") {
			lines[i] = markdownEscaper.Replace(line)
		}
	}
	return strings.Join(lines, "\n")
}

func describeFlag(flag *pflag.Flag) string {
	argument, usage := pflag.UnquoteUsage(flag)
	name := "--" + flag.Name
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	if !slices.Contains([]string{"", "0", "0s", "[]", "false"}, flag.DefValue) {
		usage += " (default " + flag.DefValue + ")"
	}
	return fmt.Sprintf("\n**%s** %s\n: %s\n", markdownEscaper.Replace(name), argument, markdownEscaper.Replace(usage))
}
