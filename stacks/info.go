package stacks

import "time"

// Info says what was sampled, where, and at what cost. Unknown values are zero.
type Info struct {
	Host string
	// Command is the command line of the profiler.
	Command   []string
	Processes []Process
	// Engine is "kernel", "snapshot" or "gdb" for samples, "perf" for those that perf took, and "trace"
	// for breakpoint hits.
	Engine string
	// Start is zero when the rounds have no times.
	Start    time.Time
	Duration time.Duration
	// Rate is the rate that was asked for, in Hz. The rate achieved is Rounds over Duration.
	Rate   float64
	Rounds int
	// Samples counts the samples taken, and Truncated those whose stack could not be finished.
	Samples, Truncated int
	Pause              Pause
	Captures           []Capture
	// Ended says why the run ended, such as "the process exited".
	Ended string
	// Notes are the warnings of the run, a sentence each.
	Notes []string
	// Incidents are the moments for which the samples were kept, if something triggered that.
	Incidents []Incident
}

// Incident is a moment at which something went wrong.
type Incident struct {
	Time   time.Time
	Reason string
	// Exec is what the command of watch --exec gave at this moment, or nil.
	Exec *ExecResult `json:",omitempty"`
}

// ExecResult is the outcome of a command that ran at a trigger.
type ExecResult struct {
	// Output is its stdout and stderr together, which may not be printable.
	Output string
	// Failure says how it went wrong, such as "exit status 1", and is "" if it did not.
	Failure string `json:",omitempty"`
}

// Process is a process that was sampled.
type Process struct {
	PID     int
	Name    string
	Command []string
}

// Pause is what sampling cost the processes.
type Pause struct {
	// Stops counts the times that a thread was stopped, and Interrupted those of them that broke
	// into a system call.
	Stops, Interrupted int
	Median, Max        time.Duration
	// Share is the part of its time, from 0 to 1, that the most paused thread lost.
	Share float64
}

// Capture asks for Expression to be evaluated in the frame of Function whenever that function is
// on a stack, or with no Function, for every sample. The value is Sample.Vars[Name].
type Capture struct {
	Name, Function, Expression string
}
