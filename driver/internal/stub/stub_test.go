package stub

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/unwind"
)

func converse(requests string) string {
	var s Stub
	view := View{Read: func(address uint64, into []byte) int {
		return copy(into, unwind.Memory{{Address: 0x10, Data: []byte("abc")}}.From(address))
	}}
	view.Registers.Set(arch.Host.GDBRegisters[1], 0x102)
	s.Show(view)
	var replies bytes.Buffer
	s.Serve(struct {
		io.Reader
		io.Writer
	}{strings.NewReader(requests), &replies})
	return replies.String()
}

func TestItReadsAndNeverWritesOrResumes(t *testing.T) {
	for requests, want := range map[string]string{
		"+$m11,8#00":                     "+$6263#d1",
		"$QStartNoAckMode#b0+$m99,1#00":  "+$OK#9a$E01#a6",
		"$g#67":                          "+$xxxxxxxxxxxxxxxx0201000000000000xx",
		"$M10,1:00#0$c#0$P0=0#0$Z0,1,1#": "+$#00+$#00+$#00+$#00",
	} {
		if got := converse(requests); !strings.HasPrefix(got, want) {
			t.Errorf("%s gave %s", requests, got)
		}
	}
}

func FuzzServe(f *testing.F) {
	f.Add("$m10,ffffffffffffffff#00$qSupported:x#00")
	f.Fuzz(func(t *testing.T, requests string) {
		if replies := converse(requests); strings.Count(replies, "$") > strings.Count(requests, "$") {
			t.Errorf("%q gave %q", requests, replies)
		}
	})
}
