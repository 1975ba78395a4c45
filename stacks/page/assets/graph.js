// The flame graph: layout, drawing, the pointer and the arrow keys.

const BOX_HEIGHT = 20;
/** Boxes narrower than this, in pixels, are drawn together as a stub and not followed further. */
const NARROWEST = 1;
/** Boxes narrower than this have no room for a name. */
const NARROWEST_NAMED = 24;
/** The width of the mark that stands for a match in a stub. */
const MARK_WIDTH = 2;

/**
 * A box, or a stub. A stub has no box, and has marks where it hides a match.
 * @typedef {{box: Box | null, x: number, width: number, marks?: number[]}} Placed
 */

class Graph {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.surface = new Surface(byId("graph"), this);
    /** Each row's boxes from left to right. @type {Placed[][]} */
    this.rows = [];
    /** @type {Box | null} */
    this.zoomed = null;
    /** The box under the pointer or the arrow keys. @type {Box | null} */
    this.current = null;
    /** The width and the search that the rows were laid out for. */
    this.width = 0;
    /** @type {Search | null} */
    this.search = null;
    this.largestChange = 1;
    this.surface.canvas.addEventListener("click", (event) => this.click(event));
  }

  /** Draws the scene, and starts afresh if its zoom or its counts are new. */
  show() {
    const { zoomed } = this.app.scene;
    if (zoomed === this.zoomed) return this.draw();
    this.zoomed = zoomed;
    this.current = null;
    this.width = 0;
    hideTip();
    this.draw();
    this.reveal(zoomed);
  }

  /** @param {Box | null} box */
  zoom(box) {
    if (box) this.app.change({ zoom: box.path });
  }

  /** Brings a match of the search into sight, and zooms only if it must. @param {string} gesture as for App.change */
  showMatch(gesture) {
    const { search, zoomed, root } = this.app.scene;
    if (!search) return;
    const matches = this.rows.flat().filter(({ box, width }) => box && search.functions[box.label] && width >= NARROWEST_NAMED);
    const widest = matches.sort((a, b) => b.width - a.width)[0]?.box;
    const match = widest ?? findMatch(zoomed, search) ?? findMatch(root, search);
    if (!match) return;
    if (!widest) {
      let frame = match;
      while (frame.parent && (match.total / frame.parent.total) * this.width >= 2 * NARROWEST_NAMED) frame = frame.parent;
      this.app.change({ zoom: frame.path }, gesture);
    }
    this.reveal(match);
  }

  /** @param {Box} zoomed */
  layOut(zoomed) {
    this.width = this.surface.width;
    this.search = this.app.scene.search;
    this.rows = [];
    if (!zoomed.total) return;
    for (let box = /** @type {Box | null} */ (zoomed); box; box = box.parent) {
      this.rows[box.depth] = [{ box, x: 0, width: this.width }];
    }
    const scale = this.width / zoomed.total;
    for (let row = this.rowBelow(this.rows[zoomed.depth], scale); row.length; row = this.rowBelow(row, scale)) {
      this.rows.push(row);
    }
    const { comparison } = this.app.scene;
    if (!comparison) return;
    const changeOf = (/** @type {Placed} */ { box }) => (box ? Math.abs(comparison.notableDelta(box)) : 0);
    this.largestChange = this.rows.flat().reduce((most, placed) => Math.max(most, changeOf(placed)), 0.01);
  }

  /** @param {Placed[]} above @param {number} scale pixels for a count of 1 */
  rowBelow(above, scale) {
    /** @type {Placed[]} */
    const row = [];
    for (let { box: parent, x } of above) {
      /** @type {Placed | null} */
      let stub = null;
      for (const box of parent?.children ?? []) {
        const width = box.total * scale;
        if (width >= NARROWEST) {
          row.push({ box, x, width });
          stub = null;
        } else {
          if (!stub) {
            stub = { box: null, x, width: 0, marks: [] };
            row.push(stub);
          }
          stub.width += width;
          if (this.search && box.leadsToMatch(this.search)) stub.marks?.push(x);
        }
        x += width;
      }
    }
    return row;
  }

  draw() {
    const { surface, zoomed } = this;
    if (!zoomed) return;
    if (this.width !== surface.width || this.search !== this.app.scene.search) this.layOut(zoomed);
    const pen = surface.clear(this.rows.length * BOX_HEIGHT + 8);
    const { top } = surface;
    const ink = this.app.scene.palette.named("text");
    const mark = this.app.scene.palette.named("match");
    const last = Math.min(this.rows.length, Math.ceil((top + surface.height) / BOX_HEIGHT));
    for (let depth = Math.floor(top / BOX_HEIGHT); depth < last; depth++) {
      const y = depth * BOX_HEIGHT - top;
      for (const placed of this.rows[depth]) this.drawBox(pen, placed, y, depth < zoomed.depth, ink);
      pen.fillStyle = mark;
      for (const x of this.rows[depth].flatMap(({ marks }) => marks ?? [])) {
        pen.fillRect(Math.min(Math.floor(x), this.width - MARK_WIDTH), y, MARK_WIDTH, BOX_HEIGHT - 1);
      }
    }
  }

  /** @param {CanvasRenderingContext2D} pen @param {Placed} placed @param {number} y @param {boolean} faded @param {string} ink */
  drawBox(pen, { box, x, width }, y, faded, ink) {
    const { profile, scene } = this.app;
    if (!box) {
      pen.fillStyle = scene.palette.grey;
      return pen.fillRect(x, y, width, BOX_HEIGHT / 3);
    }
    const gap = width > 3 ? 1 : 0.25;
    pen.globalAlpha = faded || (scene.search && !scene.search.functions[box.label]) ? 0.45 : 1;
    pen.fillStyle = this.colour(box);
    pen.beginPath();
    pen.roundRect(x, y, width - gap, BOX_HEIGHT - 1, width > 8 ? 2.5 : 0);
    pen.fill();
    pen.globalAlpha = 1;
    pen.fillStyle = pen.strokeStyle = ink;
    if (box === this.current) pen.stroke();
    if (width < NARROWEST_NAMED) return;
    pen.font = `${profile.frame(box.node).inlined ? "italic " : ""}12px ${scene.palette.font}`;
    this.surface.write(profile.name(box.label), x + 4, y + BOX_HEIGHT / 2, width - 8);
  }

  /** @param {Box} box */
  colour(box) {
    const { palette, search, comparison } = this.app.scene;
    if (search?.functions[box.label]) return palette.match;
    if (comparison) return palette.ofChange(comparison.notableDelta(box), this.largestChange);
    return palette.ofFrame(this.app.profile.frame(box.node));
  }

  /** @param {MouseEvent} event */
  boxAt(event) {
    const { x, y } = this.surface.point(event);
    const row = this.rows[Math.floor((y + this.surface.top) / BOX_HEIGHT)];
    return row?.find((placed) => x >= placed.x && x < placed.x + placed.width)?.box ?? null;
  }

  /** @param {MouseEvent} event */
  click(event) {
    const box = this.boxAt(event);
    const { touched } = this.surface;
    if (touched && box !== this.current) return this.hover(event);
    // The first click of a double click may have scrolled another box under the pointer.
    if (touched || event.detail < 2) this.zoom(box);
  }

  /** @param {MouseEvent | null} event */
  hover(event) {
    const box = event && this.boxAt(event);
    this.surface.canvas.style.cursor = box ? "pointer" : "";
    this.select(box);
    if (box) showTip(boxTip(this.app, box), event.clientX, event.clientY);
    else hideTip();
  }

  /** @param {Box | null} box */
  select(box) {
    if (box === this.current) return;
    this.current = box;
    this.draw();
  }

  /** Moves to a neighbour, or to the widest box below. @param {string} key the name of an arrow key */
  move(key) {
    const from = this.current ?? this.zoomed;
    if (!from || !this.rows.length) return;
    const boxesAt = (/** @type {number} */ depth) => (this.rows[depth] ?? []).flatMap(({ box }) => box ?? []);
    const row = boxesAt(from.depth);
    const below = boxesAt(from.depth + 1).filter((box) => box.parent === from);
    const targets = new Map([
      ["ArrowUp", from.parent],
      ["ArrowDown", below.sort((a, b) => b.total - a.total)[0]],
      ["ArrowLeft", row[row.indexOf(from) - 1]],
      ["ArrowRight", row[row.indexOf(from) + 1]],
    ]);
    const box = targets.get(key) ?? from;
    // The tooltip now follows the keys, and must stay when they scroll the graph.
    this.surface.mouse = null;
    this.surface.touched = false;
    this.reveal(box);
    this.select(box);
    const { left, top } = this.surface.canvas.getBoundingClientRect();
    const x = this.rows[box.depth].find((placed) => placed.box === box)?.x ?? 0;
    showTip(boxTip(this.app, box), left + x, top + (box.depth + 0.5) * BOX_HEIGHT - this.surface.top);
  }

  /** Scrolls a box into sight, with some of what is below it. @param {Box} box */
  reveal(box) {
    const y = box.depth * BOX_HEIGHT;
    const { scroller, top, height } = this.surface;
    if (y < top || y + 3 * BOX_HEIGHT > top + height) scroller.scrollTop = y - height / 4;
  }
}
