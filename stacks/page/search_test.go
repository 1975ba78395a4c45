package page

import "testing"

func testSearch(p tab) {
	corner := pixel("graph", "[app.graph.width - 9, 50]")
	plain := p.eval(corner)
	p.search("so.t|^parse$")
	p.expectText("matched", "50.0% match the pattern") // sort is twice on its stack, and counts once
	if painted := p.eval(corner); painted == plain || painted == "blank" {
		p.t.Errorf("a match is painted %s, and was %s", painted, plain)
	}
	p.press("(")
	p.expect(`byId("problem").textContent.startsWith("bad pattern: unterminated ")`, "true")
	p.expectGraph(wholeGraph)
	p.search("absent")
	p.expectText("matched", "0.0% match")
	p.expectText("no-rows", "No function in these samples matches the search.")
}

// namesPage has names that are easily taken for patterns, or for each other.
func namesPage(t *testing.T) string {
	return linesPage(t,
		"main;read 40000",
		"main;Read 20000",
		"main;[libjemalloc.so.2] 15000",
		"main;Row::operator[] 12000",
		"main;Job::operator() 8000",
		"main;Row::operator++ 3000",
		"main;Row::operator++;Überlauf 1000",
		"main;a_name_that_is_long_enough_to_keep_a_bad_pattern_busy_for_years 999",
		"main;zero;rare 1",
	)
}

func testSearchForNames(p tab) {
	p.click("#rows tr")
	p.expectFunctions("read")
	p.expectText("matched", "40.0% match")
	for _, c := range [][2]string{
		{"read", "read,Read"},
		{"Read", "Read"},
		{"[libjemalloc.so.2]", "[libjemalloc.so.2]"},
		{"operator[]", "Row::operator[]"},
		{"operator()", "Job::operator()"},
		{"operator++", "Row::operator++"},
		{" Read ", "Read"},
		{"Über", "Überlauf"},
		{"über", "Überlauf"},
		{"^Row::", "Row::operator[],Row::operator++"},
	} {
		p.search(c[0])
		p.expectFunctions(c[1])
	}
}

func testBadPattern(p tab) {
	for _, width := range []int{375, 1024} {
		p.resize(width, 700)
		p.search("dictFind[0-9")
		p.expectText("problem", "bad pattern: unterminated character class")
		p.expect(`byId("search").scrollWidth <= byId("search").clientWidth`, "true")
		p.expect(cutOff, "")
	}
}

func testSlowPattern(p tab) {
	p.search(`(\w+)*::`)
	p.expectText("problem", "the pattern takes too long")
	p.search("^read$")
	p.expectText("matched", "60.0% match the pattern")
}

func testNarrowMatch(p tab) {
	p.search("rare")
	p.expectPixel("graph", "[app.graph.width - 1, 2.8 * BOX_HEIGHT]", "match")
	p.search("main") // The stub is below a match, but hides none.
	p.expectPixel("graph", "[app.graph.width - 1, 2.8 * BOX_HEIGHT]", "blank")
	p.eval(`app.change({direction: "inverted", search: "zero"})`)
	p.expectPixel("graph", "[app.graph.width - 1, 1.8 * BOX_HEIGHT]", "match")
}
