// What the lanes of the timeline show: samples summed for each column of pixels.

/**
 * The activities, in the order in which a lane stacks them from the bottom. Each has a colour of the
 * style sheet. Those that are idle are not stacked: they are the background of a lane.
 * @type {Record<string, {text: string, colour: string, idle?: boolean}>}
 */
const ACTIVITIES = {
  unknown: { text: "state unknown", colour: "unknown" },
  cpu: { text: "on a CPU", colour: "running" },
  running: { text: "running", colour: "running" },
  runnable: { text: "waiting for a CPU", colour: "runnable" },
  disk: { text: "in disk sleep", colour: "disk" },
  holding: { text: "asleep, holding up others", colour: "holding" },
  lock: { text: "waiting for a lock", colour: "lock" },
  stopped: { text: "stopped", colour: "stopped" },
  sleep: { text: "asleep", colour: "waiting", idle: true },
  waiting: { text: "waiting", colour: "waiting", idle: true },
};

/**
 * Pairs of a colour and its meaning. Of two activities with one colour, the later and more general names it.
 * @param {Profile} profile
 */
function activityLegend(profile) {
  const named = profile.activities.map((name) => ACTIVITIES[name]);
  return [...new Map(named.map(({ colour, text }) => [`var(--${colour})`, text]))];
}

/** For each column of pixels, the mean number of samples in a tick. */
class Lane {
  /** @param {Timeline} timeline @param {Thread[]} threads */
  constructor(timeline, threads) {
    const { profile, scene } = timeline.app;
    const { search, state } = scene;
    this.timeline = timeline;
    this.threads = threads;
    this.all = this.measure("", () => true);
    this.activities = profile.activities.map((name) => ({
      ...ACTIVITIES[name],
      counts: this.measure("", (_, status) => status.activity === name),
    }));
    this.matched = search && this.measure(state, (node) => search.stacks[node] > 0);
  }

  /** The bands to draw, from the bottom up. Each has the sum of its own counts and of those below it. */
  stacked() {
    let below = new Float32Array(this.all.length);
    return this.activities.filter(({ idle }) => !idle).map(({ colour, counts }) => {
      below = below.map((sum, column) => sum + counts[column]);
      return { colour, counts: below };
    });
  }

  /** @param {string} state as in a Filter @param {(node: number, status: Status) => boolean} wanted */
  measure(state, wanted) {
    const { profile } = this.timeline.app;
    const counts = profile.countByTick(this.threads, state, wanted);
    const total = new Float32Array(this.timeline.columns);
    for (const pass of profile.passes) {
      this.means(counts, pass).forEach((mean, column) => (total[column] += mean));
    }
    return total;
  }

  /** @param {Float64Array} counts for each tick @param {Pass} pass */
  means(counts, pass) {
    const { app, columns, from, to } = this.timeline;
    const { starts, ends } = app.profile.data;
    const scale = columns / (to - from);
    const sums = new Float32Array(columns);
    const ticks = new Float32Array(columns);
    for (let tick = pass.first; tick < pass.end; tick++) {
      const first = Math.min(Math.floor((starts[tick] - from) * scale), columns - 1);
      const end = clamp(Math.floor((ends[tick] - from) * scale), first + 1, columns);
      for (let column = first; column < end; column++) {
        sums[column] += counts[tick];
        ticks[column]++;
      }
    }
    return sums.map((sum, column) => (sum > 1e-6 ? sum / ticks[column] : 0));
  }
}
