package recording_test

import (
	"compress/gzip"
	"fmt"
	"os"

	"pmprof/stacks"
	"pmprof/stacks/folded"
	"pmprof/stacks/recording"
)

// This reads a file that pmprof record --save has written, and prints its folded stacks.
func ExampleRead() {
	file, err := os.Open("testdata/version1.rec")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		fmt.Println(err)
		return
	}

	var profile folded.Writer
	info, err := recording.Read(unpacked, func(round stacks.Round) error {
		profile.Add(round)
		return nil
	})
	if err != nil { // after a stacks.ReadWarning, the rounds so far are good
		fmt.Println(err)
	}
	if err := profile.Write(os.Stdout, info); err != nil {
		fmt.Println(err)
	}
	// Output:
	// main;[libz.so.1] 2
	// main;serve 6
}
