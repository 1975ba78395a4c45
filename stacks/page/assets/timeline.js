// The timeline: a lane for each thread under a summary of them all.

const AXIS_HEIGHT = 18;
const SUMMARY_HEIGHT = 30;
const LANE_HEIGHT = 16;
const LANES_TOP = AXIS_HEIGHT + SUMMARY_HEIGHT;
/** A sum of means may exceed a whole number by this much through rounding alone. */
const ROUNDING = 1e-3;

class Timeline {
  /** @param {App} app */
  constructor(app) {
    const { starts, ends, incidents } = app.profile.data;
    this.app = app;
    const first = starts.reduce((a, b) => Math.min(a, b));
    this.to = ends.reduce((latest, end, tick) => Math.max(latest, end, starts[tick] + 1), 0);
    this.from = first < this.to / 50 ? 0 : first;
    this.surface = new Surface(byId("timeline-scroll"), this);
    /** @type {Map<Thread | Thread[], Lane>} */
    this.lanes = new Map();
    this.lanesKey = "";
    /** The choice of threads that was last drawn. @type {Thread[] | null} */
    this.drawnThreads = null;
    this.rangePicker = new RangePicker(this);
    this.surface.canvas.addEventListener("click", (event) => this.click(event));
    byId("flags").append(...incidents.map(({ time, reason }) => element("li", `${app.profile.clock.text(time, SECOND)} ${reason}`)));
    showLegend("activities", activityLegend(app.profile));
  }

  /** The room for the names of the threads, left of the lanes. */
  get left() {
    return Math.min(190, Math.round(0.44 * this.surface.width));
  }

  get columns() {
    return Math.max(1, this.surface.width - this.left);
  }

  /** The threads that have lanes: a single chosen thread stays among the others. */
  get threads() {
    const { scene, profile, view, threadChoices } = this.app;
    if (scene.threads.length > 1) return scene.threads;
    const pool = threadChoices.get(view.pool);
    return pool?.includes(scene.threads[0]) ? pool : profile.data.threads;
  }

  /** @param {number} time */
  xOf(time) {
    return this.left + clamp((time - this.from) / (this.to - this.from), 0, 1) * this.columns;
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + clamp((x - this.left) / this.columns, 0, 1) * (this.to - this.from);
  }

  /** @param {Thread | Thread[]} threads */
  lane(threads) {
    const key = `${this.columns} ${this.app.view.state} ${this.app.searcher.text}`;
    if (key !== this.lanesKey) this.lanes.clear();
    this.lanesKey = key;
    const lane = this.lanes.get(threads) ?? new Lane(this, [threads].flat());
    this.lanes.set(threads, lane);
    return lane;
  }

  draw() {
    const { surface, threads } = this;
    const { scene } = this.app;
    if (!surface.width) return; // It is folded away.
    const lanes = threads.length > 1 ? threads.length : 0;
    const pen = surface.clear(LANES_TOP + lanes * LANE_HEIGHT);
    this.revealChosen();
    pen.font = `11px ${scene.palette.font}`;
    for (let row = Math.floor(surface.top / LANE_HEIGHT); row < lanes; row++) {
      const y = LANES_TOP + row * LANE_HEIGHT - surface.top;
      if (y > surface.height) break;
      const chosen = scene.threads.length === 1 && scene.threads[0] === threads[row];
      const lane = this.lane(threads[row]);
      pen.globalAlpha = scene.threads.length === 1 && !chosen ? 0.4 : 1;
      // A thread has two samples at once where two recordings of it overlap.
      this.drawLane(pen, lane, y + 1, LANE_HEIGHT - 3, (column) => Math.max(1, lane.all[column]));
      pen.globalAlpha = 1;
      const { holder, title } = threads[row];
      pen.fillStyle = scene.palette.named(chosen ? "accent" : holder ? "holding" : "faint");
      surface.write(holder ? `◆ ${title}` : title, 0, y + LANE_HEIGHT / 2, this.left - 10);
    }
    pen.clearRect(0, 0, surface.width, LANES_TOP);
    this.drawSummary(pen);
    this.drawAxis(pen);
    this.drawRange(pen);
    this.drawIncidents(pen);
    this.app.remember("flags", [surface.width], () => this.placeFlags());
  }

