package push

import (
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/profiles/v1development"
	"google.golang.org/protobuf/proto"

	"pmprof/stacks"
)

// logged runs a function, and returns what it printed on stderr.
func logged(t *testing.T, run func()) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	defer func(usual *os.File) { os.Stderr = usual }(os.Stderr)
	os.Stderr = file
	run()
	text, _ := os.ReadFile(file.Name())
	return string(text)
}

// pushPeriods sends periods of three samples each, and returns the log.
func pushPeriods(t *testing.T, url string, periods int, patience time.Duration, labels ...string) string {
	t.Helper()
	stack := new(stacks.Table).Stack(&stacks.Frame{Label: "main", Module: "/app", BuildID: "99f9"}, &stacks.Frame{Label: "caf\xe9"})
	return logged(t, func() {
		p, err := Open(url, labels, false)
		if err != nil {
			t.Fatal(err)
		}
		p.patience = patience
		for range periods {
			period := p.NewPeriod()
			for i, activity := range []stacks.Activity{stacks.OnCPU, stacks.Sleeping, stacks.OnCPU} {
				thread := &stacks.Thread{PID: 7, TID: 8, Name: "worker", Process: "app", Title: fmt.Sprint("busy with ", i)}
				_ = period.Add(stacks.Round{Samples: []stacks.Sample{{Thread: thread, Stack: stack, Activity: activity, Count: 1}}})
			}
			if err := period.Finish(stacks.Info{Host: "db1", Start: time.Unix(100, 0), Duration: 3 * time.Second, Rounds: 3})(); err != nil {
				t.Fatal(err)
			}
		}
		p.Close()
	})
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestWhatAReceiverGets(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "tenant=general")
	t.Setenv("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", " tenant = a%2Cb+c ,")
	t.Setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "env=test,zone=b")
	var got collector.ExportProfilesServiceRequest
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if r.URL.Path != standardPath || r.Header.Get("Tenant") != "a,b+c" || user != "me" || password != "p@ss" {
			t.Errorf("got %s with %v", r.URL, r.Header)
		}
		unpacked, err := gzip.NewReader(r.Body)
		if err == nil {
			body, _ := io.ReadAll(unpacked)
			err = proto.Unmarshal(body, &got)
		}
		if err != nil {
			t.Error(err)
		}
	})
	log := pushPeriods(t, strings.Replace(server.URL, "//", "//me:p%40ss@", 1), 1, time.Minute, "env=prod")
	if log != "pmprof: push to "+server.URL+": sent 1 period with 3 samples\n" {
		t.Fatal(log)
	}
	d, process := got.Dictionary, got.ResourceProfiles[0]
	var text strings.Builder
	for _, a := range process.Resource.Attributes {
		fmt.Fprintf(&text, "%s=%s ", a.Key, a.Value.GetStringValue())
	}
	profile := process.ScopeProfiles[0].Profiles[0]
	fmt.Fprintln(&text, time.Duration(profile.TimeUnixNano), time.Duration(profile.DurationNano), time.Duration(profile.Period))
	for _, sample := range profile.Samples {
		for _, location := range d.StackTable[sample.StackIndex].LocationIndices {
			fmt.Fprint(&text, d.StringTable[d.FunctionTable[d.LocationTable[location].Lines[0].FunctionIndex].NameStrindex], " ")
		}
		fmt.Fprintln(&text, d.AttributeTable[sample.AttributeIndices[1]].Value.GetStringValue(), sample.Values)
	}
	want := "env=prod host.arch=" + runtime.GOARCH + " host.name=db1 os.type=linux process.executable.name=app service.name=app zone=b " +
		"1m40s 3s 1s\ncaf\ufffd main cpu [2]\ncaf\ufffd main sleep [1]\n"
	if text.String() != want {
		t.Errorf("got %s", &text)
	}
}

