package formats

import (
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

func TestJSONLWritesEachRoundAsItComes(t *testing.T) {
	var table stacks.Table
	stack := table.Stack(table.Frame(stacks.Frame{Label: "main"}), table.Frame(stacks.Frame{Label: "f<\"a\">\n"}))
	thread := &stacks.Thread{PID: 7, TID: 8, Name: "worker", Process: "app", Title: "app -v"}
	var out strings.Builder
	format, _ := OfPath("samples.jsonl")
	write := format.Stream(&out, stacks.Info{Start: time.Unix(1000, 0)})
	for _, step := range []struct {
		sample stacks.Sample
		want   string
	}{
		{
			stacks.Sample{
				Thread: thread, Stack: stack, Count: 1, Activity: stacks.Sleeping, Vars: map[string]string{"q": "x"},
				Wait: &stacks.Wait{Kind: "lock", Call: "futex", Object: "m", Owner: 9, OwnerName: "keeper"},
			},
			`{"round":1,"time":0.5,"clock":1000.5,"pid":7,"tid":8,"process":"app","title":"app -v","thread":"worker","running":false,"state":"sleep",` +
				`"wait":{"kind":"lock","call":"futex","object":"m","owner":9,"owner_name":"keeper","deadlocked":false},"vars":{"q":"x"},"count":1,`,
		},
		{
			stacks.Sample{Thread: &stacks.Thread{}, Stack: stack, Count: 2.5, Call: &stacks.Call{Depth: 1, Duration: time.Second}},
			`{"round":2,"time":0.5,"clock":1000.5,"pid":0,"tid":0,"process":"","title":"","thread":"","running":null,"state":null,` +
				`"wait":null,"vars":{},"count":2.5,"depth":1,"duration":1,"returned":null,`,
		},
	} {
		out.Reset()
		err := write(stacks.Round{Time: time.Second / 2, Samples: []stacks.Sample{step.sample}})
		if want := step.want + `"stack":["main","f<\"a\">\n"]}` + "\n"; err != nil || out.String() != want {
			t.Errorf("got %s (%v)\nwant %s", &out, err, want)
		}
	}
}
