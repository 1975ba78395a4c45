// The sortable table of functions.

const ROWS_AT_ONCE = 100;

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {(label: number) => number | string} key numbers sort largest first, text from A to Z
 * @property {(label: number) => HTMLElement} cell
 */

class FunctionTable {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.limit = ROWS_AT_ONCE;
    /** The sorting and the search that the rows were last drawn for. */
    this.order = "";
    byId("more").addEventListener("click", () => {
      this.limit *= 4;
      this.draw();
    });
  }

  draw() {
    const { profile, scene, view } = this.app;
    const shown = scene.comparison?.shownFunctions ?? profile.byFunction(scene.shown);
    const other = scene.comparison?.otherFunctions;
    const columns = [...(scene.comparison ? changeColumns(scene.comparison) : this.shareColumns(shown)), this.nameColumn()];
    const reversed = view.sort.startsWith("-");
    // Until a column is chosen, a comparison starts with the largest changes in either direction.
    const sorted = columns.find(({ name }) => name === view.sort.replace("-", "")) ?? (other ? null : columns[0]);
    const keyOf = sorted?.key ?? ((/** @type {number} */ label) => Math.abs(Number(columns[0].key(label))));
    const size = (/** @type {number} */ label) => shown.total[label] + (other?.total[label] ?? 0);

    const labels = [...profile.data.labels.keys()]
      .filter((label) => size(label) && (scene.search?.functions[label] ?? true))
      .map((label) => ({ label, key: keyOf(label) }))
      .sort((a, b) => (reversed ? -1 : 1) * (compareKeys(a.key, b.key) || size(b.label) - size(a.label)));

    const hadFocus = byId("columns").contains(document.activeElement);
    byId("columns").replaceChildren(...columns.map((column) => this.heading(column, column === sorted, reversed)));
    if (hadFocus && sorted) byId("columns").querySelectorAll("button")[columns.indexOf(sorted)].focus();
    byId("rows").replaceChildren(...labels.slice(0, this.limit).map(({ label }) => this.row(label, columns)));
    const order = `${view.sort} ${this.app.searcher.text}`;
    if (order !== this.order) byId("functions").scrollTop = 0;
    this.order = order;
    byId("more").hidden = labels.length <= this.limit;
    byId("more").textContent = `Show more of ${countText(labels.length)}`;
    byId("no-rows").hidden = labels.length > 0;
    byId("no-rows").textContent = shown.sum ? "No function in these samples matches the search." : "No samples pass the filters.";
  }

  /** @param {Counts} counts @returns {Column[]} */
  shareColumns({ self, total, sum }) {
    return [
      { name: "Self", key: (label) => self[label], cell: (label) => this.shareCell(self[label], sum) },
      { name: "Total", key: (label) => total[label], cell: (label) => this.shareCell(total[label], sum) },
    ];
  }

  /** @returns {Column} */
  nameColumn() {
    const { profile, scene } = this.app;
    const { labels, modules } = profile.data;
    /** @param {number} label */
    const cell = (label) => {
      const frame = profile.frame(profile.example[label]);
      const made = element("td", profile.isDiff ? "" : swatch(scene.palette.ofFrame(frame)), profile.name(label));
      made.title = `${labels[label]}\n${modules[frame.module]}`.trim();
      return made;
    };
    return { name: "Function", key: (label) => profile.name(label), cell };
  }

  /** @param {number} count @param {number} sum */
  shareCell(count, sum) {
    const cell = element("td", count ? percent(count / sum) : "–");
    cell.className = "share";
    cell.title = countText(count, this.app.profile.data.unit);
    cell.style.setProperty("--share", `${100 * shareOf(count, sum)}%`);
    return cell;
  }

  /** @param {Column} column @param {boolean} sorted @param {boolean} reversed */
  heading(column, sorted, reversed) {
    const button = element("button", column.name);
    button.addEventListener("click", () => this.app.change({ sort: (sorted && !reversed ? "-" : "") + column.name }));
    const cell = element("th", button);
    const isText = typeof column.key(0) === "string";
    if (sorted) cell.setAttribute("aria-sort", isText === reversed ? "descending" : "ascending");
    return cell;
  }

  /** @param {number} label @param {Column[]} columns */
  row(label, columns) {
    const row = element("tr", ...columns.map((column) => column.cell(label)));
    row.tabIndex = 0;
    row.addEventListener("click", () => this.find(label));
    return row;
  }

  /** Shows a function in the graph, or ends the search that does. @param {number} label */
  find(label) {
    const { app } = this;
    const search = exactSearch(app.profile.data.labels[label]);
    if (app.view.search === search) return app.change({ search: "" });
    const { comparison } = app.scene;
    let { side } = app.view;
    if (comparison && !comparison.shownFunctions.total[label]) side = comparison.showsBefore ? "" : "before";
    app.change({ search, side }, search);
    app.graph.showMatch(search);
  }
}

/** @param {Comparison} comparison @returns {Column[]} */
function changeColumns(comparison) {
  const self = (/** @type {number} */ label) => comparison.ofFunction("self", label);
  const total = (/** @type {number} */ label) => comparison.ofFunction("total", label);
  const note = (/** @type {number} */ label) => newOrGone(total(label));
  return [
    { name: "Δ Self", key: (label) => self(label).delta, cell: (label) => changeCell(self(label)) },
    { name: "Δ Total", key: (label) => total(label).delta, cell: (label) => changeCell(total(label)) },
    { name: "Note", key: (label) => ["", "new", "gone"].indexOf(note(label)), cell: (label) => element("td", element("b", note(label))) },
  ];
}

/** @param {Change} change */
function changeCell(change) {
  const cell = element("td", changeText(change));
  cell.className = change.noise ? "noise" : change.delta > 0 ? "more" : "less";
  cell.title = `from ${percent(change.before)} to ${percent(change.after)}`;
  return cell;
}

/** @param {number | string} a @param {number | string} b */
function compareKeys(a, b) {
  if (typeof a === "number" && typeof b === "number") return b - a;
  return Number(a > b) - Number(a < b);
}
