package watch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"pmprof/internal/formats"
	"pmprof/stacks"
)

// A crash loop makes an incident of every exit. Those must not push out the first exit, or the stall
// before it, since these show the cause. So an incident that is only an exit, within loopGap of the
// last exit of a process of that name, is marked by repeatNote, and is the first that --keep removes.
const (
	loopGap    = time.Hour
	repeatNote = "the process had already exited in the hour before, so the cause may show in an earlier incident"
)

var exitPattern = regexp.MustCompile(`(?s)^(.*) \(\d+\) exited$`)

func exitReason(p stacks.Process) string { return fmt.Sprintf("%s (%d) exited", p.Name, p.PID) }

// savedIncident is an incident in the folder.
type savedIncident struct {
	stem  string
	files []string
	// info is zero if only the page is left.
	info stacks.Info
}

func (s savedIncident) isRepeat() bool { return slices.Contains(s.info.Notes, repeatNote) }

// noteExits remembers when each process has last exited, and reports whether all the triggers are repeated exits.
func (f *folder) noteExits(triggers []stacks.Incident) (onlyRepeats bool) {
	onlyRepeats = true
	for _, trigger := range triggers {
		exit := exitPattern.FindStringSubmatch(trigger.Reason)
		if exit == nil {
			onlyRepeats = false
			continue
		}
		last := f.lastExits[exit[1]]
		onlyRepeats = onlyRepeats && trigger.Time.Sub(last) < loopGap
		if trigger.Time.After(last) {
			f.lastExits[exit[1]] = trigger.Time
		}
	}
	return onlyRepeats
}

// list returns the incidents that watches of this user have saved, oldest first, and the drafts that crashes have left.
func (f *folder) list() (incidents []savedIncident, staleDrafts []string, err error) {
	entries, err := os.ReadDir(f.path)
	byStem := map[string]savedIncident{}
	for _, entry := range entries {
		path := filepath.Join(f.path, entry.Name())
		stat, statErr := entry.Info()
		if statErr != nil || !stat.Mode().IsRegular() || int(stat.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if draftName.MatchString(entry.Name()) && time.Since(stat.ModTime()) > draftLife {
			staleDrafts = append(staleDrafts, path)
		}
		if stem, info, ok := ownIncident(path); ok {
			// The entries are sorted, so a recording comes after its page, and its info stays.
			byStem[stem] = savedIncident{stem, append(byStem[stem].files, path), info}
		}
	}
	incidents = slices.SortedFunc(maps.Values(byStem), func(a, b savedIncident) int { return cmp.Compare(a.stem, b.stem) })
	return incidents, staleDrafts, err
}

// expired chooses the older incidents that must go to make room for a new one: repeated exits first, and then
// the oldest. There is no room for a repeated exit that could only have the place of what may be its cause.
func (f *folder) expired(older []savedIncident, repeat bool) (expired []savedIncident, room bool) {
	excess := len(older) + 1 - f.keep
	if f.keep == 0 || excess <= 0 {
		return nil, true
	}
	var repeats, others []savedIncident
	for _, saved := range older {
		if saved.isRepeat() {
			repeats = append(repeats, saved)
		} else {
			others = append(others, saved)
		}
	}
	if repeat && excess > len(repeats) {
		lastToGo, loopStart := others[excess-len(repeats)-1].info, others[len(others)-1].info.Start
		if len(lastToGo.Incidents) > 0 && loopStart.Sub(lastToGo.Incidents[0].Time) < loopGap {
			return nil, false
		}
	}
	return append(repeats, others...)[:excess], true
}

func removeAll(paths []string) (err error) {
	for _, path := range paths {
		if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = cmp.Or(err, removeErr)
		}
	}
	return err
}

// ownIncident returns the stem of a file whose content proves that a watch saved it under this name.
// A recording also gives its info.
func ownIncident(path string) (stem string, info stacks.Info, ok bool) {
	parts := incidentName.FindStringSubmatch(filepath.Base(path))
	if parts == nil {
		return "", info, false
	}
	stem, stamp, ending := parts[1], parts[2], parts[3]
	if ending == pageEnding {
		return stem, info, endsWith(path, pageSignature(stem))
	}
	if in, err := formats.OpenInputs([]string{path}); err == nil {
		info = in[0].Info
	}
	return stem, info, len(info.Incidents) > 0 && stampOf(info.Incidents[0]) == stamp
}

func endsWith(path, text string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	if _, err := file.Seek(-int64(len(text)), io.SeekEnd); err != nil {
		return false
	}
	end, _ := io.ReadAll(file)
	return string(end) == text
}
