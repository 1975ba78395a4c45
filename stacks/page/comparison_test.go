package page

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"pmprof/stacks/internal/stacktest"
)

// saveComparison takes each side as lines of folded stacks.
func saveComparison(t testing.TB, before, after []string) string {
	var out bytes.Buffer
	old := Side{"before-the-upgrade.pmprof", stacktest.Lines(before...).Samples}
	current := Side{"after-the-upgrade.pmprof", stacktest.Lines(after...).Samples}
	if err := WriteComparison(&out, old, current, 3); err != nil {
		t.Fatal(err)
	}
	return save(t, out.Bytes())
}

// expectColours takes red, blue or grey for each box in a row of the graph.
func (p tab) expectColours(depth int, want string) {
	p.t.Helper()
	p.expect(fmt.Sprintf(`app.graph.rows[%d].map(({box}) =>
		({"hsl(4": "red", "hsl(214": "blue", "hsl(220": "grey"})[app.graph.colour(box).split(" ")[0]])`, depth), want)
}

func comparisonPage(t *testing.T) string {
	return saveComparison(t,
		[]string{"dropped 100", "grew 200", "same 300", "shrank 400"},
		[]string{"grew 1000", "same 620", "shrank 380"})
}

func testComparison(p tab) {
	p.expectGraph("all 100 / grew 50, same 31, shrank 19")
	p.expectColours(1, "red,grey,blue")
	p.expectText("rows", "+30.0 +30.0 grew −21.0 −21.0 shrank −10.0 −10.0 gone dropped ~ +1.0 ~ +1.0 same")
	p.press("bi")
	p.search("dropped")
	p.expectGraph("all 100 / shrank 40, same 30, grew 20, dropped 10")
	p.expectText("matched", "10.0% → 0.0% match")

	p.press(kb.Enter + "0b")
	p.click("#rows tr:nth-child(3)") // Only the profile before has this function.
	p.expectGraph("all 100 / shrank 40, same 30, grew 20, dropped 10")
}

// growthPage has a function, copy, that grows too little under any one caller to stand out there.
func growthPage(t *testing.T) string {
	before := []string{"idle 790", "legacy;idle 10"}
	after := []string{"idle 695", "fresh 5"}
	for caller := range 10 {
		before = append(before, fmt.Sprintf("caller%d;copy 20", caller))
		after = append(after, fmt.Sprintf("caller%d;copy 30", caller))
	}
	return saveComparison(t, before, after)
}

func testGrowth(p tab) {
	p.expectColours(2, "red,red,red,red,red,red,red,red,red,red")
	p.hover("copy")
	p.expectTip("copy Total 3.0% · 30 samples Self 3.0% · 30 samples Before 2.0% After 3.0% " +
		"Change ~ +1.0 points, within noise Whole function +10.0 points")

	const firstRows = `[...byId("rows").rows].slice(0, 2).map((row) => row.innerText.replace(/\s+/g, " "))`
	p.click("th:nth-child(1) button")
	p.expect(firstRows, "+10.0 +10.0 copy,~ +0.5 ~ +0.5 new fresh")
	p.click("th:nth-child(3) button")
	p.expect(firstRows, "0 −1.0 gone legacy,~ +0.5 ~ +0.5 new fresh")
}
