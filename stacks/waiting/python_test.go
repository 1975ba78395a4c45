package waiting

import (
	"strings"
	"testing"

	"pmprof/stacks"
)

// pythonStack reads frames such as "queue.py:Queue.get" for Python's, "!take_gil" for the interpreter's own, and
// "_queue.so" for native ones in a module.
func pythonStack(text string) *stacks.Stack {
	var table stacks.Table
	var stack *stacks.Stack
	for word := range strings.FieldsSeq(text) {
		frame := stacks.Frame{Module: word}
		if file, name, found := strings.Cut(word, ":"); found {
			frame = stacks.Frame{Name: name, File: "/usr/lib/python3/" + file, Module: "[python]", Language: stacks.Python}
		} else if name, found := strings.CutPrefix(word, "!"); found {
			frame = stacks.Frame{Name: name, Module: "python3", Interpreter: true}
		}
		stack = table.Push(stack, table.Frame(frame))
	}
	return stack
}

func TestClassesOfPythonsWaits(t *testing.T) {
	futex := stacks.Wait{Kind: stacks.WaitCondition, Call: "futex"}
	read := stacks.Wait{Kind: stacks.WaitSocket, Call: "recvfrom"}
	const worker, loop = "futures/thread.py:_worker ", "asyncio/base_events.py:BaseEventLoop._run_once "
	const job, callback = worker + "futures/thread.py:_WorkItem.run app.py:f ", loop + "asyncio/events.py:Handle._run app.py:f "
	const get = "queue.py:Queue.get threading.py:Condition.wait libc.so.6"
	for _, c := range []struct {
		stack string
		wait  stacks.Wait
		want  Class
	}{
		{worker + "_queue.so !PyThread_acquire_lock_timed libc.so.6", futex, Idle},
		{worker + "_queue.so libc.so.6", stacks.Wait{Kind: stacks.WaitLock, Call: "futex", Object: stacks.GIL}, Locked},
		{"app.py:wait libc.so.6", futex, Locked},
		{"queue.py:Queue.get threading.py:Condition.__enter__ libc.so.6", futex, Locked},
		{"threading.py:Semaphore.acquire threading.py:Condition.wait libc.so.6", futex, Locked},
		{job + "libc.so.6", read, Blocked},
		{job + get, futex, Idle},
		{callback + get, futex, Blocked},
		{callback + "socket.py:SocketIO.readinto libc.so.6", read, Blocked},
		{loop + "selectors.py:EpollSelector.select libc.so.6", stacks.Wait{Kind: stacks.WaitPoll, Call: "epoll_wait"}, Idle},
		{"app.py:main /uvloop/loop.so app.py:f libc.so.6", stacks.Wait{Kind: stacks.WaitTimer, Call: "clock_nanosleep"}, Blocked},
		{"multiprocessing/queues.py:Queue.get multiprocessing/synchronize.py:SemLock.__enter__ _multiprocessing.so libc.so.6", futex, Idle},
		{"app.py:f multiprocessing/synchronize.py:SemLock.__enter__ _multiprocessing.so libc.so.6", futex, Locked},
	} {
		sample := stacks.Sample{Thread: &stacks.Thread{}, Stack: pythonStack(c.stack), Activity: stacks.Sleeping, Wait: &c.wait}
		if got := new(Classifier).Class(&sample); got != c.want {
			t.Errorf("%s: got %v, want %v", c.stack, got, c.want)
		}
	}
}
