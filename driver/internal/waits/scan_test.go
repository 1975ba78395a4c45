package waits

import (
	"os"
	"testing"
	"time"
)

// slowQuery is answered when its channel is closed.
type slowQuery chan struct{}

func (q slowQuery) resolve(*scan) any {
	<-q
	return "slow"
}

func TestALocksOwnerDoesNotWaitForASlowLookup(t *testing.T) {
	var s scanner
	s.collect(time.Now())
	scanOnce := func() {
		s.startLocksFirst(1)
		s.await(10 * time.Second)
		s.collect(time.Now())
	}
	slow, owner := make(slowQuery), ownerQuery{process: &Process{pid: os.Getpid()}, innerID: os.Getpid()}
	s.ask(slow, time.Time{})
	s.ask(owner, time.Time{})
	scanOnce()
	if got := s.answers[owner].value; got != os.Getpid() {
		t.Errorf("the owner is %v", got)
	}
	close(slow)
	scanOnce()
	if got := s.answers[slow].value; got != "slow" || s.isBusy() {
		t.Errorf("the slow lookup gave %v", got)
	}
}
