package watch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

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
	// lastExits has the time at which a process of each name has last exited.
	lastExits map[string]time.Time
}

func newFolder(path string, keep int) *folder {
	return &folder{path: path, keep: keep, lastExits: map[string]time.Time{}}
}

// prepare makes the folder if it is missing, and checks that a file can be written there.
func (f *folder) prepare() error {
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

// base returns the path of an incident's files, without their endings.
func (f *folder) base(trigger stacks.Incident) string {
	return filepath.Join(f.path, fmt.Sprintf("incident-%s-%d", stampOf(trigger), os.Getpid()))
}

// save writes an incident, removes those that --keep no longer allows, and logs one line.
func (f *folder) save(i incident) {
	i.awaitCommands()
	if i.again {
		f.saveAgain(i)
		return
	}
	older, obsolete, listErr := f.list()
	for _, saved := range older { // An earlier watch may have seen the start of a crash loop.
		f.noteExits(saved.info.Incidents)
	}
	repeat := f.noteExits(i.run.Incidents)
	if repeat {
		i.run.Notes = append(slices.Clip(i.run.Notes), repeatNote)
	}
	expired, room := f.expired(older, repeat)
	if !room {
		i.lost(errors.New("it repeats an exit, and --keep has room only for the incidents that may show the cause"))
		return
	}
	line, err := f.write(i)
	if err != nil {
		i.lost(err)
		return
	}
	for _, saved := range expired {
		obsolete = append(obsolete, saved.files...)
	}
	if err := cmp.Or(listErr, removeAll(obsolete)); err != nil {
		line += fmt.Sprintf("; --keep: %v", err)
	}
	message.Warnf("%s", line)
}

// saveAgain replaces the files of an incident. It writes them even if they have been moved away, since
// only the new ones name the holder. The next incident then brings the folder back within --keep.
func (f *folder) saveAgain(i incident) {
	if line, err := f.write(i); err != nil {
		i.lost(err)
	} else {
		message.Warnf("%s", line)
	}
}

// write writes the recording and the page of an incident, and returns the line to log.
func (f *folder) write(i incident) (line string, err error) {
	base := f.base(i.trigger())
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
		return "", failure(recordingEnding, err)
	}
	pageDraft, pageErr := f.draft(func(w io.Writer) error {
		err := i.writePage(w, info)
		_, signErr := io.WriteString(w, pageSignature(filepath.Base(base)))
		return cmp.Or(err, signErr)
	})
	if pageErr == nil {
		pageErr = publish(pageDraft, base+pageEnding)
	}
	if err := publish(recordingDraft, base+recordingEnding); err != nil {
		return "", failure(recordingEnding, err)
	}
	line = i.logLine(base + recordingEnding)
	if pageErr != nil {
		line += fmt.Sprintf("; it has no page: %v", failure(pageEnding, pageErr))
	}
	return line, nil
}

// draft writes a hidden file with mode 0600, and returns its path. After an error there is no file.
func (f *folder) draft(produce func(io.Writer) error) (string, error) {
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
