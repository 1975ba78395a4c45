package page

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
	"pmprof/stacks/stall"
	"pmprof/stacks/waiting"
)

func begun(info stacks.Info) *writer {
	w := NewWriter().(*writer)
	w.Begin(info)
	return w
}

// resolved returns scripted rounds with their holders, as the pipeline hands them to a writer.
func resolved(script ...string) (rounds []stacks.Round) {
	resolver, marker := waiting.Resolver{Patience: waiting.FullPatience}, waiting.Marker{}
	add := func(round stacks.Round) error {
		round.Samples = slices.Clone(round.Samples) // The resolver uses them again.
		marker.Apply(&round)
		rounds = append(rounds, round)
		return nil
	}
	for _, round := range stacktest.Script(script...) {
		_ = resolver.Add(round, add) // add never fails
	}
	_ = resolver.Flush(add)
	return rounds
}

// withStatements puts the sessions' statements below their stacks, as the rules for databases do.
func withStatements(rounds []stacks.Round) []stacks.Round {
	var table stacks.Table
	for _, round := range rounds {
		for i := range round.Samples {
			s := &round.Samples[i]
			label := "update stock set amount = amount - ? where item = ?"
			if s.Vars["sql"] == "" {
				label = "[idle in transaction] update stock set price = ? where item = ?"
			}
			if s.InTransaction {
				s.Stack = table.Stack(append([]*stacks.Frame{table.Frame(stacks.Frame{Label: label})}, s.Stack.Frames()...)...)
			}
		}
	}
	return rounds
}

func incidentPage(t *testing.T, result *stacks.ExecResult, rounds []stacks.Round) string {
	start := time.Date(2026, 1, 31, 3, 12, 0, 0, time.UTC)
	info := stacks.Info{
		Engine: "kernel", Start: start, Host: "db-primary-07.example.com", Processes: []stacks.Process{{PID: 1, Name: "postgres"}},
		Incidents: []stacks.Incident{{Time: start.Add(1500 * time.Millisecond), Reason: "locked >= 3", Exec: result}},
	}
	return save(t, stacktest.Write(t, begun(info), info, rounds...))
}

// rowLockPage has three sessions that wait for a row, which x has. w works, and h has an innocent transaction open.
func rowLockPage(t *testing.T) string {
	script := slices.Concat(
		slices.Repeat([]string{"w:work h:client x:client"}, 10),
		slices.Repeat([]string{"w:work a:row b:row c:row h:open x:open"}, 21), []string{"a<x b<a c<b w:work"},
		slices.Repeat([]string{"w:work h:client x:client"}, 8),
	)
	return incidentPage(t, &stacks.ExecResult{Output: " pid | blocked by\n  97 | {120}\n"}, withStatements(resolved(script...)))
}

func testStory(p tab) {
	p.expectText("story", "Incident at 03:12:01.500: locked >= 3 The stall began at 03:12:01.000, and lasted 2.0 s. "+
		"x (120) holds up 3 threads Show the holder's graph "+
		"Held up 3 threads: update stock set amount = amount - ? where item = ? in mysql_parse > lock_wait "+
		"Holder 100.0%: [idle in transaction] update stock set price = ? where item = ? in read_command > poll; waits in poll "+
		"It is the waker: it ended the waits. The output of --exec at 03:12:01.500 pid | blocked by 97 | {120}")
	p.expect(`app.timeline.threads.map(({name, holder}) => name + (holder ? "!" : ""))`, "x!,w,a,b,c,h")
	p.expectLane(0, 0.5, "waiting")
	p.expectLane(0, 2, "holding")
	p.expectLane(2, 2, "lock")
	p.expectLane(5, 2, "waiting")

	p.click("#causes button")
	p.expectGraph("all 100 / [idle in transaction] update stock set price = ? where item = ? 100 / read_command 100 / poll 100")
	p.expectText("status", "21 of 181 samples")
	p.expectText("clear-range", "03:12:01.0 to 03:12:03.1 · 2 s ✕")
}

