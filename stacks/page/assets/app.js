// The page as a whole: a view is chosen, a scene follows from it, and each part draws the scene.

/**
 * @typedef {object} Scene
 * @property {Thread[]} threads
 * @property {string} state
 * @property {number[]} range
 * @property {Counts} shown
 * @property {Counts | null} other in a comparison, the profile that is not shown
 * @property {Comparison | null} comparison
 * @property {Box} root
 * @property {Box} zoomed
 * @property {Search | null} search
 * @property {Palette} palette
 */

class App {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.view = readView();
    this.threadChoices = threadChoices(profile.data.threads);
    this.allSamples = 0;
    profile.eachRun({ threads: profile.data.threads, state: "", range: [] }, (_node, _status, count) => (this.allSamples += count));
    this.prefersDark = matchMedia("(prefers-color-scheme: dark)");
    this.wide = matchMedia("(min-width: 1100px)");
    /** @type {Map<string, {key: string, value: unknown}>} */
    this.remembered = new Map();
    this.previewing = false;
    /** What was adjusted, and stays as it is when the reader goes Back. @type {Partial<View>} */
    this.adjusted = {};
    /** The gesture that made the last step, if it can be carried on. */
    this.gesture = "";
    this.searcher = new Searcher(profile, () => this.draw());
    this.scene = this.makeScene();
    this.graph = new Graph(this);
    this.table = new FunctionTable(this);
    this.timeline = profile.data.starts.length ? new Timeline(this) : null;

    setUpControls(this);
    setUpKeys(this);
    if (profile.data.story) showStory(this, profile.data.story);
    for (const query of [this.prefersDark, this.wide]) query.addEventListener("change", () => this.draw());
    addEventListener("popstate", (event) => this.restore(event.state === null));
    this.restore(true);
  }

  get dark() {
    return this.view.theme ? this.view.theme === "dark" : this.prefersDark.matches;
  }

  get showsTable() {
    return this.view.table ? this.view.table === "on" : this.wide.matches;
  }

  get showsActivity() {
    return this.view.table === "activity" && this.profile.data.columns.length > 0;
  }

  /**
   * Takes a step that Back undoes. Changes in a row that name the same gesture are one step.
   * @param {Partial<View>} changes
   */
  change(changes, gesture = "") {
    const view = { ...this.view, ...changes };
    const otherGraph = view.direction !== this.view.direction || (view.state === "blamed") !== (this.view.state === "blamed");
    this.show(otherGraph ? { ...view, zoom: "" } : view);
    if (fragmentOf(this.view) === fragmentOf(readView())) return;
    for (const key of Object.keys(changes)) delete this.adjusted[/** @type {keyof View} */ (key)];
    saveView(this.view, !gesture || gesture !== this.gesture);
    this.gesture = gesture;
  }

  /** Makes changes that Back leaves alone, such as typing a search. @param {Partial<View>} changes */
  adjust(changes) {
    Object.assign(this.adjusted, changes);
    this.show({ ...this.view, ...changes });
    saveView(this.view, false);
  }

  /** Shows the view in the address. @param {boolean} entered whether the reader entered it, and did not go Back */
  restore(entered) {
    if (entered) this.adjusted = {};
    this.gesture = "";
    const view = { ...readView(), ...this.adjusted };
    if (view.zoom && !this.hasZoom(view)) view.zoom = "";
    this.show(view);
    saveView(this.view, false);
  }

  /** Whether any sample has the zoomed stack. The address may be that of another page. @param {View} view */
  hasZoom({ zoom, direction, state }) {
    const { profile } = this;
    const shown = profile.count({ threads: profile.data.threads, state: state === "blamed" ? state : "", range: [] });
    return follow(rootBox({ profile, shown, other: null }, direction), zoom).path === zoom;
  }

  /**
   * Keeps only as much of the zoom as the filters have left. A range is often moved on, though, so
   * there the whole zoom is kept, and returns with its samples.
   * @param {View} view
   */
  show(view) {
    this.view = view;
    const { zoomed, range } = this.makeScene();
    if (!range.length) this.view.zoom = zoomed.path;
    this.draw();
  }

  /** Shows changes that are still being made, as often as the screen can. @param {Partial<View>} changes */
  preview(changes) {
    this.view = { ...this.view, ...changes };
    if (this.previewing) return;
    this.previewing = true;
    requestAnimationFrame(() => {
      this.previewing = false;
      this.draw();
    });
  }

  /**
   * Calls make only if the inputs differ from those last given under this name.
   * @template T @param {string} name @param {unknown[]} inputs @param {() => T} make @returns {T}
   */
  remember(name, inputs, make) {
    const key = JSON.stringify(inputs);
    if (this.remembered.get(name)?.key !== key) this.remembered.set(name, { key, value: make() });
    return /** @type {T} */ (this.remembered.get(name)?.value);
  }

  get filters() {
    const { thread, state, range, side } = this.view;
    return [thread, state, range, side];
  }

  /** @returns {Scene} */
  makeScene() {
    const { profile, view } = this;
    const counts = this.remember("counts", this.filters, () => (profile.isDiff ? this.compare() : this.filter()));
    const source = { profile, shown: counts.shown, other: counts.other };
    const root = this.remember("root", [this.filters, view.direction], () => rootBox(source, view.direction));
    this.searcher.find(view.search);
    return {
      ...counts,
      root,
      zoomed: follow(root, view.zoom),
      search: this.searcher.result,
      palette: this.remember("palette", [this.dark], () => new Palette(profile, this.dark)),
    };
  }

  filter() {
    const { profile, view } = this;
    const threads = this.threadChoices.get(view.thread) ?? profile.data.threads;
    const range = profile.data.starts.length ? parseRange(view.range) : [];
    const state = profile.states.includes(view.state) ? view.state : "";
    const filter = { threads, state, range };
    return { ...filter, shown: profile.count(filter), other: null, comparison: null };
  }

  compare() {
    const { threads } = this.profile.data;
    const showsBefore = this.view.side === "before";
    const [before, after] = threads.map((thread) => this.profile.count({ threads: [thread], state: "", range: [] }));
    const [shown, other] = showsBefore ? [before, after] : [after, before];
    return { threads, state: "", range: [], shown, other, comparison: new Comparison(this.profile, shown, other, showsBefore) };
  }

  draw() {
    const { view } = this;
    document.documentElement.dataset.theme = this.dark ? "dark" : "light";
    this.scene = this.makeScene();
    updateControls(this);
    byId("functions").hidden = !this.showsTable;
    const tableInputs = [this.filters, this.searcher.text, view.sort, this.dark];
    if (this.showsTable) this.remember("table", tableInputs, () => this.table.draw());
    byId("activity").hidden = !this.showsActivity;
    if (this.showsActivity) this.remember("activity", this.filters, () => drawActivity(this));
    this.timeline?.draw();
    this.graph.show();
  }
}

/** Settles once the page is drawn. @type {Promise<App>} */
const started = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve))
  .then(() => unpack(byId("data").textContent ?? ""))
  .then((data) => new App(new Profile(data)));

started.catch((error) => {
  byId("title").textContent = "This page is damaged, or the browser is too old for it";
  throw error;
});
