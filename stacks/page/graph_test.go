package page

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func linesPage(t testing.TB, lines ...string) string {
	return save(t, stacktest.Write(t, NewWriter(), stacks.Info{}, stacktest.Lines(lines...)))
}

func testZoomOnAnotherPage(p tab) {
	p.zoom("sort")
	fragment := p.eval("location.hash")
	p.open(linesPage(p.t, "init;load", "main;accept", "main;flush", "main;sort") + fragment)
	p.expectText("status", "4 samples · zoomed to 25.0%, sort")
	p.open(linesPage(p.t, "main;accept", "main;flush", "main;wait") + fragment)
	p.expectText("status", "3 samples")
}

func testZoomReturns(p tab) {
	p.zoom("sort")
	p.dragRange(0.505, 0.905)
	p.press(strings.Repeat(kb.ArrowLeft, 3))
	p.expectText("status", "82 of 200 samples · zoomed to 100.0%, main · the chosen zoom has no samples in this range")
	p.press(kb.ArrowRight)
	p.expectGraph("all 100 / main 100 / sort 100 / sort 100")
}

// branchesPage has a function that lies 60 deep, and one that is narrower than a pixel.
func branchesPage(t *testing.T) string {
	return linesPage(t, "main;"+strings.Repeat("descend;", 58)+"deep 6000", "main;other 3000", "main;side;tiny 1")
}

func testRowShowsItsFunction(p tab) {
	for row, name := range []string{"deep", "other", "tiny"} {
		p.zoom([]string{"other", "descend", "main"}[row])
		p.click(fmt.Sprintf("#rows tr:nth-child(%d)", row+1))
		p.hover(name)
		p.expect(`byId("tooltip").checkVisibility() && byId("tooltip").firstChild.textContent`, name)
		p.back() // The search and the zoom were one step.
		p.expectText("matched", "")
		p.press("0")
	}
}

func testSortScrollsToTop(p tab) {
	p.eval(`byId("functions").scrollTop = 500`)
	p.click("th:nth-child(3) button")
	p.expect(`byId("functions").scrollTop`, "0")
}

var longArguments = strings.Repeat("std::pair<int, long>, ", 27)

func templatesPage(t *testing.T) string {
	return linesPage(t,
		"db::Table<"+longArguments+"Row, 1>::find 5",
		"db::Table<"+longArguments+"Row, 2>::find 4",
		"db::Table<"+longArguments+"Key, 1>::find 3",
		"db::Table<"+longArguments+"Row, 1>::operator<< 2",
		"std::vector<int>::size 1")
}

func testLongNames(p tab) {
	p.expectFunctions("db::Table<…>::find ‹Row, 1›,db::Table<…>::find ‹Row, 2›,db::Table<…>::find ‹Key›," +
		"db::Table<…>::operator<<,std::vector<int>::size")
	whole := "db::Table<" + longArguments + "Key, 1>::find"
	p.hover(whole)
	p.expectTip("db::Table<…>::find ‹Key› Total 20.0% · 3 samples Self 20.0% · 3 samples Full name " + whole)
}

func TestAStatementKeepsItsComparisons(t *testing.T) {
	statement := "select name, price from stock where amount<? and price between ? and ? and weight>?"
	if names := shortNames([]string{statement}, []frameData{{}}); len(names) > 0 {
		t.Errorf("it is shown as %v", names)
	}
}
