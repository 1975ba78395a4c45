package page

import (
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
)

// data is what the script is given. The type Data in assets/profile.js is its twin.
type data struct {
	heading
	// Noise is set for a comparison, whose two threads are the runs before and after. A change of
	// fewer standard errors than this is within sampling noise.
	Noise   float64     `json:"noise"`
	Labels  []string    `json:"labels"`
	Modules []string    `json:"modules"`
	Files   []string    `json:"files"`
	Frames  []frameData `json:"frames"`
	// For each node of the call tree, in preorder: how far back its caller is, and its frame.
	NodeCallers []int32      `json:"nodeCallers"`
	NodeFrames  []int32      `json:"nodeFrames"`
	Threads     []threadData `json:"threads"`
	Statuses    []statusData `json:"statuses"`
	// When each tick starts and ends, in microseconds. Both are empty for samples without times.
	Starts    []int64        `json:"starts"`
	Ends      []int64        `json:"ends"`
	Incidents []incidentData `json:"incidents"`
}

type incidentData struct {
	// Time is in microseconds, as the ticks are.
	Time   int64  `json:"time"`
	Reason string `json:"reason"`
}

type frameData struct {
	Label   int32 `json:"label"`
	Module  int32 `json:"module"`
	File    int32 `json:"file"`
	Line    int   `json:"line"`
	Inlined bool  `json:"inlined"`
}

type threadData struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	// Runs has five numbers for each run: node, status, first tick, ticks, and the count in each.
	Runs []float64 `json:"runs"`
}

const numbersPerRun = 5

func newData(h heading, tracks []*timeline.Track) *data {
	// The script expects lists, and a nil slice would be null.
	d := &data{
		heading: h, Threads: []threadData{}, Statuses: []statusData{},
		Starts: []int64{}, Ends: []int64{}, Incidents: []incidentData{},
	}
	calls := newTree()
	var statuses numbering[timeline.Status]
	for _, track := range tracks {
		runs := make([]float64, 0, numbersPerRun*len(track.Runs))
		for _, r := range track.Runs {
			node := calls.add(r.Stack, r.Total())
			status := statuses.number(r.Status)
			runs = append(runs, float64(node), float64(status), float64(r.First), float64(r.Ticks), r.Count)
		}
		d.Threads = append(d.Threads, threadData{track.Thread.Name, timeline.Title(track.Thread), runs})
	}
	for _, status := range statuses.Values {
		d.Statuses = append(d.Statuses, newStatusData(status))
	}
	calls.chooseFrames()
	positions := d.setNodes(calls)
	for _, thread := range d.Threads {
		for i := 0; i < len(thread.Runs); i += numbersPerRun {
			thread.Runs[i] = float64(positions[int(thread.Runs[i])])
		}
	}
	return d
}

// setNodes lists the tree's nodes and their frames, and returns where each node went.
func (d *data) setNodes(calls *tree) []int32 {
	var modules, files numbering[string]
	var frames stacks.List[*stacks.Frame, frameData]
	positions := make([]int32, len(calls.nodes))
	for at, id := range calls.preorder() {
		n := calls.nodes[id]
		frame := frames.Index(n.frame, func() frameData {
			return frameData{n.label, modules.number(n.frame.Module), files.number(n.frame.File), n.frame.Line, n.frame.Inlined}
		})
		positions[id] = int32(at)
		d.NodeCallers = append(d.NodeCallers, int32(at)-positions[n.parent])
		d.NodeFrames = append(d.NodeFrames, int32(frame))
	}
	d.Frames = frames.Values
	d.Labels, d.Modules, d.Files = calls.labels.Values, modules.Values, files.Values
	return positions
}

func (d *data) setTicks(starts, ends []time.Duration) {
	for i := range starts {
		d.Starts = append(d.Starts, starts[i].Microseconds())
		d.Ends = append(d.Ends, ends[i].Microseconds())
	}
}

// setIncidents keeps the incidents that lie on the timeline, which ends at end. The death of a
// process is noticed only after its last sample, so one that is a little late is kept too.
func (d *data) setIncidents(info stacks.Info, end time.Duration) {
	const late = 2 * time.Second
	for _, incident := range info.Incidents {
		at := incident.Time.Sub(info.Start)
		if 0 <= at && at <= end+late {
			d.Incidents = append(d.Incidents, incidentData{at.Microseconds(), incident.Reason})
		}
	}
}
