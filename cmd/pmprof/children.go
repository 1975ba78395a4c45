package main

import (
	"slices"

	"pmprof/driver"
	"pmprof/internal/message"
	"pmprof/stacks"
)

// impliesChildren is true for the rule postgres on a postmaster, which runs no statement itself.
func (f *samplingFlags) impliesChildren() bool {
	rules, _ := f.command.Flags().GetStringArray("script") // Some commands take no rules.
	o := &f.options
	if !slices.Contains(rules, "postgres") || f.command.Flags().Changed("children") {
		return false
	}
	hasWorkers := func(pid int) bool { return len(driver.Workers(pid)) > 0 }
	return f.name != "" || o.Command != nil || slices.ContainsFunc(o.PIDs, hasWorkers)
}

// hintAtChildren warns of a master whose workers are left out, since those most often do all the work.
func (f *samplingFlags) hintAtChildren(sampled []stacks.Process) {
	if len(sampled) != 1 || f.command.Flags().Changed("children") {
		return
	}
	master := sampled[0]
	if workers := len(driver.Workers(master.PID)); workers > 0 {
		message.Warnf("%s (%d) has %s; add --children to sample its workers too", master.Name, master.PID, stacks.CountOf(workers, "worker"))
	}
}