  /** Scrolls to the lane of a thread that has just been chosen, unless a part of it is in sight. */
  revealChosen() {
    const { threads } = this.app.scene;
    if (threads === this.drawnThreads) return;
    this.drawnThreads = threads;
    if (threads.length > 1) return;
    const { scroller, top, height } = this.surface;
    const y = this.threads.indexOf(threads[0]) * LANE_HEIGHT;
    const room = height - LANES_TOP - LANE_HEIGHT;
    if (y + LANE_HEIGHT <= top || y >= top + room + LANE_HEIGHT) scroller.scrollTop = y - room / 2;
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawSummary(pen) {
    const { scene, profile } = this.app;
    const lane = this.lane(scene.threads);
    const highest = Math.max(1, ...(lane.stacked().at(-1)?.counts ?? []));
    const peak = Math.ceil(highest - ROUNDING);
    this.drawLane(pen, lane, AXIS_HEIGHT, SUMMARY_HEIGHT - 4, () => peak);
    pen.fillStyle = scene.palette.named("text");
    summaryTitle(profile, peak).forEach((line, at) => this.surface.write(line, 0, AXIS_HEIGHT + 8 + 13 * at, this.left - 10));
  }

  /**
   * @param {CanvasRenderingContext2D} pen @param {Lane} lane @param {number} y @param {number} height
   * @param {(column: number) => number} full the count that fills the height
   */
  drawLane(pen, lane, y, height, full) {
    const { left } = this;
    /** @param {string} colour @param {(column: number) => number} share of the height */
    const bars = (colour, share) => {
      pen.fillStyle = this.app.scene.palette.named(colour);
      const heights = lane.all.map((_, column) => Math.ceil(height * Math.min(share(column), 1)));
      for (let first = 0, end = 1; first < heights.length; first = end++) {
        while (heights[end] === heights[first]) end++;
        pen.fillRect(left + first, y + height - heights[first], end - first, heights[first]);
      }
    };
    const { all, matched } = lane;
    bars("waiting", (column) => Math.sign(all[column]));
    for (const { colour, counts } of lane.stacked().reverse()) bars(colour, (column) => counts[column] / full(column));
    if (matched) bars("match", (column) => matched[column] / full(column));
  }

  /** Each incident is a line through the lanes, which ends in its flag. @param {CanvasRenderingContext2D} pen */
  drawIncidents(pen) {
    const { profile, scene } = this.app;
    pen.fillStyle = scene.palette.named("text");
    for (const { time } of profile.data.incidents) pen.fillRect(this.poleAt(time), AXIS_HEIGHT - 2, 2, this.surface.height);
  }

  /** @param {number} time */
  poleAt(time) {
    return Math.min(Math.round(this.xOf(time)), this.surface.width - 2);
  }

  /** Puts each flag in the first row in which it covers no other. */
  placeFlags() {
    /** Where the last flag of each row ends. @type {number[]} */
    const rowEnds = [];
    byId("flags").querySelectorAll("li").forEach((flag, at) => {
      const x = this.poleAt(this.app.profile.data.incidents[at].time);
      const width = flag.offsetWidth;
      const left = x + width <= this.surface.width ? x : Math.max(0, x + 2 - width);
      let row = 0;
      while (left < rowEnds[row]) row++;
      rowEnds[row] = left + width + 4;
      flag.style.gridRow = String(row + 1);
      flag.style.translate = `${left}px`;
    });
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawAxis(pen) {
    const { clock } = this.app.profile;
    const pixel = (this.to - this.from) / this.columns;
    const labelWidth = pen.measureText(clock.text(this.to, 50 * pixel)).width + 20;
    const step = axisStep(Math.max(1, labelWidth * pixel));
    pen.fillStyle = this.app.scene.palette.named("faint");
    for (let time = clock.floor(this.from + step - 1, step); time < this.to; time += step) {
      const x = Math.round(this.xOf(time));
      const label = clock.text(time, step);
      const { width } = pen.measureText(label);
      pen.fillRect(x, AXIS_HEIGHT - 7, 1, 6);
      if (x + 4 + width < this.surface.width) pen.fillText(label, x + 4, AXIS_HEIGHT / 2);
      else if (time - step < this.from) pen.fillText(label, x - 4 - width, AXIS_HEIGHT / 2); // It is the only one.
    }
    if (!this.app.scene.range.length) pen.fillText("Drag to choose a range", 0, AXIS_HEIGHT / 2);
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawRange(pen) {
    const { range, palette } = this.app.scene;
    if (!range.length) return;
    const [left, right] = range.map((time) => Math.round(this.xOf(time)));
    const { width, height } = this.surface;
    pen.fillStyle = palette.named("page");
    pen.globalAlpha = 0.65;
    pen.fillRect(this.left, AXIS_HEIGHT, left - this.left, height);
    pen.fillRect(right, AXIS_HEIGHT, width - right, height);
    pen.globalAlpha = 1;
    pen.strokeStyle = palette.named("text");
    pen.strokeRect(left + 0.5, AXIS_HEIGHT - 0.5, right - left - 1, height - AXIS_HEIGHT);
  }

  /** @param {number} y @returns {Thread | undefined} */
  threadAt(y) {
    return y < LANES_TOP ? undefined : this.threads[Math.floor((y - LANES_TOP + this.surface.top) / LANE_HEIGHT)];
  }

  /** @param {MouseEvent} event */
  click(event) {
    const { x, y } = this.surface.point(event);
    const thread = this.threadAt(y);
    if (x >= this.left && this.surface.touched) this.hover(event);
    if (x < this.left && thread) this.toggle(thread);
  }

  /** Chooses a thread, or goes back to the pool that it was chosen from. @param {Thread} thread */
  toggle({ title }) {
    const { view, scene } = this.app;
    const pool = scene.threads.length > 1 ? view.thread : view.pool;
    this.app.change(view.thread === title ? { thread: pool, pool: "" } : { thread: title, pool });
  }

  /** @param {MouseEvent | null} event */
  hover(event) {
    if (!event || this.rangePicker.pressed) return hideTip();
    const { x, y } = this.surface.point(event);
    const thread = this.threadAt(y);
    this.surface.canvas.style.cursor = x >= this.left ? "col-resize" : thread ? "pointer" : "";
    if (x >= this.left) showTip(timelineTip(this, x, thread), event.clientX, event.clientY);
    else if (thread) showTip({ title: thread.title, rows: [["◆", thread.holder ? "It held up other threads." : ""]] }, event.clientX, event.clientY);
    else hideTip();
  }
}

/** The two lines that say what the height of the summary is. @param {Profile} profile @param {number} peak */
function summaryTitle({ isTrace, activities, data }, peak) {
  if (isTrace || activities.includes("unknown")) return [`All ${data.unit}`];
  const blocked = ["disk", "holding", "lock", "stopped"].some((name) => activities.includes(name));
  return [blocked ? "Running or blocked" : "Running", `0 to ${countText(peak, "threads")}`];
}