func testFirstScreen(p tab) {
	for _, size := range [][2]int{{375, 667}, {1280, 800}} {
		p.resize(size[0], size[1])
		p.expect(`[...document.querySelectorAll("#when, #causes h2 > *, #causes code")].filter((part) => part.textContent).map((part) => {
			const {left, right, bottom} = part.getBoundingClientRect();
			return left >= 0 && right <= innerWidth && bottom <= innerHeight;
		})`, "true,true,true,true,true")
		p.expect("document.documentElement.scrollWidth <= innerWidth", "true")
		for _, theme := range []string{"dark", "light"} {
			p.press("t")
			p.saveScreenshot(fmt.Sprint(size[0], "-", theme))
		}
		p.click("#causes button")
		p.expect(`byId("graph").getBoundingClientRect().bottom <= innerHeight + 1`, "true")
		p.press("0")
		p.eval("scrollTo(0, 0)")
	}
}

// unendedPage has captured statements that no rule has made into frames.
func unendedPage(t *testing.T) string {
	return incidentPage(t, nil, resolved(slices.Repeat([]string{"a:row b:row h:open"}, 20)...))
}

func testStoryWithoutHolder(p tab) {
	p.expectText("causes", "A lock with no known holder holds up 2 threads Show the blamed graph "+
		"Held up 2 threads: in mysql_parse > lock_wait; waits for a condition "+
		"Holder No owner is known, and the waits have not ended, so there is no waker yet. "+
		"Suspects h (104): in read_command > poll "+stall.AboutSuspects)
	p.expect(`/update stock|select h/.test(JSON.stringify(app.profile.data))`, "false")
	p.expectText("show-activity", "hidden")
	p.click("#causes button")
	p.expectGraph("all 100 / [owner unknown] 100 / mysql_parse 100 / lock_wait 100")
}

func testBlamed(p tab) {
	p.click("#state [value=blamed]")
	p.expectGraph("all 100 / [idle in transaction] update stock set price = ? where item = ? 100 / read_command 100 / poll 100")
	p.zoom("poll")
	p.reopen(p.eval("location.href"))
	p.expectText("status", "63 of 181 samples · each waiter has its holder's stack · zoomed to 100.0%, poll")
	p.search("read_command")
	p.expectLane(2, 2, "match")
	p.expectLane(0, 2, "holding")
}

func testActivity(p tab) {
	p.click("#show-activity")
	p.expectText("functions", "hidden")
	p.expectText("activity", "Average number of threads in 40 rounds, without the idle ones total share cpu locked blocked "+
		"update stock set amount = amount - ? where item = ? 1.57 50.8% – 1.57 – w (119) 1.00 32.3% 1.00 – – "+
		"[idle in transaction] update stock set price = ? where item = ? 0.53 16.9% – – 0.53 [all] 3.10 100.0% 1.00 1.57 0.53")
	p.saveScreenshot("1280")
	p.dragRange(1.25, 2.25)
	p.expect(`byId("activity-rows").rows[0].cells[1].textContent`, "3.00")
	p.press("a")
	p.expectText("activity", "hidden")
}

func TestWaitingWithoutAHoldersStackIsBlamedUnderItsReason(t *testing.T) {
	blamer := stall.Blamer{Classifier: new(waiting.Classifier)}
	round := resolved("a:lock@m b:lock@n c:lock@o d:lock@p e:lock@q w:work")[0]
	for i, owner := range []int{'b', 'a', 'w', 'y'} {
		round.Samples[i].Wait = &stacks.Wait{Kind: stacks.WaitLock, Object: fmt.Sprint(i), Owner: owner, Deadlocked: i < 2}
	}
	want := strings.Repeat("[deadlock];pay;Mutex::lock | ", 2) + "work | [owner not seen];thread (121) | [owner unknown];pay;Mutex::lock"
	if got := stacktest.Text(blamer.Blame(round)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
