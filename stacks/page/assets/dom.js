// Elements, numbers as text, and scrolled canvases. Text from the profile enters the
// page only as text nodes, titles and canvas text.

/** @template {HTMLElement} T @param {string} id @param {new () => T} type @returns {T} */
function typed(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

/** @param {string} id */
function byId(id) {
  return typed(id, HTMLElement);
}

/** @param {string} tag @param {(string | Node)[]} content */
function element(tag, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return made;
}

/** @param {string} colour */
function swatch(colour) {
  const made = element("span");
  made.className = "swatch";
  made.style.background = colour;
  return made;
}

/** Fills a list with pairs of a colour and its meaning. @param {string} id @param {string[][]} entries */
function showLegend(id, entries) {
  byId(id).replaceChildren(...entries.map(([colour, text]) => element("li", swatch(colour), text)));
}

const COUNT_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 3 });

/** @param {number} count @param {string} unit in the plural */
function countText(count, unit = "") {
  return `${COUNT_FORMAT.format(count)} ${count === 1 ? unit.slice(0, -1) : unit}`.trim();
}

/** @param {number} share */
function percent(share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

/** A change in percentage points, marked if it is within noise. @param {Change} change */
function changeText({ delta, noise }) {
  if (Math.abs(delta) < 1e-9) return "0";
  return `${noise ? "~ " : ""}${delta < 0 ? "−" : "+"}${Math.abs(100 * delta).toFixed(1)}`;
}

/** @param {string} path */
function baseName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** @param {number} value @param {number} low @param {number} high */
function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}

/**
 * What draws on a surface. hover shows the tooltip for a place, or is given null when the pointer has left.
 * @typedef {{draw: () => void, hover: (event: MouseEvent | null) => void}} Drawing
 */

/** A tall drawing in a scrolled element, of which only the part in sight is on a canvas. */
class Surface {
  /** @param {HTMLElement} scroller @param {Drawing} drawing */
  constructor(scroller, drawing) {
    this.scroller = scroller;
    this.spacer = /** @type {HTMLElement} */ (scroller.firstElementChild);
    this.canvas = /** @type {HTMLCanvasElement} */ (this.spacer.firstElementChild);
    this.pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    this.height = 0;
    /** Where the mouse rests on the canvas, if the tooltip follows it. @type {MouseEvent | null} */
    this.mouse = null;
    /** Whether the last press was by a finger. A finger cannot hover, so its tap shows the tooltip. */
    this.touched = false;

    /** @param {PointerEvent} event */
    const track = (event) => {
      if (event.pointerType === "touch") return;
      this.mouse = event.type === "pointerleave" ? null : event;
      drawing.hover(this.mouse);
    };
    this.canvas.addEventListener("pointermove", track);
    this.canvas.addEventListener("pointerleave", track);
    this.canvas.addEventListener("pointerdown", (event) => (this.touched = event.pointerType === "touch"));
    scroller.addEventListener("blur", hideTip);
    scroller.addEventListener("scroll", () => {
      drawing.draw();
      if (this.mouse || this.touched) drawing.hover(this.mouse);
    });
    new ResizeObserver(() => requestAnimationFrame(() => drawing.draw())).observe(scroller);
  }

  get width() {
    return this.scroller.clientWidth;
  }

  get top() {
    return this.scroller.scrollTop;
  }

  /** Returns the pen of a clean canvas, which measures in CSS pixels. @param {number} fullHeight */
  clear(fullHeight) {
    const { canvas, pen } = this;
    this.spacer.style.height = `${fullHeight}px`;
    this.height = Math.min(fullHeight, this.scroller.clientHeight);
    canvas.style.width = `${this.width}px`;
    canvas.style.height = `${this.height}px`;
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(this.height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    return pen;
  }

  /** Where an event is on the canvas. @param {MouseEvent} event */
  point(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  /** Writes text, cut short to fit. @param {string} text @param {number} x @param {number} y @param {number} room */
  write(text, x, y, room) {
    let length = Math.min(text.length, Math.ceil(room / 3));
    while (length > 1) {
      const shown = length < text.length ? `${text.slice(0, length)}…` : text;
      const { width } = this.pen.measureText(shown);
      if (width <= room) return this.pen.fillText(shown, x, y);
      length = Math.min(length - 1, Math.ceil((length * room) / width));
    }
    if (text.length === 1) this.pen.fillText(text, x, y);
  }
}
