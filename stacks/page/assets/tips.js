// The tooltip, and what it says of a box, of a thread at some moment, and of the timeline's summary.

/** @typedef {{title: string, rows: string[][]}} Tip rows are pairs of a term and its value */

/** The most frames, and the most waits or owners, that a tooltip lists. */
const TIP_FRAMES = 6;
const TIP_WAITS = 3;
/** The most characters of a full name. */
const TIP_NAME = 700;
/** How far the pointer may be from a mark that has no width, in pixels. */
const REACH = 4;

/** Shows a tooltip beside a point of the window. @param {Tip} tip @param {number} x @param {number} y */
function showTip({ title, rows }, x, y) {
  const tooltip = byId("tooltip");
  const terms = rows.filter(([, value]) => value).flatMap(([term, value]) => [element("dt", term), element("dd", value)]);
  tooltip.replaceChildren(element("strong", title), element("dl", ...terms));
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${clamp(x + 12, 4, innerWidth - width - 8)}px`;
  tooltip.style.top = `${y + 18 + height < innerHeight ? y + 18 : Math.max(4, y - height - 24)}px`;
}

function hideTip() {
  byId("tooltip").hidden = true;
}

/** @param {App} app @param {Box} box @returns {Tip} */
function boxTip(app, box) {
  const { profile, scene } = app;
  const { zoomed } = scene;
  const { labels, modules, files, unit } = profile.data;
  const frame = profile.frame(box.node);
  const amount = (/** @type {number} */ count) => `${percent(shareOf(count, scene.shown.sum))} · ${countText(count, unit)}`;
  const rows = [["Total", amount(box.total)], ["Self", box.self ? amount(box.self) : ""]];
  if (zoomed.parent && box.depth > zoomed.depth) rows.push(["Of the zoom", percent(box.total / zoomed.total)]);
  if (scene.comparison) rows.push(...changeRows(scene.comparison, box));
  if (profile.hasWaits) rows.push(...waitRows(app, box));
  rows.push(["Module", modules[frame.module]], ["Source", files[frame.file] + (frame.line ? `:${frame.line}` : "")]);
  if (profile.name(box.label) !== labels[box.label]) rows.push(["Full name", withoutMiddle(labels[box.label])]);
  return { title: profile.name(box.label) + (frame.inlined ? " (inlined)" : ""), rows };
}

/** @param {string} name */
function withoutMiddle(name) {
  return name.length > TIP_NAME ? `${name.slice(0, TIP_NAME / 2)} … ${name.slice(-TIP_NAME / 2)}` : name;
}

/** @param {Comparison} comparison @param {Box} box */
function changeRows(comparison, box) {
  const text = (/** @type {Change} */ change) => `${changeText(change)} points${change.noise ? ", within noise" : ""}`;
  const total = comparison.ofBox("total", box);
  const self = comparison.ofBox("self", box);
  const whole = comparison.ofFunction("total", box.label);
  return [
    ["Before", total.before ? percent(total.before) : "none: new here"],
    ["After", total.after ? percent(total.after) : "none: gone from here"],
    ["Change", text(total)],
    ["Change in self", self.delta && self.delta !== total.delta ? text(self) : ""],
    ["Whole function", whole.delta !== total.delta ? text(whole) : ""],
  ];
}

/** What the samples of a box waited for most, and who held it. @param {App} app @param {Box} box */
function waitRows({ profile, scene }, box) {
  const waits = new Tally();
  /** @type {Map<string, Tally>} */
  const owners = new Map();
  profile.eachRun(scene, (node, { wait, owner }, count) => {
    if (!wait || !box.holds(node)) return;
    waits.add(wait, count);
    if (!owner) return;
    if (!owners.has(wait)) owners.set(wait, new Tally());
    owners.get(wait)?.add(owner, count);
  });
  const withCount = (/** @type {[string, number]} */ [text, count]) => `${text} · ${countText(count, profile.data.unit)}`;
  const rows = waits.largest(TIP_WAITS).flatMap((wait) => {
    const holders = owners.get(wait[0]) ?? new Tally();
    const heldBy = holders.largest(TIP_WAITS).map((owner) => ["held by", withCount(owner)]);
    return [["Waits for", withCount(wait)], ...heldBy, ["Other holders", holders.countBeyond(TIP_WAITS)]];
  });
  rows.push(["Other waits", waits.countBeyond(TIP_WAITS)]);
  return rows;
}

/** Counts by name. */
class Tally {
  /** @type {Map<string, number>} */
  counts = new Map();
  sum = 0;

  /** @param {string} name @param {number} count */
  add(name, count) {
    this.counts.set(name, (this.counts.get(name) ?? 0) + count);
    this.sum += count;
  }

  /** @param {number} limit */
  largest(limit) {
    return [...this.counts].sort((a, b) => b[1] - a[1]).slice(0, limit);
  }

  /** How many names largest leaves out, or "" for none. @param {number} limit */
  countBeyond(limit) {
    return this.counts.size > limit ? countText(this.counts.size - limit) : "";
  }
}

/** @param {Timeline} timeline @param {number} x @param {Thread | undefined} laneThread is undefined above the lanes @returns {Tip} */
function timelineTip(timeline, x, laneThread) {
  const { profile, scene } = timeline.app;
  const time = timeline.timeAt(x);
  const pixel = (timeline.to - timeline.from) / timeline.columns;
  const incidents = profile.data.incidents.filter((incident) => Math.abs(timeline.xOf(incident.time) - x) <= REACH);
  const rows = [["At", profile.clock.text(time, pixel)], ...incidents.map(({ reason }) => ["Incident", reason])];
  const threads = laneThread ? [laneThread] : scene.threads;
  const title = threads.length === 1 ? threads[0].title : countText(threads.length, "threads");
  if (threads.length > 1 && !profile.isTrace) {
    return { title, rows: [...rows, ...activityRows(timeline.lane(threads), Math.floor(x - timeline.left))] };
  }
  const sample = profile.sampleAt(threads, time, pixel * (profile.isTrace ? REACH : 1));
  if (!sample) return { title, rows: [...rows, ["In", `no ${profile.data.unit} here`]] };
  return { title: sample.thread.title, rows: [...rows, ...sampleRows(profile, sample)] };
}

/** What a thread was doing in one sample. @param {Profile} profile @param {{node: number, status: Status}} sample */
function sampleRows(profile, { node, status }) {
  const rows = [["State", ACTIVITIES[status.activity].text], ["Waits for", status.wait], ["held by", status.owner]];
  rows.unshift(["Statement", withoutMiddle(status.statement)]);
  for (let depth = 0; node > 0 && depth < TIP_FRAMES; depth++) {
    rows.push([depth ? "from" : "In", profile.name(profile.label[node])]);
    node = profile.caller[node];
  }
  return rows;
}

/** How many threads had each activity in a column of the timeline. @param {Lane} lane @param {number} column */
function activityRows(lane, column) {
  return lane.activities.map(({ text, counts }) => [text, counts[column] ? countText(Number(counts[column].toFixed(2))) : ""]);
}
