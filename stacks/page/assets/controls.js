// The heading, the toolbar and the footer.

/** The parts of the view that a row of buttons chooses; each row has the part's name as its id. */
const CHOICES = /** @type {const} */ (["direction", "side", "state"]);

/** @param {App} app */
function setUpControls(app) {
  const { data } = app.profile;
  document.title = `${data.title} – pmprof`;
  byId("title").textContent = data.title;
  byId("facts").append(...data.facts.map((fact) => element("li", fact)));
  byId("notes").append(...data.notes.map((note) => element("p", note)));
  hideWhatDoesNotApply(app.profile);

  for (const key of CHOICES) {
    for (const button of byId(key).querySelectorAll("button")) {
      button.addEventListener("click", () => app.change({ [key]: button.value }));
    }
  }
  const threads = typed("thread", HTMLSelectElement);
  for (const choice of app.threadChoices.keys()) threads.add(new Option(choice || "All threads", choice));
  threads.addEventListener("change", () => app.change({ thread: threads.value, pool: "" }));

  const search = typed("search", HTMLInputElement);
  search.addEventListener("input", () => app.adjust({ search: search.value }));

  /** @param {string} id @param {() => void} action */
  const onClick = (id, action) => byId(id).addEventListener("click", action);
  onClick("reset", () => app.change(UNFILTERED));
  onClick("clear-range", () => app.change({ range: "" }));
  onClick("fold-timeline", () => app.adjust({ timeline: app.view.timeline ? "" : "off" }));
  onClick("show-table", () => app.adjust({ table: app.showsTable ? "off" : "on" }));
  onClick("show-activity", () => app.adjust({ table: app.showsActivity ? "off" : "activity" }));
  onClick("theme", () => app.adjust({ theme: app.dark ? "light" : "dark" }));
  onClick("show-help", () => typed("help", HTMLDialogElement).showModal());
}

/** Controls and lines of the help say in data-needs what the profile must have for them. @param {Profile} profile */
function hideWhatDoesNotApply({ data, isDiff, hasStates, hasWaits }) {
  const has = {
    samples: data.threads.length > 0,
    threads: data.threads.length > 1 && !isDiff,
    times: data.starts.length > 0,
    states: hasStates,
    waits: hasWaits,
    "states-or-waits": hasStates || hasWaits,
    activity: data.columns.length > 0,
    sides: isDiff,
  };
  for (const [need, met] of Object.entries(has)) {
    for (const part of document.querySelectorAll(`[data-needs=${need}]`)) part.toggleAttribute("hidden", !met);
  }
}

/** Makes the controls show the view. @param {App} app */
function updateControls(app) {
  const { view, scene } = app;
  for (const key of CHOICES) {
    for (const button of byId(key).querySelectorAll("button")) button.setAttribute("aria-pressed", String(button.value === view[key]));
  }
  byId("show-table").setAttribute("aria-pressed", String(app.showsTable));
  byId("show-activity").setAttribute("aria-pressed", String(app.showsActivity));
  typed("thread", HTMLSelectElement).value = app.threadChoices.has(view.thread) ? view.thread : "";
  typed("reset", HTMLButtonElement).disabled = Object.entries(view).every(([key, value]) => !value || !(key in UNFILTERED));

  const search = typed("search", HTMLInputElement);
  if (search.value !== view.search) search.value = view.search;
  byId("matched").textContent = matchText(app);
  byId("problem").textContent = app.searcher.problem;

  byId("fold-timeline").setAttribute("aria-expanded", String(!view.timeline));
  byId("lanes").hidden = Boolean(view.timeline);
  showRange(app);

  byId("empty").hidden = scene.shown.sum > 0;
  byId("empty").textContent = scene.state === "blamed" ? "Here no thread waited for a lock or for another thread." : "No samples here.";
  byId("status").textContent = statusText(app);
  showLegend("legend", scene.palette.legend());
}

/** @param {App} app */
function showRange({ profile, scene: { range } }) {
  const button = byId("clear-range");
  button.hidden = !range.length;
  if (!range.length) return;
  const [since, until] = profile.clock.figures(range);
  button.textContent = `${since} to ${until} · ${lengthText(range[1] - range[0])} ✕`;
  button.title = `The same samples as --since '${since}' --until '${until}'. Click to show all of the time.`;
}

/** @param {App} app */
function matchText({ scene, searcher }) {
  const { search, shown, other, comparison } = scene;
  if (searcher.text !== searcher.wanted) return "searching…";
  if (!search) return "";
  const shares = (other ? [other, shown] : [shown]).map((counts) => percent(search.share(counts)));
  if (comparison?.showsBefore) shares.reverse();
  return `${shares.join(" → ")} match${search.byRegexp ? " the pattern" : ""}`;
}

/** @param {App} app */
function statusText({ profile, scene, view, allSamples }) {
  const { zoomed } = scene;
  const { sum } = scene.shown;
  const filtered = !profile.isDiff && countText(sum) !== countText(allSamples);
  const count = filtered ? `${countText(sum)} of ${countText(allSamples, profile.data.unit)}` : countText(sum, profile.data.unit);
  const zoom = zoomed.parent ? ` · zoomed to ${percent(zoomed.total / sum)}, ${profile.name(zoomed.label)}` : "";
  const blamed = scene.state === "blamed" ? " · each waiter has its holder's stack" : "";
  return count + blamed + zoom + (zoomed.path === view.zoom ? "" : " · the chosen zoom has no samples in this range");
}
