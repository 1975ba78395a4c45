package driver

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"time"

	"pmprof/driver/internal/module"
)

// adviseOnDebugFiles says how to get names for stripped modules.
func adviseOnDebugFiles(stripped []*module.Module) string {
	var command string
	var packages []string
	for _, m := range stripped {
		if m.Root != "" { // Our package manager knows nothing of a container's files.
			continue
		}
		if installer, name := debugPackage(m.Path); name != "" && !slices.Contains(packages, name) {
			command = installer
			packages = append(packages, name)
		}
	}
	const others = "use --debug-dir or --debuginfod, in the run or with 'pmprof report' on another machine"
	if packages == nil {
		return "for the stripped modules in which the time goes, install their debug packages (-dbgsym, -dbg or -debuginfo), or " + others
	}
	return "try '" + command + " " + strings.Join(packages, " ") + "' from the repository of debug packages, or " + others
}

// debugPackage asks dpkg or rpm which package has a file, and returns how to install its debug files.
func debugPackage(path string) (installer, name string) {
	// dpkg may know a file in /usr/lib by its older path. It answers "libz1:amd64: /lib/libz.so.1".
	for _, known := range []string{path, strings.TrimPrefix(path, "/usr")} {
		name, _, _ = strings.Cut(answerOf("dpkg-query", "--search", "--", known), ":")
		switch {
		case name == "libc6":
			return "apt-get install", "libc6-dbg"
		case name != "" && !strings.Contains(name, " "):
			return "apt-get install", name + "-dbgsym"
		}
	}
	return "dnf debuginfo-install", answerOf("rpm", "--query", "--queryformat", "%{NAME}", "--file", "--", path)
}

// answerOf returns a command's output, or "" if it fails.
func answerOf(name string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	output, err := exec.CommandContext(ctx, name, args...).Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(output))
}
