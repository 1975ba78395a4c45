package formats

import (
	"bytes"
	"strings"
	"testing"
)

func TestUnpackedSizeIsBounded(t *testing.T) {
	_, err := new(bytes.Buffer).ReadFrom(&boundedReader{strings.NewReader("12345"), 4})
	if err == nil || !strings.Contains(err.Error(), "limit of 2 GiB") {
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
