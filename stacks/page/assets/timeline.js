// The timeline: a lane for each thread under a summary of them all. Dragging chooses a range.

const AXIS_HEIGHT = 18;
const SUMMARY_HEIGHT = 30;
const LANE_HEIGHT = 16;
const LANES_TOP = AXIS_HEIGHT + SUMMARY_HEIGHT;
const NAME_WIDTH = 190;

/**
 * For each column of pixels, the mean count in a tick: of all samples, of those that were not
 * waiting, and of those that match the search.
 * @typedef {{all: Float32Array, running: Float32Array, matched: Float32Array}} Lane
 */

class Timeline {
  /** @param {App} app */
  constructor(app) {
    const { starts, ends } = app.profile.data;
    this.app = app;
    const first = starts.reduce((a, b) => Math.min(a, b));
    this.to = Math.max(first + 1, ends.reduce((a, b) => Math.max(a, b)));
    this.from = first < this.to / 50 ? 0 : first;
    this.surface = new Surface(byId("timeline-scroll"), () => this.draw());
    /** @type {Map<Thread | Thread[], Lane>} */
    this.lanes = new Map();
    this.lanesKey = "";
    /** Where a drag began. @type {number | null} */
    this.anchor = null;

    const { canvas, scroller } = this.surface;
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => (this.anchor === null ? this.hover(event) : this.drag(event, false)));
    canvas.addEventListener("pointerup", (event) => this.drag(event, true));
    canvas.addEventListener("pointercancel", () => (this.anchor = null));
    scroller.addEventListener("keydown", (event) => this.nudge(event));
    byId("timeline").hidden = false;
  }

  get columns() {
    return Math.max(1, this.surface.width - NAME_WIDTH);
  }

  /** The threads that have lanes: a single chosen thread stays among the others. */
  get threads() {
    const { scene, profile } = this.app;
    return scene.threads.length > 1 ? scene.threads : profile.data.threads;
  }

  /** @param {number} time */
  xOf(time) {
    return NAME_WIDTH + clamp((time - this.from) / (this.to - this.from), 0, 1) * this.columns;
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + clamp((x - NAME_WIDTH) / this.columns, 0, 1) * (this.to - this.from);
  }

  /** @param {Thread | Thread[]} threads */
  lane(threads) {
    const key = `${this.columns} ${this.app.view.search}`;
    if (key !== this.lanesKey) this.lanes.clear();
    this.lanesKey = key;
    const lane = this.lanes.get(threads) ?? this.measure([threads].flat());
    this.lanes.set(threads, lane);
    return lane;
  }

  /** @param {Thread[]} threads @returns {Lane} */
  measure(threads) {
    const { search } = this.app.scene;
    return {
      all: this.perColumn(threads, () => true),
      running: this.perColumn(threads, (_, state) => state !== STATE.waiting),
      matched: search ? this.perColumn(threads, (node) => search.stacks[node] > 0) : new Float32Array(0),
    };
  }

  /** @param {Thread[]} threads @param {(node: number, state: number) => boolean} wanted */
  perColumn(threads, wanted) {
    const { starts, ends } = this.app.profile.data;
    const steps = new Float64Array(starts.length + 1);
    for (const { runs } of threads) {
      for (let at = 0; at < runs.length; at += RUN.length) {
        if (!wanted(runs[at + RUN.node], runs[at + RUN.state])) continue;
        steps[runs[at + RUN.first]] += runs[at + RUN.count];
        steps[runs[at + RUN.first] + runs[at + RUN.ticks]] -= runs[at + RUN.count];
      }
    }
    const { columns, from } = this;
    const scale = columns / (this.to - from);
    const sums = new Float32Array(columns);
    const ticks = new Float32Array(columns);
    for (let tick = 0, count = 0; tick < starts.length; tick++) {
      count += steps[tick];
      const first = Math.min(Math.floor((starts[tick] - from) * scale), columns - 1);
      const end = clamp(Math.floor((ends[tick] - from) * scale), first + 1, columns);
      for (let column = first; column < end; column++) {
        sums[column] += count;
        ticks[column]++;
      }
    }
    return sums.map((sum, column) => (sum > 1e-6 ? sum / ticks[column] : 0));
  }

  draw() {
    const { surface, threads } = this;
    const { scene } = this.app;
    const lanes = threads.length > 1 ? threads.length : 0;
    const pen = surface.clear(LANES_TOP + lanes * LANE_HEIGHT);
    pen.font = `11px ${FONT}`;
    for (let row = Math.floor(surface.top / LANE_HEIGHT); row < lanes; row++) {
      const y = LANES_TOP + row * LANE_HEIGHT - surface.top;
      if (y > surface.height) break;
      const chosen = scene.threads.length === 1 && scene.threads[0] === threads[row];
      pen.globalAlpha = scene.threads.length === 1 && !chosen ? 0.4 : 1;
      this.drawLane(pen, this.lane(threads[row]), y + 1, LANE_HEIGHT - 3, 1);
      pen.fillStyle = scene.palette.named(chosen ? "accent" : "faint");
      surface.write(threads[row].title, 0, y + LANE_HEIGHT / 2, NAME_WIDTH - 10);
    }
    pen.globalAlpha = 1;
    pen.clearRect(0, 0, surface.width, LANES_TOP);
    this.drawSummary(pen);
    this.drawAxis(pen);
    this.drawRange(pen);
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawSummary(pen) {
    const { scene, profile } = this.app;
    const lane = this.lane(scene.threads);
    const peak = Math.max(1, ...lane.running);
    this.drawLane(pen, lane, AXIS_HEIGHT, SUMMARY_HEIGHT - 4, peak);
    pen.fillStyle = scene.palette.named("text");
    const title = profile.hasStates && profile.data.unit === "samples" ? `Running threads, 0 to ${Math.ceil(peak)}` : `All ${profile.data.unit}`;
    this.surface.write(title, 0, AXIS_HEIGHT + SUMMARY_HEIGHT / 2 - 2, NAME_WIDTH - 10);
  }

  /**
   * @param {CanvasRenderingContext2D} pen @param {Lane} lane @param {number} y @param {number} height
   * @param {number} peak the number of running threads that fills the height
   */
  drawLane(pen, lane, y, height, peak) {
    /** @param {string} colour @param {Float32Array} counts @param {number} full */
    const bars = (colour, counts, full) => {
      pen.fillStyle = this.app.scene.palette.named(colour);
      const heightAt = (/** @type {number} */ column) => Math.ceil(height * Math.min(counts[column] / full, 1));
      for (let first = 0, end = 1; first < counts.length; first = end++) {
        const bar = heightAt(first);
        while (end < counts.length && heightAt(end) === bar) end++;
        pen.fillRect(NAME_WIDTH + first, y + height - bar, end - first, bar);
      }
    };
    bars("waiting", lane.all, Number.MIN_VALUE);
    bars("running", lane.running, Math.ceil(peak));
    bars("match", lane.matched, Math.ceil(peak));
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawAxis(pen) {
    const least = Math.max(1, ((this.to - this.from) * 90) / this.columns);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    pen.fillStyle = this.app.scene.palette.named("faint");
    for (let time = Math.ceil(this.from / step) * step; time < this.to; time += step) {
      const x = Math.round(this.xOf(time));
      pen.fillRect(x, AXIS_HEIGHT - 7, 1, 6);
      if (x + 50 < this.surface.width) pen.fillText(secondsText(time, step), x + 4, AXIS_HEIGHT / 2);
    }
    pen.fillText("Drag to choose a range", 0, AXIS_HEIGHT / 2);
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawRange(pen) {
    const { range, palette } = this.app.scene;
    if (!range.length) return;
    const [left, right] = range.map((time) => Math.round(this.xOf(time)));
    const { width, height } = this.surface;
    pen.fillStyle = palette.named("page");
    pen.globalAlpha = 0.65;
    pen.fillRect(NAME_WIDTH, AXIS_HEIGHT, left - NAME_WIDTH, height);
    pen.fillRect(right, AXIS_HEIGHT, width - right, height);
    pen.globalAlpha = 1;
    pen.strokeStyle = palette.named("text");
    pen.strokeRect(left + 0.5, AXIS_HEIGHT - 0.5, right - left - 1, height - AXIS_HEIGHT);
  }

  /** @param {number} y @returns {Thread | undefined} */
  threadAt(y) {
    return y < LANES_TOP ? undefined : this.threads[Math.floor((y - LANES_TOP + this.surface.top) / LANE_HEIGHT)];
  }

  /** @param {PointerEvent} event */
  press(event) {
    if (event.button !== 0) return;
    const { x, y } = this.surface.point(event);
    const thread = this.threadAt(y);
    if (x >= NAME_WIDTH) {
      this.anchor = x;
      this.surface.canvas.setPointerCapture(event.pointerId);
      hideTip();
    } else if (thread) {
      this.app.change({ thread: this.app.view.thread === thread.title ? "" : thread.title });
    }
  }

  /** A click without a drag clears the range. @param {PointerEvent} event @param {boolean} done */
  drag(event, done) {
    if (this.anchor === null) return;
    const [left, right] = [this.anchor, this.surface.point(event).x].sort((a, b) => a - b);
    const range = right - left < 3 ? "" : rangeText(this.timeAt(left), this.timeAt(right));
    if (done) {
      this.anchor = null;
      this.app.change({ range });
    } else {
      this.app.preview({ range });
    }
  }

  /** @param {KeyboardEvent} event */
  nudge(event) {
    const direction = ["ArrowLeft", "", "ArrowRight"].indexOf(event.key) - 1;
    if (Math.abs(direction) !== 1 || event.altKey) return;
    event.preventDefault();
    const step = (this.to - this.from) / 20;
    const [from = this.from - direction * step, to = from + 2 * step] = this.app.scene.range;
    const length = clamp(to - from + (event.shiftKey ? direction * step : 0), step, this.to - this.from);
    const start = clamp(from + (event.shiftKey ? 0 : direction * step), this.from, this.to - length);
    this.app.change({ range: rangeText(start, start + length) }, false);
  }

  /** @param {PointerEvent} event */
  hover(event) {
    const { x, y } = this.surface.point(event);
    const thread = this.threadAt(y);
    this.surface.canvas.style.cursor = x >= NAME_WIDTH ? "col-resize" : thread ? "pointer" : "";
    if (!thread) return hideTip();
    const rows = x < NAME_WIDTH ? [] : this.describe(thread, this.timeAt(x));
    showTip({ title: thread.title, rows }, event.clientX, event.clientY);
  }

  /** What a thread was doing at a time. @param {Thread} thread @param {number} time */
  describe({ runs }, time) {
    const { profile } = this.app;
    const { starts, ends, labels } = profile.data;
    const rows = [["At", secondsText(time, (this.to - this.from) / this.columns)]];
    const tick = starts.findIndex((start, at) => start <= time && time < ends[at]);
    for (let at = 0; at < runs.length && runs[at + RUN.first] <= tick; at += RUN.length) {
      if (tick >= runs[at + RUN.first] + runs[at + RUN.ticks]) continue;
      let term = ["In", "Running in", "Waiting in"][runs[at + RUN.state]];
      for (let node = runs[at + RUN.node]; node > 0 && rows.length < 7; node = profile.caller[node]) {
        rows.push([term, labels[profile.label[node]]]);
        term = "from";
      }
      break;
    }
    return rows;
  }
}
