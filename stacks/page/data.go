package page

import (
	"fmt"
	"slices"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
	"pmprof/stacks/report"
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
	// ShortNames has a short form of the long labels, by their numbers.
	ShortNames map[int32]string `json:"shortNames"`
	// For each node of the call tree, in preorder: how far back its caller is, and its frame.
	NodeCallers []int32      `json:"nodeCallers"`
	NodeFrames  []int32      `json:"nodeFrames"`
	Threads     []threadData `json:"threads"`
	Statuses    []statusData `json:"statuses"`
	// Origin is the local time of the start, in microseconds since 1970. It is 0 if the time of day is not known.
	Origin int64 `json:"origin"`
	// When each tick starts and ends, in microseconds. Both are empty for samples without times.
	Starts    []int64        `json:"starts"`
	Ends      []int64        `json:"ends"`
	Incidents []incidentData `json:"incidents"`
	// Story is nil unless the page is that of an incident.
	Story *storyData `json:"story"`
	// Columns are those of the activity table, which gives averages over the Rounds. There are none if
	// the samples have neither statements nor several processes.
	Columns []string `json:"columns"`
	Rounds  int      `json:"rounds"`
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
	// isFunction is false for a mere label, as a rule or a folded file gives.
	isFunction bool
}

type threadData struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	// Runs has five numbers for each run: node, status, first tick, ticks, and the count in each.
	Runs []float64 `json:"runs"`
	// Blamed has the runs in which the thread was held up, with the nodes of its holders' stacks.
	Blamed []float64 `json:"blamed"`
	// Holder says that the thread held up others for much of their waiting.
	Holder bool `json:"holder"`
	// Row names the thread's row in the activity table, for its samples without a statement.
	Row string `json:"row"`
}

const numbersPerRun = 5

// newData takes the threads' own tracks, and for those that were held up, the tracks of their holders' stacks.
func newData(h heading, tracks, blamed []*timeline.Track) *data {
	// The script expects lists, and a nil slice would be null.
	d := &data{
		heading: h, Threads: []threadData{}, Statuses: []statusData{},
		Starts: []int64{}, Ends: []int64{}, Incidents: []incidentData{}, Columns: []string{},
	}
	calls := newTree()
	var statuses numbering[status]
	encode := func(track *timeline.Track) []float64 {
		runs := make([]float64, 0, numbersPerRun*len(track.Runs))
		for _, r := range track.Runs {
			node := calls.add(r.Stack, r.Total())
			number := statuses.number(status{r.Status, statementOf(track.Thread, r.Stack)})
			runs = append(runs, float64(node), float64(number), float64(r.First), float64(r.Ticks), r.Count)
		}
		return runs
	}

	byProcess := slices.ContainsFunc(tracks, func(t *timeline.Track) bool { return t.Thread.PID != tracks[0].Thread.PID })
	places := map[stacks.Thread]int{}
	for i, track := range tracks {
		places[timeline.Identity(track.Thread)] = i
		d.Threads = append(d.Threads, threadData{
			Name: track.Thread.Name, Title: timeline.Title(track.Thread), Runs: encode(track), Blamed: []float64{},
			Row: report.OwnerOf(&stacks.Sample{Thread: track.Thread}, "").Label(byProcess),
		})
	}
	if byProcess || slices.ContainsFunc(statuses.Values, func(s status) bool { return s.statement != "" }) {
		for column := report.OnCPU; column <= report.Unknown; column++ {
			d.Columns = append(d.Columns, column.String())
		}
	}
	for _, track := range blamed {
		d.Threads[places[timeline.Identity(track.Thread)]].Blamed = encode(track)
	}
	for _, each := range statuses.Values {
		d.Statuses = append(d.Statuses, newStatusData(each))
	}

	calls.chooseFrames()
	positions := d.setNodes(calls)
	for _, thread := range d.Threads {
		for _, runs := range [][]float64{thread.Runs, thread.Blamed} {
			for i := 0; i < len(runs); i += numbersPerRun {
				runs[i] = float64(positions[int(runs[i])])
			}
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
			return frameData{n.label, modules.number(n.frame.Module), files.number(n.frame.File), n.frame.Line, n.frame.Inlined, n.frame.Name != ""}
		})
		positions[id] = int32(at)
		d.NodeCallers = append(d.NodeCallers, int32(at)-positions[n.parent])
		d.NodeFrames = append(d.NodeFrames, int32(frame))
	}
	d.Frames = frames.Values
	d.Labels, d.Modules, d.Files = calls.labels.Values, modules.Values, files.Values
	d.ShortNames = shortNames(d.Labels, d.Frames)
	return positions
}

func (d *data) setTicks(start time.Time, starts, ends []time.Duration) {
	if _, offset := start.Zone(); start.Year() > 1980 { // perf's times may count from boot, which then stands at 1970.
		d.Origin = start.Add(time.Duration(offset) * time.Second).UnixMicro()
	}
	for i := range starts {
		d.Starts = append(d.Starts, d.microseconds(start, starts[i]))
		d.Ends = append(d.Ends, d.microseconds(start, ends[i]))
	}
}

// microseconds counts from the Origin, which is up to a microsecond before the start. So a round lies
// on the same side of a time of day on the page as it does for --since.
func (d *data) microseconds(start time.Time, since time.Duration) int64 {
	if d.Origin != 0 {
		since += time.Duration(start.Nanosecond()) % time.Microsecond
	}
	return since.Microseconds()
}

// setIncidents puts the incidents on the timeline, and makes notes of those that lie outside it. The
// death of a process is noticed only after its last sample, so one that is a little late is on it too.
func (d *data) setIncidents(info stacks.Info) {
	const late = 2 * time.Second
	for _, incident := range info.Incidents {
		at := incident.Time.Sub(info.Start)
		if len(d.Ends) > 0 && 0 <= at && (at-late).Microseconds() <= slices.Max(d.Ends) {
			d.Incidents = append(d.Incidents, incidentData{d.microseconds(info.Start, at), incident.Reason})
		} else {
			clock := incident.Time.In(info.Start.Location()).Format(time.TimeOnly)
			d.Notes = append(d.Notes, fmt.Sprintf("Incident at %s: %s", clock, incident.Reason))
		}
	}
}
