package page

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"pmprof/stacks"
)

// heading is the text at the top of the page. It leaves out command lines: pages get passed
// around, and arguments may be secret.
type heading struct {
	Title string   `json:"title"`
	Facts []string `json:"facts"`
	Notes []string `json:"notes"`
	// Unit is what the counts are.
	Unit string `json:"unit"`
}

func newHeading(info stacks.Info, files []string, threads int) heading {
	h := heading{Title: titleOfFiles(files), Facts: []string{}, Notes: append([]string{}, info.Notes...), Unit: "samples"}
	fact := func(known bool, format string, args ...any) {
		if known {
			h.Facts = append(h.Facts, fmt.Sprintf(format, args...))
		}
	}
	if len(info.Processes) > 0 {
		h.Title = cmp.Or(info.Processes[0].Name, h.Title)
		fact(len(info.Processes) == 1 && info.Processes[0].PID != 0, "pid %d", info.Processes[0].PID)
		fact(len(info.Processes) > 1, "%d processes", len(info.Processes))
	}
	fact(threads > 1, "%d threads", threads)
	fact(info.Host != "", "%s", info.Host)
	fact(!info.Start.IsZero(), "%s", info.Start.Format("2006-01-02 15:04:05 MST"))
	if info.Engine == "trace" {
		h.Unit = "hits"
	} else if info.Duration > 0 && info.Rounds > 1 {
		fact(true, "%v at %.4g Hz", info.Duration.Round(10*time.Millisecond), roundRate(float64(info.Rounds)/info.Duration.Seconds()))
		fact(info.Pause.Stops > 0, "paused %.2f%% of the time", 100*info.Pause.Share)
	}
	fact(info.Truncated > 0, "%d incomplete stacks", info.Truncated)
	return h
}

func titleOfFiles(files []string) string {
	switch {
	case len(files) == 0 || files[0] == "-":
		return "Profile"
	case len(files) > 1:
		return fmt.Sprintf("%s and %d more", filepath.Base(files[0]), len(files)-1)
	}
	return filepath.Base(files[0])
}

func roundRate(hertz float64) float64 {
	if hertz < 10 {
		return hertz
	}
	return float64(int(hertz + 0.5))
}