func TestOnlySomeAnswersAreRetried(t *testing.T) {
	rejected, _ := proto.Marshal(&collector.ExportProfilesServiceResponse{
		PartialSuccess: &collector.ExportProfilesPartialSuccess{RejectedProfiles: 1, ErrorMessage: "too old"},
	})
	for _, c := range []struct {
		status           int
		retryAfter, body string
		attempts         int
		log              string
	}{
		{429, "1", "", 2, "sent 1 period"}, {502, "", "", 2, "it works again"},
		{500, "1", "\x08\x0d\x12\x04oops", 1, "500 Internal Server Error: oops; such periods are dropped"},
		{307, "", "", 1, "dropped 1 period with 3 samples"}, {200, "", string(rejected), 1, "rejected 1 profile: too old"},
		{200, "", "<!DOCTYPE html><title>Parca</title>", 1, "sent 0 periods with 0 samples; dropped 1 period"}, {202, "", "OK", 1, "check the URL"},
	} {
		var times []time.Time
		server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			times = append(times, time.Now())
			if len(times) == 1 {
				w.Header().Set("Retry-After", c.retryAfter)
				w.Header().Set("Location", "/elsewhere")
				w.Header().Set("Content-Type", "application/x-protobuf")
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			}
		})
		log := pushPeriods(t, server.URL, 1, time.Minute)
		if len(times) != c.attempts || !strings.Contains(log, c.log) || c.status == 429 && times[1].Sub(times[0]) < time.Second {
			t.Errorf("%d: attempts at %v, and the log:\n%s", c.status, times, log)
		}
	}
	date := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	if wait := retryAfter(http.Header{"Retry-After": {date}}); wait < 59*time.Minute || wait > time.Hour {
		t.Errorf("until %s it is %v", date, wait)
	}
}

func TestAStuckReceiverCostsOnlyTheOldestPeriods(t *testing.T) {
	release := make(chan struct{})
	server := serve(t, func(http.ResponseWriter, *http.Request) { <-release })
	log := logged(t, func() {
		p, err := Open(server.URL, nil, false)
		if err != nil {
			t.Fatal(err)
		}
		p.patience = time.Millisecond
		for i := range int64(1000) {
			p.enqueue(request{body: make([]byte, 1<<16), samples: i, period: &delivery{pending: 1}})
		}
		p.mu.Lock()
		if n := len(p.queue); n<<16 > maxQueuedBytes || p.queue[n-1].samples != 999 {
			t.Errorf("%d periods are queued", n)
		}
		p.mu.Unlock()
		p.Close()
	})
	close(release)
	if !strings.Contains(log, "sent 0 periods with 0 samples; dropped 1000 periods with 499500 samples") {
		t.Error(log)
	}
}

func TestCredentialsAreNeverLogged(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=Token%20hush1")
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		http.Error(w, fmt.Sprint("refused ", r.URL, password, r.Header["X-Key"], r.Header["Authorization"], " hush1"), http.StatusUnauthorized)
	})
	url := strings.Replace(server.URL, "//", "//me:hush2@", 1) + "/hush3?key=hush4"
	log := pushPeriods(t, url, 2, time.Minute)
	if strings.Count(log, "401 Unauthorized: refused") != 1 {
		t.Errorf("the refusal is not logged once:\n%s", log)
	}
	server.Close()
	log += pushPeriods(t, url, 1, 200*time.Millisecond)
	for _, bad := range []string{"me:hush@HOST", "http://me:hush/@HOST", "http://HOST/hush@HOST", "ftp://me:hush@HOST"} {
		_, err := newReceiver(strings.ReplaceAll(bad, "HOST", server.Listener.Addr().String()))
		if err == nil {
			t.Fatalf("%s was accepted", bad)
		}
		log += err.Error()
	}
	if strings.Contains(log, "hush") || strings.Contains(log, base64.StdEncoding.EncodeToString([]byte("me:hush2"))) {
		t.Error(log)
	}
}

func TestTLSComesFromTheEnvironment(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()
	key, _ := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	certificate := &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}
	for name, block := range map[string]*pem.Block{"CERTIFICATE": certificate, "CLIENT_CERTIFICATE": certificate, "CLIENT_KEY": {Type: "PRIVATE KEY", Bytes: key}} {
		path := filepath.Join(t.TempDir(), "pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(block), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("OTEL_EXPORTER_OTLP_"+name, path)
	}
	if log := pushPeriods(t, server.URL, 1, 20*time.Second); !strings.HasSuffix(log, ": sent 1 period with 3 samples\n") {
		t.Error(log)
	}
}

func TestBadSettingsFailAtTheStart(t *testing.T) {
	server := serve(t, http.NotFound)
	for name, value := range map[string]string{
		"HEADERS": "hush", "PROFILES_HEADERS": "a=hush%0A", "TIMEOUT": "5s", "COMPRESSION": "zstd", "CERTIFICATE": os.DevNull, "CLIENT_KEY": "hush",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_"+name, value)
			if _, err := newReceiver(server.URL); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "hush") {
				t.Errorf("got %v", err)
			}
		})
	}
}
