package waiting

// Python builds its locks, conditions, queues and joins from one kind of lock, so neither the kernel nor the native
// frames can tell them apart. This file does so by the Python functions on the stack.

import (
	"path"
	"strings"

	"pmprof/stacks"
)

// pythonRole is what a Python function tells about a wait. Most have none, and a futex wait right in one of those is for
// a threading.Lock.
type pythonRole uint8

const (
	// The first four tell what a wait is for, if only helpers lie between them and the wait.
	pythonAwaitsWork pythonRole = iota + 1
	pythonAwaitsResult
	pythonAwaitsThread
	pythonTakesLock
	// pythonAwaitsCondition is a helper of those, and else a wait for a condition.
	pythonAwaitsCondition
	pythonHelper
	// Every wait inside a job is in the middle of work, but for a wait for more work.
	pythonRunsJob
	// Every wait inside a callback holds up all else that the event loop has to do.
	pythonRunsCallback
	// pythonInExtension is no function's role. It says that native code of a library has its own reason to wait.
	pythonInExtension
)

// pythonFunctions lists functions by the end of their file's path, and the last part of their name.
var pythonFunctions = map[string]map[string]pythonRole{
	"threading.py": {
		"wait": pythonAwaitsCondition, "wait_for": pythonAwaitsCondition, "_wait": pythonAwaitsCondition, "acquire": pythonTakesLock,
		"join": pythonAwaitsThread, "_wait_for_tstate_lock": pythonAwaitsThread, "_shutdown": pythonAwaitsThread,
		"start": pythonAwaitsResult,
	},
	"queue.py":               {"get": pythonAwaitsWork, "put": pythonAwaitsResult, "join": pythonAwaitsResult},
	"selectors.py":           {"select": pythonHelper},
	"socketserver.py":        {"serve_forever": pythonAwaitsWork, "handle_request": pythonAwaitsWork},
	"futures/thread.py":      {"_worker": pythonAwaitsWork, "run": pythonRunsJob},
	"futures/process.py":     {"wait_result_broken_or_wakeup": pythonAwaitsWork},
	"futures/_base.py":       {"result": pythonAwaitsResult, "exception": pythonAwaitsResult, "wait": pythonAwaitsResult, "as_completed": pythonAwaitsResult},
	"asyncio/base_events.py": {"_run_once": pythonAwaitsWork},
	"asyncio/events.py":      {"_run": pythonRunsCallback},
	"http/server.py":         {"handle_one_request": pythonAwaitsWork},
	"socket.py":              {"readinto": pythonHelper},
	// All but one of a process pool's idle workers wait for the lock of the pipe that brings the work.
	"multiprocessing/queues.py":      {"get": pythonAwaitsWork, "_feed": pythonAwaitsWork},
	"multiprocessing/synchronize.py": {"__enter__": pythonHelper, "wait": pythonAwaitsCondition},
	"multiprocessing/connection.py": {
		"recv": pythonHelper, "recv_bytes": pythonHelper, "_recv_bytes": pythonHelper, "_recv": pythonHelper,
		"poll": pythonHelper, "_poll": pythonHelper, "wait": pythonHelper,
	},
	"multiprocessing/pool.py": {
		"worker": pythonAwaitsWork, "_handle_tasks": pythonAwaitsWork, "_handle_results": pythonAwaitsWork,
		"_wait_for_updates": pythonAwaitsWork, "wait": pythonAwaitsResult, "next": pythonAwaitsResult,
	},
}

func pythonRoleOf(f *stacks.Frame) pythonRole {
	file := path.Base(f.File)
	functions := pythonFunctions[path.Base(path.Dir(f.File))+"/"+file]
	if functions == nil {
		functions = pythonFunctions[file]
	}
	return functions[f.Name[strings.LastIndexByte(f.Name, '.')+1:]]
}

// pythonEvidence is what the Python functions on a stack tell. It is zero for a stack without any.
type pythonEvidence struct {
	present, inJob, inCallback bool
	// innermost is the role of the last function that is no helper.
	innermost pythonRole
	// inUVLoop says that the frames since the last Python function include uvloop, an event loop in native code.
	inUVLoop bool
}

// add takes the next frame, from the root on.
func (e *pythonEvidence) add(f *stacks.Frame) {
	switch module := f.ModuleName(); {
	case f.Language == stacks.Python:
		e.addFunction(pythonRoleOf(f))
	case !e.present || f.Interpreter || f.Kernel || module == "" || IsLibc(module) || strings.HasPrefix(module, "_multiprocessing."):
	case strings.HasPrefix(module, "_queue.") || strings.HasPrefix(f.Name, stacks.SimpleQueuePrefix):
		e.innermost = pythonAwaitsWork
	default:
		e.innermost = pythonInExtension
		e.inUVLoop = e.inUVLoop || strings.Contains(f.Module, "/uvloop/")
	}
}

func (e *pythonEvidence) addFunction(role pythonRole) {
	e.present = true
	e.inJob = e.inJob || role == pythonRunsJob
	e.inCallback = e.inCallback || role == pythonRunsCallback || e.inUVLoop
	e.inUVLoop = false
	explained := e.innermost >= pythonAwaitsWork && e.innermost <= pythonTakesLock
	if isHelper := role == pythonHelper || role == pythonAwaitsCondition; !isHelper || !explained {
		e.innermost = role
	}
}

// kind returns what a futex wait is for, or "" if Python does not tell.
func (e *pythonEvidence) kind(wait *stacks.Wait) stacks.WaitKind {
	if !e.present || wait == nil || wait.Call != "futex" || wait.Kind == stacks.WaitLock {
		return ""
	}
	switch e.innermost {
	case pythonInExtension:
		return ""
	case pythonAwaitsWork, pythonAwaitsResult, pythonAwaitsCondition:
		return stacks.WaitCondition
	case pythonAwaitsThread:
		return stacks.WaitJoin
	}
	return stacks.WaitLock
}

// class returns the class of a thread that sleeps, if Python tells it.
func (e *pythonEvidence) class(wait *stacks.Wait) (class Class, known bool) {
	switch {
	case e.kind(wait) == stacks.WaitLock:
		return Locked, true
	case e.inCallback, e.innermost == pythonAwaitsResult:
		return Blocked, true
	case e.innermost == pythonAwaitsWork && (wait == nil || isWaitForInput(wait)):
		return Idle, true
	case e.inJob:
		return Blocked, true
	}
	return 0, false
}

// isWaitForInput tells a wait for work from what else a loop that serves work may do, such as sending a result.
func isWaitForInput(wait *stacks.Wait) bool {
	switch wait.Kind {
	case stacks.WaitPipe, stacks.WaitSocket:
		return IsRead(wait.Call)
	case stacks.WaitPoll:
		return true
	}
	return wait.Call == "futex"
}

// pythonRequestRole keeps only the role that a Python function can share with a native one of its name.
func pythonRequestRole(name string) role {
	// socketserver keeps a connection within process_request while it waits for the next request.
	if role := roleOfName(name); role == servesRequest && !strings.HasSuffix(name, "process_request") {
		return role
	}
	return ordinary
}
