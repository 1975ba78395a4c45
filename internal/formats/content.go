package formats

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pmprof/internal/perfscript"
	"pmprof/stacks"
	"pmprof/stacks/backtrace"
	"pmprof/stacks/bcc"
	"pmprof/stacks/folded"
	"pmprof/stacks/pprof"
	"pmprof/stacks/recording"
)

const (
	// A file's kind is judged by its first firstHead bytes, or failing that by up to maxHead.
	firstHead = 64 << 10
	maxHead   = 16 << 20
	// maxUnpacked limits what a gzipped file may unpack to.
	maxUnpacked = 2 << 30
)

// inputKind is a kind of file that pmprof reads.
type inputKind struct {
	// matches is given the start of a file, after gunzip.
	matches func(head []byte) bool
	// read stops at the first error of each, and returns it with the Info that it has by then.
	// It may return a stacks.ReadWarning.
	read func(r io.Reader, each func(stacks.Round) error) (stacks.Info, error)
}

// inputKinds has the binary kinds first, since a binary file can hold any line of text.
var inputKinds = []inputKind{
	{recording.Matches, recording.Read}, {pprof.Matches, pprof.Read}, {backtrace.Matches, backtrace.Read},
	{bcc.Matches, bcc.Read}, {perfscript.Matches, perfscript.Read}, {folded.Matches, folded.Read},
}

// readContent unpacks a file, recognises its kind and reads it.
func readContent(r io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	r, err := unpack(r)
	if err != nil {
		return stacks.Info{}, err
	}
	r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	var head bytes.Buffer
	for size := firstHead; size <= maxHead; size *= 16 {
		_, err := io.CopyN(&head, r, int64(size-head.Len()))
		for _, kind := range inputKinds {
			if kind.matches(head.Bytes()) {
				return kind.read(io.MultiReader(&head, r), each) // r repeats its error
			}
		}
		switch {
		case errors.Is(err, io.EOF) && len(bytes.TrimSpace(head.Bytes())) == 0:
			return stacks.Info{}, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return stacks.Info{}, errors.New("it holds no stacks; " + readable)
		case err != nil:
			return stacks.Info{}, err
		}
	}
	return stacks.Info{}, fmt.Errorf("its first %d MiB hold no stacks; %s", maxHead>>20, readable)
}

const readable = "pmprof reads its recordings, folded stacks, pprof files, the output of perf script and bcc, " +
	"and the backtraces of gdb, pstack, quickstack, eu-stack and coredumpctl"

// unpack undoes gzip. A recording is gzipped by itself, so one that logrotate has compressed has two layers.
func unpack(r io.Reader) (io.Reader, error) {
	for range 2 {
		buffered := bufio.NewReaderSize(r, firstHead)
		if start, _ := buffered.Peek(2); string(start) != "\x1f\x8b" { // the next read repeats an error
			return buffered, nil
		}
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		r = http.MaxBytesReader(nil, unzipped, maxUnpacked) // Unlike io.LimitReader, it ends with an error.
	}
	return r, nil
}
