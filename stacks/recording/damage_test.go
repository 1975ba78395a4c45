package recording

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pmprof/stacks"
)

const roundsPerFlush = 25

// blocksOf returns the content of each block of a whole recording.
func blocksOf(t testing.TB, file []byte) (blocks [][]byte) {
	t.Helper()
	unpacked, err := gzip.NewReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	r := blockReader{in: bufio.NewReader(unpacked)}
	if _, err := readVersion(r.in); err != nil {
		t.Fatal(err)
	}
	for r.next() == nil {
		blocks = append(blocks, slices.Clone(r.unread))
	}
	return blocks
}

// original is a recording as a live run writes it, with a flush now and then.
type original struct {
	file []byte
	// flushed holds the file's length at each flush, from the one that precedes all rounds.
	flushed []int
	rounds  []stacks.Round
}

func writeOriginal(t *testing.T, seed uint64, version int) original {
	info, known := specimen()
	if version == 2 {
		info, known = specimen2()
	}
	rounds := randomRounds(seed, 12*roundsPerFlush, known)
	var out bytes.Buffer
	w, err := NewWriter(&out, info)
	o := original{flushed: []int{out.Len()}}
	for i, round := range rounds {
		round.Samples = round.Samples[:min(2, len(round.Samples))]
		round.Time = time.Duration(i)*10*time.Millisecond + round.Time%time.Millisecond
		o.rounds = append(o.rounds, round)
		err = errors.Join(err, w.Add(round))
		if (i+1)%roundsPerFlush == 0 {
			info.Rounds, info.Duration = i+1, round.Time
			err = errors.Join(err, w.Flush(info))
			o.flushed = append(o.flushed, out.Len())
		}
	}
	if err = errors.Join(err, w.Close(info)); err != nil {
		t.Fatal(err)
	}
	o.file = out.Bytes()
	if version == 1 {
		o.convertToVersion1(t)
	}
	return o
}

// convertToVersion1 takes the blocks' framing away. Each block here is one flush.
func (o *original) convertToVersion1(t *testing.T) {
	var out bytes.Buffer
	zip := gzip.NewWriter(&out)
	_, _ = io.WriteString(zip, magic+"1\n") // Close repeats any error
	for i, block := range blocksOf(t, o.file) {
		_, _ = zip.Write(block)
		if i < len(o.flushed) {
			_ = zip.Flush()
			o.flushed[i] = out.Len()
		}
	}
	if err := zip.Close(); err != nil {
		t.Fatal(err)
	}
	o.file = out.Bytes()
}

// roundsBefore counts the rounds that were flushed before an offset of the file.
func (o *original) roundsBefore(offset int) int {
	flushes, _ := slices.BinarySearch(o.flushed, offset+1)
	return (flushes - 1) * roundsPerFlush
}

// harms damage a copy of a file from an offset on.
var harms = map[string]func(file []byte, at int, random *rand.Rand) []byte{
	"cut": func(file []byte, at int, _ *rand.Rand) []byte { return file[:at] },
	"zeroed tail": func(file []byte, at int, random *rand.Rand) []byte {
		return append(file[:at], make([]byte, 1+random.IntN(4096))...)
	},
	"flipped bit": func(file []byte, at int, random *rand.Rand) []byte {
		file[at] ^= 1 << random.IntN(8)
		return file
	},
}

// sameSample compares by value, and far faster than describe does.
func sameSample(a, b stacks.Sample) bool {
	return *a.Thread == *b.Thread && a.Activity == b.Activity && a.Count == b.Count &&
		sameStack(a.Stack, b.Stack) && sameStack(a.Kernel, b.Kernel) && reflect.DeepEqual(a.Wait, b.Wait) &&
		maps.Equal(a.Vars, b.Vars) && reflect.DeepEqual(a.Call, b.Call)
}

func sameStack(a, b *stacks.Stack) bool {
	if a == nil || b == nil {
		return a == b
	}
	return *a.Leaf() == *b.Leaf() && sameStack(a.Parent(), b.Parent())
}

// checkDamaged reads a copy of the file that is damaged at an offset, and says what is wrong with the result.
func (o *original) checkDamaged(damaged []byte, at int) error {
	unpacked, err := gzip.NewReader(bytes.NewReader(damaged))
	if err != nil {
		return err
	}
	count, invented := 0, 0
	info, err := Read(unpacked, func(round stacks.Round) error {
		if count >= len(o.rounds) || round.Time != o.rounds[count].Time || !slices.EqualFunc(round.Samples, o.rounds[count].Samples, sameSample) {
			invented++
		}
		count++
		return nil
	})
	_, warned := errors.AsType[stacks.ReadWarning](err)
	switch {
	case err != nil && !warned:
		return err
	case invented > 0:
		return fmt.Errorf("%d rounds were never written", invented)
	case count < o.roundsBefore(at):
		return fmt.Errorf("%d rounds of the %d before the damage", count, o.roundsBefore(at))
	case count < len(o.rounds) && !warned:
		return errors.New("rounds are missing without a warning")
	case count != info.Rounds:
		return fmt.Errorf("%d rounds, and the info says %d", count, info.Rounds)
	}
	return nil
}

// Each kind of harm is done 1,000 times to each version.
func TestDamageGivesWhatPrecedesItAndNoMore(t *testing.T) {
	seeds := uint64(5)
	if testing.Short() {
		seeds = 1
	}
	for _, version := range []int{1, 2} {
		for seed := range seeds {
			o := writeOriginal(t, seed, version)
			for name, harm := range harms {
				random := rand.New(rand.NewPCG(seed, 1))
				for range 200 {
					at := o.flushed[0] + random.IntN(len(o.file)-o.flushed[0])
					err := o.checkDamaged(harm(slices.Clone(o.file), at, random), at)
					// Only gzip's checksum notices some flips, and zeros in that checksum look the same.
					mayRefuse := version == 1 && (name == "flipped bit" || name == "zeroed tail" && at > o.flushed[len(o.flushed)-1])
					if err != nil && (!mayRefuse || !errors.Is(err, errUnplaced)) {
						t.Errorf("version %d, seed %d, %s at %d: %v", version, seed, name, at, err)
					}
				}
			}
		}
	}
}

func TestAnErrorOfTheDiskOrTheCallerIsNoWarning(t *testing.T) {
	o := writeOriginal(t, 0, 2)
	failure := errors.New("input/output error")
	in, _ := gzip.NewReader(io.MultiReader(bytes.NewReader(o.file[:o.flushed[3]]), iotest.ErrReader(failure)))
	if _, _, err := readUnpacked(in); !errors.Is(err, failure) {
		t.Errorf("a failing disk gave %v", err)
	}
	in, _ = gzip.NewReader(bytes.NewReader(o.file))
	if _, err := Read(in, func(stacks.Round) error { return io.EOF }); !errors.Is(err, io.EOF) {
		t.Errorf("the caller's error became %v", err)
	}
}

func TestJoinedRecordingsAreRefused(t *testing.T) {
	o := writeOriginal(t, 0, 2)
	if _, _, err := read(slices.Concat(o.file, o.file)); err == nil || !strings.Contains(err.Error(), "one by one") {
		t.Errorf("got %v", err)
	}
}
