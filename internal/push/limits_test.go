package push

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/profiles/v1development"
	"google.golang.org/protobuf/proto"

	"pmprof/stacks"
)

// pushRounds sends each round as a period, and returns the log.
func pushRounds(t *testing.T, url string, onCPU bool, rounds ...stacks.Round) string {
	t.Helper()
	return logged(t, func() {
		p, err := Open(url, nil, onCPU)
		if err != nil {
			t.Fatal(err)
		}
		p.patience = time.Minute
		for _, round := range rounds {
			period := p.NewPeriod()
			_ = period.Add(round)
			if err := period.Finish(stacks.Info{Start: time.Unix(100, 0), Duration: time.Second, Rounds: 100})(); err != nil {
				t.Fatal(err)
			}
		}
		p.Close()
	})
}

// roundIn returns a round with a sample in each of so many functions.
func roundIn(prefix string, functions int) (round stacks.Round) {
	var table stacks.Table
	for i := range functions {
		stack := table.Stack(&stacks.Frame{Label: fmt.Sprint(prefix, i)})
		round.Samples = append(round.Samples, stacks.Sample{Thread: &stacks.Thread{PID: i, TID: i}, Stack: stack, Activity: stacks.OnCPU, Count: 1})
	}
	return round
}

func decode(t *testing.T, r *http.Request) *collector.ExportProfilesServiceRequest {
	body, _ := io.ReadAll(r.Body)
	request := new(collector.ExportProfilesServiceRequest)
	if err := proto.Unmarshal(body, request); err != nil {
		t.Error(err)
	}
	return request
}

func TestAPeriodThatIsAlwaysRefusedHoldsUpNoOther(t *testing.T) {
	var attempts string
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte("refused")) {
			attempts += "x"
			w.WriteHeader(http.StatusTooManyRequests)
		} else {
			attempts += "."
		}
	})
	log := pushRounds(t, server.URL, false, roundIn("refused", 1), roundIn("a", 2), roundIn("b", 3))
	if strings.Count(attempts, "x") != maxRefusals || !strings.HasSuffix(attempts, "x") ||
		!strings.Contains(log, "sent 2 periods with 5 samples; dropped 1 period with 1 sample") {
		t.Errorf("the attempts were %s, and the log:\n%s", attempts, log)
	}
}

func TestALargePeriodIsSplit(t *testing.T) {
	samples, times := 0, map[uint64]int{}
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		resources := decode(t, r).ResourceProfiles
		profile := resources[0].ScopeProfiles[0].Profiles[0]
		if len(resources) != 1 || len(profile.Samples) > 16_000 || r.ContentLength > 2e6 {
			t.Errorf("got %d profiles, %d samples and %d bytes", len(resources), len(profile.Samples), r.ContentLength)
		}
		samples += len(profile.Samples)
		times[profile.TimeUnixNano]++
	})
	log := pushRounds(t, server.URL, false, roundIn("f", 16_001), roundIn(strings.Repeat("long", 1000), 600))
	if samples != 16_601 || len(times) != 4 || !strings.HasSuffix(log, "sent 2 periods with 16601 samples\n") {
		t.Errorf("got %d samples at %v, and the log:\n%s", samples, times, log)
	}
}

func TestOnCPUSendsCPUTime(t *testing.T) {
	var got string
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		request := decode(t, r)
		profile := request.ResourceProfiles[0].ScopeProfiles[0].Profiles[0]
		got = fmt.Sprint(len(profile.Samples), " of ", time.Duration(profile.Period), " ", request.Dictionary.StringTable[profile.PeriodType.TypeStrindex])
	})
	round := roundIn("f", 3)
	round.Samples[1].Activity = stacks.Runnable
	if pushRounds(t, server.URL, true, round); got != "2 of 10ms cpu" {
		t.Errorf("got %s", got)
	}
}
