// The heading, the toolbar, the footer and the keys.

/** The parts of the view that a row of buttons chooses; each row has the part's name as its id. */
const CHOICES = /** @type {const} */ (["direction", "side", "state"]);

/** @param {App} app */
function setUpControls(app) {
  const { data, isDiff, hasStates } = app.profile;
  document.title = `${data.title} – pmprof`;
  byId("title").textContent = byId("title").title = data.title;
  byId("facts").append(...data.facts.map((fact) => element("li", fact)));
  for (const text of data.notes) byId("notes").appendChild(element("p", text)).className = "note";
  byId("side").hidden = !isDiff;
  byId("state").hidden = !hasStates;

  for (const key of CHOICES) {
    for (const button of byId(key).querySelectorAll("button")) {
      button.addEventListener("click", () => app.change({ [key]: button.value }));
    }
  }
  const threads = typed("thread", HTMLSelectElement);
  threads.hidden = isDiff || data.threads.length < 2;
  for (const choice of app.threadChoices.keys()) threads.add(new Option(choice || "All threads", choice));
  threads.addEventListener("change", () => app.change({ thread: threads.value }));

  const search = typed("search", HTMLInputElement);
  search.addEventListener("input", () => app.change({ search: search.value }, false));

  /** @param {string} id @param {() => void} action */
  const onClick = (id, action) => byId(id).addEventListener("click", action);
  onClick("reset", () => app.change(UNFILTERED));
  onClick("clear-range", () => app.change({ range: "" }));
  onClick("show-table", () => app.change({ table: app.showsTable ? "off" : "on" }, false));
  onClick("theme", () => app.change({ theme: app.dark ? "light" : "dark" }, false));
  onClick("show-help", () => typed("help", HTMLDialogElement).showModal());
  document.addEventListener("keydown", (event) => {
    const action = actionOfKey(app, event);
    if (!action) return;
    event.preventDefault();
    action();
  });
}

/** @param {App} app @param {KeyboardEvent} event @returns {(() => void) | undefined} */
function actionOfKey(app, { key, target, ctrlKey, metaKey, altKey }) {
  const { graph, view } = app;
  const search = typed("search", HTMLInputElement);
  const toGraph = () => byId("graph").focus();
  if ((ctrlKey || metaKey) && key === "f") return () => search.select();
  if (ctrlKey || metaKey || altKey || typed("help", HTMLDialogElement).open || target instanceof HTMLSelectElement) return undefined;
  if (target === search) return key === "Enter" || key === "Escape" ? toGraph : undefined;

  if (target === document.body || target === byId("graph")) {
    if (key.startsWith("Arrow")) return () => graph.move(key);
    if (key === "Enter") return () => graph.zoom(graph.current);
  }
  const click = (/** @type {string} */ id) => () => byId(id).click();
  /** @type {Record<string, () => void>} */
  const actions = {
    "/": () => search.select(),
    "?": click("show-help"),
    0: click("reset"),
    f: click("show-table"),
    t: click("theme"),
    i: () => chooseNext("direction"),
    b: () => chooseNext("side"),
    r: () => chooseNext("state"),
    Backspace: () => graph.zoom(graph.zoomed?.parent ?? null),
    Escape: () => app.change({ [view.zoom ? "zoom" : view.search ? "search" : "range"]: "" }),
  };
  return actions[key];
}

/** @param {string} id */
function chooseNext(id) {
  const buttons = [...byId(id).querySelectorAll("button")];
  const chosen = buttons.findIndex((button) => button.getAttribute("aria-pressed") === "true");
  if (!byId(id).hidden) buttons[(chosen + 1) % buttons.length].click();
}

/** Makes the controls show the view. @param {App} app @param {Box} zoomed */
function updateControls(app, zoomed) {
  const { view, scene } = app;
  for (const key of CHOICES) {
    for (const button of byId(key).querySelectorAll("button")) button.setAttribute("aria-pressed", String(button.value === view[key]));
  }
  byId("show-table").setAttribute("aria-pressed", String(app.showsTable));
  typed("thread", HTMLSelectElement).value = app.threadChoices.has(view.thread) ? view.thread : "";
  typed("reset", HTMLButtonElement).disabled = Object.entries(view).every(([key, value]) => !value || !(key in UNFILTERED));

  const search = typed("search", HTMLInputElement);
  if (search.value !== view.search) search.value = view.search;
  byId("matched").className = scene.search ? "" : "invalid";
  byId("matched").textContent = view.search && matchText(scene);

  const [from, to] = scene.range;
  byId("clear-range").hidden = !scene.range.length;
  if (scene.range.length) byId("clear-range").textContent = `${secondsText(from, (to - from) / 20)} to ${secondsText(to, (to - from) / 20)} ✕`;

  byId("empty").hidden = scene.shown.sum > 0;
  byId("status").textContent = statusText(app, zoomed);
  showLegend("legend", scene.palette.legend());
}

/** @param {Scene} scene */
function matchText({ search, shown, other, comparison }) {
  if (!search) return "not a regular expression";
  if (!comparison || !other) return `${percent(search.share(shown))} match`;
  const shares = [shown, other].map((counts) => percent(search.share(counts)));
  return `${(comparison.showsBefore ? shares : shares.reverse()).join(" → ")} match`;
}

/** @param {App} app @param {Box} zoomed */
function statusText({ profile, scene, allSamples }, zoomed) {
  const { sum } = scene.shown;
  const filtered = !profile.isDiff && countText(sum) !== countText(allSamples);
  const count = filtered ? `${countText(sum)} of ${countText(allSamples, profile.data.unit)}` : countText(sum, profile.data.unit);
  const zoom = zoomed.parent ? ` · zoomed to ${percent(zoomed.total / sum)}, ${profile.data.labels[zoomed.label]}` : "";
  return count + zoom;
}
