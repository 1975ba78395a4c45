package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"pmprof/internal/message"
	"pmprof/scripts"
)

func newRulesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rules [NAME]",
		Short: "List the built-in Lua rules, or print one",
		Long: "List the built-in Lua rules, or print one to read or to start your own from.\n" +
			"Use a rule with -s NAME, or your own with -s FILE.lua; repeat -s to chain them.",
		Example: `  pmprof rules
  pmprof record -p 4121 -d 10s -s busy -s tidy
  pmprof rules locks > mylocks.lua`,
		Args: cobra.MaximumNArgs(1),
		ValidArgsFunction: func(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return completeRuleNames(prefix), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := describeRules(args)
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), text)
			}
			return err
		},
	}
}

func describeRules(args []string) (string, error) {
	if len(args) == 1 {
		source, err := scripts.Source(args[0])
		if err != nil {
			return "", message.Misuse("print rule: %w", err)
		}
		return source, nil
	}
	var list strings.Builder
	for _, rule := range scripts.Builtins() {
		fmt.Fprintf(&list, "%-8s %s\n", rule.Name, rule.Summary)
	}
	return list.String(), nil
}

func completeRuleNames(prefix string) []string {
	var names []string
	for _, rule := range scripts.Builtins() {
		if strings.HasPrefix(rule.Name, prefix) {
			names = append(names, cobra.CompletionWithDesc(rule.Name, rule.Summary))
		}
	}
	return names
}
