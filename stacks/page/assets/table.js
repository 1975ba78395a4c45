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
    byId("more").addEventListener("click", () => {
      this.limit *= 4;
      this.draw();
    });
  }

  draw() {
    const { profile, scene, view } = this.app;
    const shown = profile.byFunction(scene.shown);
    const other = scene.other && profile.byFunction(scene.other);
    const columns = [...this.numberColumns(shown, other), this.nameColumn()];
    const reversed = view.sort.startsWith("-");
    const sorted = columns.find(({ name }) => name === view.sort.replace("-", "")) ?? columns[0];

    const labels = [...profile.data.labels.keys()]
      .filter((label) => (shown.total[label] || other?.total[label]) && (scene.search?.functions[label] ?? true))
      .map((label) => ({ label, key: sorted.key(label) }))
      .sort((a, b) => (reversed ? -1 : 1) * (compareKeys(a.key, b.key) || shown.total[b.label] - shown.total[a.label]));

    const hadFocus = byId("columns").contains(document.activeElement);
    byId("columns").replaceChildren(...columns.map((column) => this.heading(column, column === sorted, reversed)));
    if (hadFocus) byId("columns").querySelectorAll("button")[columns.indexOf(sorted)].focus();
    byId("rows").replaceChildren(...labels.slice(0, this.limit).map(({ label }) => this.row(label, columns)));
    byId("more").hidden = labels.length <= this.limit;
    byId("more").textContent = `Show more of ${countText(labels.length)}`;
  }

  /** @param {Counts} shown @param {Counts | null} other @returns {Column[]} */
  numberColumns(shown, other) {
    const { comparison } = this.app.scene;
    return /** @type {const} */ (["self", "total"]).map((kind) => {
      const name = kind === "self" ? "Self" : "Total";
      if (!comparison || !other) {
        return { name, key: (label) => shown[kind][label], cell: (label) => this.shareCell(shown[kind][label], shown.sum) };
      }
      const change = (/** @type {number} */ label) => comparison.change(shown[kind][label], other[kind][label]);
      return { name: `Δ ${name}`, key: (label) => Math.abs(change(label).delta), cell: (label) => changeCell(change(label)) };
    });
  }

  /** @returns {Column} */
  nameColumn() {
    const { profile, scene } = this.app;
    const { labels, modules } = profile.data;
    /** @param {number} label */
    const cell = (label) => {
      const frame = profile.frame(profile.example[label]);
      const made = element("td", profile.isDiff ? "" : swatch(scene.palette.ofFrame(frame)), labels[label]);
      made.title = `${labels[label]}\n${modules[frame.module]}`.trim();
      return made;
    };
    return { name: "Function", key: (label) => labels[label], cell };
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

  /** A row searches for its function, or ends that search. @param {number} label @param {Column[]} columns */
  row(label, columns) {
    const row = element("tr", ...columns.map((column) => column.cell(label)));
    const pattern = `^${this.app.profile.data.labels[label].replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
    row.tabIndex = 0;
    row.addEventListener("click", () => this.app.change({ search: this.app.view.search === pattern ? "" : pattern }));
    row.addEventListener("keydown", (event) => event.key === "Enter" && row.click());
    return row;
  }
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
