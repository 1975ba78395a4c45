package mi_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"pmprof/driver/mi"
	"pmprof/internal/testproc"
)

func TestParse(t *testing.T) {
	text := func(key, text string) mi.Item { return mi.Item{Key: key, Value: mi.Value{Text: text}} }
	group := func(key string, items ...mi.Item) mi.Item { return mi.Item{Key: key, Value: mi.Value{Items: items}} }
	for line, want := range map[string]mi.Record{
		`12^done` + "\r\n":          {Kind: mi.Result, Token: 12, Class: "done"},
		`~"caf\303\251\t\"\\\e\n"`:  {Kind: mi.Console, Value: mi.Value{Text: "café\t\"\\\x1b\n"}},
		`=x,id="1",id="2"`:          {Kind: mi.Notify, Class: "x", Value: mi.Value{Items: []mi.Item{text("id", "1"), text("id", "2")}}},
		`*x,a=[b={},b=["c"]]`:       {Kind: mi.Exec, Class: "x", Value: mi.Value{Items: []mi.Item{group("a", group("b"), group("b", text("", "c")))}}},
		`^done,bkpt={n="1"},{n=""}`: {Kind: mi.Result, Class: "done", Value: mi.Value{Items: []mi.Item{group("bkpt", text("n", "1")), group("", text("n", ""))}}},
	} {
		if got, err := mi.Parse(line); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", line, got, err)
		}
	}
	for _, line := range []string{"", "hello", "^", `^done,a`, `^done,a="b`, `^done,a=[`, `~"a\`, `~"a"b`, "^x,a=" + strings.Repeat("[", 1e6)} {
		if got, err := mi.Parse(line); err == nil {
			t.Errorf("%.20s gave %+v", line, got)
		}
	}
}

func randomValue(r *rand.Rand, depth int) (string, mi.Value) {
	if depth == 0 || r.IntN(3) == 0 {
		text := make([]byte, r.IntN(8))
		for i := range text {
			text[i] = byte(r.Uint32())
		}
		return mi.Quote(string(text)), mi.Value{Text: string(text)}
	}
	var parts []string
	var value mi.Value
	for range r.IntN(4) {
		key := []string{"", "a", "thread-id"}[r.IntN(3)]
		written, item := randomValue(r, depth-1)
		parts, value.Items = append(parts, strings.TrimPrefix(key+"="+written, "=")), append(value.Items, mi.Item{Key: key, Value: item})
	}
	return fmt.Sprintf([]string{"[%s]", "{%s}"}[r.IntN(2)], strings.Join(parts, ",")), value
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		written, want := randomValue(r, 4)
		if got, err := mi.Parse("^done,v=" + written); err != nil || !reflect.DeepEqual(got.Get("v"), want) {
			t.Fatalf("%s gave %+v, %v", written, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`7^done,stack=[frame={level="0",func="caf\303\251"}]`)
	f.Fuzz(func(t *testing.T, line string) {
		_, _ = mi.Parse(line)
		if got, err := mi.Parse("~" + mi.Quote(line)); err != nil || got.Text != line {
			t.Errorf("%q came back as %q, %v", line, got.Text, err)
		}
	})
}

func TestRepliesOfAnyLengthAmongNoise(t *testing.T) {
	commands, toGDB := io.Pipe()
	fromGDB, replies := io.Pipe()
	var events []string
	client := mi.NewClient(fromGDB, toGDB, func(r mi.Record) { events = append(events, r.Class) })
	long := strings.Repeat("x", 5<<20)
	go func() {
		lines := bufio.NewReader(commands)
		first, _ := lines.ReadString('-')
		_, _ = lines.ReadString('\n')
		second, _ := lines.ReadString('-')
		fmt.Fprintf(replies, "noise\n(gdb) \n*stopped\n%s^done,v=\"%s\"\n%s^done,v=[\n", first[:len(first)-1], long, second[:len(second)-1])
		replies.Close()
	}()
	first, second := client.Send("-first"), client.Send("-second")
	if got, err := first.Wait(time.Minute); err != nil || got.Str("v") != long {
		t.Errorf("got %d bytes, %v", len(got.Str("v")), err)
	}
	if _, err := second.Wait(time.Minute); err == nil || !strings.Contains(err.Error(), "read gdb's line") {
		t.Errorf("a garbled reply gave %v", err)
	}
	if <-client.Done(); !reflect.DeepEqual(events, []string{"stopped"}) {
		t.Errorf("events %q", events)
	}
}

func TestDeadlineHoldsWhenGDBReadsNothing(t *testing.T) {
	_, toGDB := io.Pipe()
	fromGDB, replies := io.Pipe()
	defer replies.Close()
	if _, err := mi.NewClient(fromGDB, toGDB, nil).Do(time.Millisecond, "-list-features"); !errors.Is(err, mi.ErrTimeout) {
		t.Error(err)
	}
}

func TestRealGDB(t *testing.T) {
	gdb := exec.Command(testproc.GDB(), "-nx", "-q", "--interpreter=mi3")
	in, _ := gdb.StdinPipe()
	out, _ := gdb.StdoutPipe()
	if err := gdb.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = gdb.Process.Kill(), gdb.Wait() }()
	client := mi.NewClient(out, in, nil)
	if got, err := client.Do(time.Minute, "-interpreter-exec console "+mi.Quote(`echo café "a" \\ b`)); err != nil || got.Text != `café "a" \ b` {
		t.Errorf("echo gave %q, %v", got.Text, err)
	}
	if _, err := client.Do(time.Minute, "-nonsense"); !errors.As(err, new(*mi.Error)) {
		t.Errorf("an unknown command gave %v", err)
	}
	if _, err := client.Do(time.Minute, "-list-features\n-gdb-exit"); err == nil {
		t.Error("two commands went as one")
	}
	_ = gdb.Process.Kill()
	<-client.Done()
	if _, err := client.Do(time.Minute, "-list-features"); !errors.Is(err, mi.ErrClosed) {
		t.Errorf("a dead gdb gave %v", err)
	}
}

func BenchmarkParseFrame(b *testing.B) {
	const frames = 1000
	line := "^done,stack=[" + strings.Repeat(`frame={level="1",addr="0x00005555555551a9",func="work",file="a.c",fullname="/src/a.c",line="7",arch="i386:x86-64"},`, frames) + "{}]"
	for b.Loop() {
		if _, err := mi.Parse(line); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*frames), "ns/frame")
}
