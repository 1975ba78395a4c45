package page

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

// largeProfile has 100,000 distinct stacks of 10 to 30 frames from 20,000 functions, in 50 threads.
func largeProfile() []stacks.Round {
	var m stacktest.Maker
	random := rand.New(rand.NewPCG(1, 0))
	frames := make([]*stacks.Frame, 20_000)
	for i := range frames {
		frames[i] = m.Frame(stacks.Frame{Label: fmt.Sprint("engine::Stage::step_", i), Module: fmt.Sprintf("lib%d.so", i%5), File: "stage.cc", Line: i})
	}
	seen := map[*stacks.Stack]bool{}
	rounds := make([]stacks.Round, 2000)
	for n := range rounds {
		rounds[n] = stacktest.Round(n)
		for len(rounds[n].Samples) < 50 {
			sample := m.Sample(1+len(rounds[n].Samples), stacks.Running, "main")
			for at, depth := 0, 10+random.IntN(21); sample.Stack.Depth() < depth; {
				at = (at*7 + 1 + int(random.ExpFloat64()*0.8)) % len(frames)
				sample.Stack = m.Push(sample.Stack, frames[at])
			}
			if !seen[sample.Stack] {
				seen[sample.Stack] = true
				rounds[n].Samples = append(rounds[n].Samples, sample)
			}
		}
	}
	return rounds
}

// BenchmarkLargePage reports how long each action takes until its frame is drawn.
func BenchmarkLargePage(b *testing.B) {
	rounds := largeProfile()
	start := time.Now()
	page := stacktest.Write(b, NewWriter(), stacktest.Timed, rounds...)
	written := time.Since(start)
	url := save(b, page)
	p := tab{startChromium(b), b}
	p.must(p.browser.resize(1280, 900))
	p.open(url) // The browser's own start is not the page's.
	spent := map[string]time.Duration{}
	for b.Loop() {
		p.must(p.browser.navigate("about:blank"))
		start := time.Now()
		p.open(url)
		spent["open"] += time.Since(start)
		p.expectText("status", "100,000 samples")
		for _, action := range [][2]string{
			{"zoom", `app.graph.zoom(app.graph.rows[3][0].box)`},
			{"search", `app.change({search: "step_1.*7"}); while (!app.scene.search) await new Promise((next) => setTimeout(next))`},
			{"range", `app.change({zoom: "", search: "", range: "2-18"})`},
			{"invert", `app.change({direction: "inverted"})`},
		} {
			took, err := time.ParseDuration(p.eval(`(async (start) => { ` + action[1] +
				`; await new Promise((drawn) => setTimeout(drawn)); return performance.now() - start + "ms" })(performance.now())`))
			if err != nil {
				b.Fatal(err)
			}
			spent[action[0]] += took
		}
	}
	for name, total := range spent {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), name+"-ms")
	}
	b.ReportMetric(written.Seconds()*1000, "write-ms")
	b.ReportMetric(float64(len(page))/1e6, "MB")
}
