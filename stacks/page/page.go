// Package page writes a profile, or a comparison of two, as one HTML file that works offline.
//
// The script and the style are in assets, and are embedded. The tests work the page with real mouse, key
// and touch events: all of them in chromium, and the main ones in firefox-esr too. $PMPROF_CHROMIUM and
// $PMPROF_FIREFOX name other browsers.
//
//	npx --yes --package typescript@5.9.3 tsc -p stacks/page/assets  # check the script's types
//	go test ./stacks/page -run Firefox -firefox-all                 # run every test in Firefox
//	go test ./stacks/page -run '/layout|story' -screenshots /tmp    # save pictures at several widths
package page

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
	"pmprof/stacks/stall"
	"pmprof/stacks/waiting"
)

var (
	//go:embed assets/page.html
	markup string
	//go:embed assets/page.css
	style string
	//go:embed assets/*.js
	scripts embed.FS
)

type writer struct {
	files []string
	// sampled has each thread's own stacks, and blamed those of its holders.
	sampled, blamed timeline.Timeline
	classifier      waiting.Classifier
	blamer          stall.Blamer
	// tally is nil unless the run has an incident.
	tally  *stall.Tally
	rounds int
}

// NewWriter returns a writer of flame graph pages. If the samples name no process, the title is
// taken from the files that they come from.
func NewWriter(files ...string) stacks.Writer {
	w := &writer{files: files}
	w.sampled.Classify, w.blamed.Classify, w.blamer.Classifier = w.classify, w.classify, &w.classifier
	return w
}

// classify spares the walk over the stack where the page has no use for the class: for a thread that
// runs, and for a file of sums.
func (w *writer) classify(s *stacks.Sample) waiting.Class {
	if s.State() == stacks.Running || s.Thread.TID == 0 && s.Wait == nil {
		return waiting.Working
	}
	return w.classifier.Class(s)
}

// Begin gives the info of the run, before its first round. Without that, the page tells no story.
func (w *writer) Begin(info stacks.Info) {
	if len(info.Incidents) > 0 {
		w.tally = &stall.Tally{HideValues: true} // Pages get passed around.
		w.tally.Begin(info)
	}
}

func (w *writer) Add(round stacks.Round) {
	w.rounds++
	w.sampled.Add(round)
	w.blamed.Add(w.blamer.Blame(round))
	if w.tally != nil {
		w.tally.Add(round)
	}
}

func (w *writer) Write(out io.Writer, info stacks.Info) error {
	var story *stall.Stall
	if w.tally != nil {
		story = w.tally.Stall()
	}
	tracks, holders := w.sampled.BusiestFirst(), mainHolders(story, &w.blamer)
	holdersFirst(tracks, holders)
	d := newData(newHeading(info, w.files, len(tracks)), tracks, w.blamed.Tracks)
	d.Rounds = w.rounds
	if info.Engine == "trace" { // Hits do not tell where the time goes.
		d.Columns = []string{}
	}
	for i, track := range tracks {
		d.Threads[i].Holder = slices.Contains(holders, track.Thread.TID)
	}
	if !info.Start.IsZero() && len(w.sampled.Ticks) > 1 {
		ends := w.sampled.Ticks // A hit of a breakpoint is an instant.
		if info.Engine != "trace" {
			ends = w.sampled.Ends(info)
		}
		d.setTicks(info.Start, w.sampled.Ticks, ends)
	}
	d.setIncidents(info)
	if story != nil {
		d.setStory(story, info, tracks)
	}
	return writePage(out, d)
}

// Side is one of two compared profiles.
type Side struct {
	Name    string
	Samples []stacks.Sample
}

// WriteComparison writes a page that is red where a share grew and blue where it shrank, but grey
// where it changed by no more than noise standard errors.
func WriteComparison(out io.Writer, before, after Side, noise float64) error {
	h := heading{Title: before.Name + " → " + after.Name, Notes: []string{}, Unit: "samples"}
	if path.Base(before.Name) != path.Base(after.Name) {
		h.Title = path.Base(before.Name) + " → " + path.Base(after.Name)
	}
	var tracks []*timeline.Track
	for i, side := range []Side{before, after} {
		track, total := &timeline.Track{Thread: &stacks.Thread{}}, 0.0
		for _, sample := range side.Samples {
			track.Runs = append(track.Runs, timeline.Run{Stack: sample.Stack, Count: sample.Count, Ticks: 1})
			total += sample.Count
		}
		tracks = append(tracks, track)
		h.Facts = append(h.Facts, stacks.FormatCount(total)+" samples "+[]string{"before", "after"}[i])
	}
	d := newData(h, tracks, nil)
	d.Noise = noise
	return writePage(out, d)
}

// writePage puts all that came from the target into the page as base64, so none of it can be
// taken for markup. The content security policy allows nothing but our own script and style.
func writePage(out io.Writer, d *data) error {
	script := joinScripts()
	head, tail, _ := strings.Cut(strings.NewReplacer(
		"{{style}}", style, "{{style-hash}}", hash(style), "{{script}}", script, "{{script-hash}}", hash(script),
	).Replace(markup), "{{data}}")

	buffered := bufio.NewWriter(out)
	_, _ = buffered.WriteString(head) // Flush has the error
	text := base64.NewEncoder(base64.StdEncoding, buffered)
	packed := gzip.NewWriter(text)
	if err := cmp.Or(json.NewEncoder(packed).Encode(d), packed.Close(), text.Close()); err != nil {
		return err
	}
	_, _ = buffered.WriteString(tail)
	return buffered.Flush()
}

// joinScripts may take the files in any order: nothing in them runs before the page has loaded.
func joinScripts() string {
	files, _ := fs.Glob(scripts, "assets/*.js") // They are embedded, so nothing can fail.
	script := "\"use strict\";\n"
	for _, file := range files {
		text, _ := scripts.ReadFile(file)
		script += string(text)
	}
	return script
}

// hash is of the text as a browser reads it, also if the sources were checked out with CRLF.
func hash(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}
