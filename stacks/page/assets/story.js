// The lines that an incident's page opens on.

/**
 * What the Go type storyData holds; see story.go.
 * @typedef {{term: string, lead: string, statement: string, detail: string}} StoryLine
 * @typedef {{headline: string, lines: StoryLine[], holder: string, first: number, last: number}} Cause
 * @typedef {{trigger: string, when: string, causes: Cause[], more: number, outputs: {heading: string, text: string}[]}} Story
 */

/** @param {App} app @param {Story} story */
function showStory(app, { trigger, when, causes, more, outputs }) {
  byId("story").hidden = false;
  byId("trigger").textContent = trigger;
  byId("when").textContent = when;
  byId("causes").append(...causes.map((cause) => causeSection(app, cause)));
  if (more) byId("causes").append(element("p", `And ${countText(more, "smaller causes")}.`));
  byId("outputs").append(...outputs.flatMap(({ heading, text }) => [element("h3", heading), element("pre", text)]));
}

/** @param {App} app @param {Cause} cause */
function causeSection(app, { headline, lines, holder, first, last }) {
  const button = element("button", holder ? "Show the holder's graph" : "Show the blamed graph");
  button.addEventListener("click", () => {
    const choice = holder ? { thread: holder } : { state: "blamed" };
    app.change({ ...UNFILTERED, ...choice, range: rangeText(first, last + 1) });
    byId("graph").scrollIntoView({ block: "nearest" });
  });
  const rows = lines.flatMap(({ term, lead, statement, detail }) => [
    element("dt", term),
    element("dd", lead && `${lead}: `, element("code", statement), element("small", detail)),
  ]);
  return element("section", element("h2", element("span", headline), button), element("dl", ...rows));
}
