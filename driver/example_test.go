package driver_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"

	"pmprof/driver"
	"pmprof/stacks"
	"pmprof/stacks/folded"
)

// This samples a running process, and prints its folded stacks.
func Example() {
	target := exec.Command("sleep", "60")
	if err := target.Start(); err != nil {
		log.Fatal(err)
	}
	defer func() {
		_ = target.Process.Kill()
		_ = target.Wait()
	}()

	sampler, err := driver.Open(driver.Options{PIDs: []int{target.Process.Pid}, Rounds: 20})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer sampler.Close()

	var profile folded.Writer
	err = sampler.Run(context.Background(), func(round stacks.Round) error {
		profile.Add(round)
		return nil
	})
	if err == nil {
		err = profile.Write(os.Stderr, sampler.Info()) // lines such as "_start;main;nanosleep 20"
	}
	fmt.Println(sampler.Info().Rounds, "rounds, error:", err)
	// Output: 20 rounds, error: <nil>
}
