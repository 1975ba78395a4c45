package story

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func TestCoverPrintsWhatTheStorySays(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	cover := func(flag string) string {
		program := testproc.Build(t, "target/convert.c", "-fno-inline")
		out, err := exec.Command(testproc.Pmprof(t), "cover", flag, program, "a.png", "b.jpg").Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	_, missed, _ := strings.Cut(cover("--missed"), "overall")
	story, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	pid := regexp.MustCompile(`process \d+`)
	for _, printed := range []string{"b.jpg\n" + cover("--"), "overall" + missed} {
		if !strings.Contains(pid.ReplaceAllString(string(story), ""), pid.ReplaceAllString(printed, "")+"```") {
			t.Errorf("the story lacks:\n%s", printed)
		}
	}
}
