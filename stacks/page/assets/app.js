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
 * @property {Search | null} search
 * @property {Palette} palette
 */

class App {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.view = readView();
    this.threadChoices = threadChoices(profile.data.threads);
    this.allSamples = profile.count({ threads: profile.data.threads, state: "", range: [] }).sum;
    this.prefersDark = matchMedia("(prefers-color-scheme: dark)");
    this.wide = matchMedia("(min-width: 1100px)");
    /** @type {Map<string, {key: string, value: unknown}>} */
    this.remembered = new Map();
    this.previewing = false;
    this.scene = this.makeScene();
    this.graph = new Graph(this);
    this.table = new FunctionTable(this);
    this.timeline = profile.data.starts.length ? new Timeline(this) : null;

    setUpControls(this);
    for (const query of [this.prefersDark, this.wide]) query.addEventListener("change", () => this.draw());
    addEventListener("hashchange", () => {
      this.view = readView();
      this.draw();
    });
    this.draw();
  }

  get dark() {
    return this.view.theme ? this.view.theme === "dark" : this.prefersDark.matches;
  }

  get showsTable() {
    return this.view.table ? this.view.table === "on" : this.wide.matches;
  }

  /** @param {Partial<View>} changes @param {boolean} step whether Back should undo them */
  change(changes, step = true) {
    const turned = changes.direction !== undefined && changes.direction !== this.view.direction;
    this.view = { ...this.view, ...changes, ...(turned && { zoom: "" }) };
    saveView(this.view, step);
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
    const makeRoot = () => (view.direction === "inverted" ? InvertedBox.root(source) : new TopDownBox(source, null, 0));
    return {
      ...counts,
      root: this.remember("root", [this.filters, view.direction], makeRoot),
      search: this.remember("search", [view.search], () => this.search()),
      palette: this.remember("palette", [this.dark], () => new Palette(profile, this.dark)),
    };
  }

  filter() {
    const { profile, view } = this;
    const threads = this.threadChoices.get(view.thread) ?? profile.data.threads;
    const range = profile.data.starts.length ? parseRange(view.range) : [];
    const state = profile.hasStates && ["running", "waiting"].includes(view.state) ? view.state : "";
    const filter = { threads, state, range };
    return { ...filter, shown: profile.count(filter), other: null, comparison: null };
  }

  compare() {
    const { threads, noise } = this.profile.data;
    const showsBefore = this.view.side === "before";
    const [before, after] = threads.map((thread) => this.profile.count({ threads: [thread], state: "", range: [] }));
    const [shown, other] = showsBefore ? [before, after] : [after, before];
    return { threads, state: "", range: [], shown, other, comparison: new Comparison(shown, other, showsBefore, noise) };
  }

  search() {
    try {
      return this.view.search ? new Search(this.profile, this.view.search) : null;
    } catch (error) {
      if (error instanceof SyntaxError) return null;
      throw error;
    }
  }

  draw() {
    const { view } = this;
    document.documentElement.dataset.theme = this.dark ? "dark" : "light";
    this.scene = this.makeScene();
    const zoomed = follow(this.scene.root, view.zoom ? view.zoom.split(".").map(Number) : []);
    updateControls(this, zoomed);
    byId("functions").hidden = !this.showsTable;
    if (this.showsTable) this.remember("table", [this.filters, view.search, view.sort, this.dark], () => this.table.draw());
    this.timeline?.draw();
    this.graph.show(zoomed);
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
