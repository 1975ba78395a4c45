package testproc

import (
	"errors"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestAFreezeIsHarmAndAShortStopIsNot(t *testing.T) {
	for freeze, want := range map[time.Duration]error{50 * time.Millisecond: nil, 5 * time.Second: errStopped} {
		p := StartCommand(t, exec.Command("cat"))
		p.Ends()
		if err := syscall.Kill(p.PID, syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		Eventually(t, "it stops", func() bool { return Harm(p.PID) != nil })
		thaw := time.AfterFunc(freeze, func() { _ = syscall.Kill(p.PID, syscall.SIGCONT) })
		if err := awaitRecovery(p.PID); !errors.Is(err, want) {
			t.Errorf("a freeze of %v gave %v", freeze, err)
		}
		thaw.Stop()
	}
}
