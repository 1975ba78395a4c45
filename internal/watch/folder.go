package watch

import (
	"bufio"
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
	"pmprof/internal/message"
	"pmprof/stacks"
)

// An incident's files are named by the time of its trigger, and by the pid of the watch, since
// several may share a folder: incident-20260131T031207.250Z-977.pmprof.
const (
	stampLayout     = "20060102T150405.000Z"
	recordingEnding = ".pmprof"
	pageEnding      = ".html"
)

var (
	incidentName = regexp.MustCompile(`^(incident-(\d{8}T\d{6}\.\d{3}Z)-\d+)(\.pmprof|\.html)$`)
	draftName    = regexp.MustCompile(`^\.pmprof-watch-\d+\.part$`)
)

// draftPattern names a file while it is being written. One that is older than draftLife was left by a crash.
const (
	draftPattern = ".pmprof-watch-*.part"
	draftLife    = time.Hour
)

func stampOf(trigger stacks.Incident) string { return trigger.Time.UTC().Format(stampLayout) }

// pageSignature ends each page, to prove which incident it belongs to.
func pageSignature(stem string) string { return "<!-- pmprof watch: " + stem + " -->\n" }

// folder is where incidents are saved.
type folder struct {
	path string
	keep int
}

// prepare makes the folder if it is missing, and checks that a file can be written there.
func (f folder) prepare() error {
	err := os.Mkdir(f.path, 0o700)
	if err == nil || errors.Is(err, fs.ErrExist) {
		var probe string
		probe, err = f.draft(func(io.Writer) error { return nil })
		_ = os.Remove(probe)
	}
	if err != nil {
		return fmt.Errorf("write to --dir %s: %w; choose a folder that you can write", f.path, message.WithoutPath(err))
	}
	return nil
}

// save writes an incident, removes those that --keep no longer allows, and logs one line.
func (f folder) save(i incident) {
	stem := fmt.Sprintf("incident-%s-%d", stampOf(i.trigger()), os.Getpid())
	base := filepath.Join(f.path, stem)
	failure := func(ending string, err error) error {
		return fmt.Errorf("write %s%s: %w", base, ending, message.WithoutPath(err))
	}
	// The recording is the first to get room on the disk, and the last to appear.
	var info stacks.Info
	recordingDraft, err := f.draft(func(w io.Writer) (err error) {
		info, err = i.writeRecording(w)
		return err
	})
	if err != nil {
		i.lost(failure(recordingEnding, err))
		return
	}
	pageDraft, pageErr := f.draft(func(w io.Writer) error {
		err := i.writePage(w, info)
		_, signErr := io.WriteString(w, pageSignature(stem))
		return cmp.Or(err, signErr)
	})
	if pageErr == nil {
		pageErr = publish(pageDraft, base+pageEnding)
	}
	if err := publish(recordingDraft, base+recordingEnding); err != nil {
		i.lost(failure(recordingEnding, err))
		return
	}
	line := fmt.Sprintf("incident saved (%s): %s%s", i.reasons(), base, recordingEnding)
	if pageErr != nil {
		line += fmt.Sprintf("; it has no page: %v", failure(pageEnding, pageErr))
	}
	if err := f.prune(stem); err != nil {
		line += fmt.Sprintf("; --keep: %v", err)
	}
	message.Warnf("%s", line)
}

// draft writes a hidden file with mode 0600, and returns its path. After an error there is no file.
func (f folder) draft(produce func(io.Writer) error) (string, error) {
	file, err := os.CreateTemp(f.path, draftPattern)
	if err != nil {
		return "", err
	}
	buffer := bufio.NewWriter(file)
	if err := cmp.Or(produce(buffer), buffer.Flush(), file.Sync(), file.Close()); err != nil {
		_ = os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

func publish(draft, path string) error {
	err := os.Rename(draft, path)
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}

// prune removes the oldest incidents beyond --keep, and drafts that a crash has left. The newest
// one is named, so that it stays even if the clock has been set back.
func (f folder) prune(newest string) error {
	entries, err := os.ReadDir(f.path)
	var expired []string
	older := map[string][]string{} // the files of each incident, by its stem
	for _, entry := range entries {
		path := filepath.Join(f.path, entry.Name())
		stat, statErr := entry.Info()
		if statErr != nil || !stat.Mode().IsRegular() || int(stat.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if draftName.MatchString(entry.Name()) && time.Since(stat.ModTime()) > draftLife {
			expired = append(expired, path)
		}
		if stem, ok := ownIncident(path); ok && stem != newest {
			older[stem] = append(older[stem], path)
		}
	}
	if f.keep > 0 {
		stems := slices.Sorted(maps.Keys(older))
		for _, stem := range stems[:max(0, len(stems)+1-f.keep)] {
			expired = append(expired, older[stem]...)
		}
	}
	for _, path := range expired {
		if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = cmp.Or(err, removeErr)
		}
	}
	return err
}

// ownIncident returns the stem of a file whose content proves that a watch saved it under this name.
func ownIncident(path string) (stem string, ok bool) {
	parts := incidentName.FindStringSubmatch(filepath.Base(path))
	if parts == nil {
		return "", false
	}
	stem, stamp, ending := parts[1], parts[2], parts[3]
	if ending == pageEnding {
		return stem, endsWith(path, pageSignature(stem))
	}
	in, err := formats.OpenInputs([]string{path})
	return stem, err == nil && len(in[0].Info.Incidents) > 0 && stampOf(in[0].Info.Incidents[0]) == stamp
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
