package formats

import (
	"bytes"
	"compress/gzip"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestUnpackedSizeIsBounded(t *testing.T) {
	testproc.SkipIfShort(t, "2 seconds")
	var member bytes.Buffer // A gzip file may be a row of members.
	packer := gzip.NewWriter(&member)
	_, _ = packer.Write(make([]byte, 1<<24))
	_ = packer.Close()
	r, _ := unpack(bytes.NewReader(bytes.Repeat(member.Bytes(), maxUnpacked>>24+1)))
	_, err := io.Copy(io.Discard, r)
	if err = new(Input).failure(err); err == nil || !strings.Contains(err.Error(), "limit of 2 GiB") {
		t.Errorf("got %v", err)
	}
}

func TestAPathPicksItsFormatByTheLongestEnding(t *testing.T) {
	for path, want := range map[string]string{"a.HTML": "html", "a.json": "speedscope", "a.trace.json": "trace-event", "a.pb.gz": "pprof", "a.txt": ""} {
		if got, err := Asked("", path); got != want || err != nil {
			t.Errorf("%s: got %q, %v", path, got, err)
		}
	}
}

func TestEveryFormatEitherGathersOrStreams(t *testing.T) {
	for _, f := range formats {
		if (f.Open == nil) == (f.Stream == nil) {
			t.Errorf("%s needs one of Open and Stream", f.Name)
		}
	}
}

func TestEveryWriterShowsUnlabelledFramesByTheirDefaultLabels(t *testing.T) {
	stack := new(stacks.Table).Stack(&stacks.Frame{Name: "main"}, &stacks.Frame{Module: "/lib/libz.so.1"}, &stacks.Frame{Name: "A::serve(int)"})
	for _, f := range formats {
		if f.Open == nil {
			continue
		}
		var outputs [2]strings.Builder
		for i, stage := range []func(*stacks.Round){new(stacks.Labeler).Apply, stacks.Selection{}.Apply} {
			sample := stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: 1}, Stack: stack, Activity: stacks.WaitingActivity, Count: 1, Wait: &stacks.Wait{Kind: stacks.WaitLock}}
			round := stacks.Round{Samples: []stacks.Sample{sample}}
			w, err := f.Open(Options{Focus: regexp.MustCompile("serve")})
			if err != nil {
				t.Fatal(err)
			}
			stage(&round)
			w.Add(round)
			if err := w.Write(&outputs[i], stacks.Info{Start: time.Unix(1, 0)}); err != nil {
				t.Errorf("%s: %v", f.Name, err)
			}
		}
		if outputs[0].String() != outputs[1].String() {
			t.Errorf("%s with labels:\n%.1000s\nand without:\n%.1000s", f.Name, &outputs[0], &outputs[1])
		}
	}
}
