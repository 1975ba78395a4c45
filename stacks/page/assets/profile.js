// The profile: its call tree, and the counts that a choice of threads, state and time leaves.

/**
 * What the Go type data holds; see data.go.
 * @typedef {{label: number, module: number, file: number, line: number, inlined: boolean}} Frame
 * @typedef {{name: string, title: string, runs: number[]}} Thread
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} facts
 * @property {string[]} notes
 * @property {string} unit
 * @property {number} noise
 * @property {string[]} labels
 * @property {string[]} modules
 * @property {string[]} files
 * @property {Frame[]} frames
 * @property {number[]} nodeCallers
 * @property {number[]} nodeFrames
 * @property {Thread[]} threads
 * @property {number[]} starts
 * @property {number[]} ends
 */

/**
 * Counts for each node or each function: self without callees, and total with them.
 * @typedef {{self: Float64Array, total: Float64Array, sum: number}} Counts
 */

/** The places of a run's numbers in Thread.runs. */
const RUN = { node: 0, state: 1, first: 2, ticks: 3, count: 4, length: 5 };
/** The values of stacks.State. */
const STATE = { any: 0, running: 1, waiting: 2 };

/** @param {string} base64 @returns {Promise<Data>} */
function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Nodes are numbered in preorder from the root, 0, so a node's callees follow it. */
class Profile {
  /** @param {Data} data */
  constructor(data) {
    const size = data.nodeFrames.length;
    this.data = data;
    this.isDiff = data.noise > 0;
    this.caller = new Int32Array(size);
    this.label = new Int32Array(size);
    /** The first node that is not among a node's callees, direct or not. */
    this.end = new Int32Array(size);
    /** A node of each function. */
    this.example = new Int32Array(data.labels.length);
    /** 1 for a node whose function is not among its callers, so that recursion counts once. */
    this.outermost = new Uint8Array(size);

    for (let node = 0; node < size; node++) {
      this.caller[node] = node - data.nodeCallers[node];
      this.label[node] = this.frame(node).label;
      this.end[node] = node + 1;
    }
    for (let node = size - 1; node > 0; node--) {
      this.end[this.caller[node]] = Math.max(this.end[this.caller[node]], this.end[node]);
      this.example[this.label[node]] = node;
    }
    const activeUntil = new Int32Array(data.labels.length);
    for (let node = 0; node < size; node++) {
      if (node < activeUntil[this.label[node]]) continue;
      this.outermost[node] = 1;
      activeUntil[this.label[node]] = this.end[node];
    }
    this.hasStates = data.threads.some(({ runs }) => runs[RUN.state] !== STATE.any);
  }

  /** @param {number} node */
  frame(node) {
    return this.data.frames[this.data.nodeFrames[node]];
  }

  /**
   * @param {Thread[]} threads
   * @param {number} state
   * @param {number[]} range its start and end in microseconds, or empty for all of the time
   * @returns {Counts} for each node
   */
  count(threads, state, range) {
    const self = new Float64Array(this.label.length);
    const before = range.length ? this.ticksInRange(range) : null;
    for (const { runs } of threads) {
      for (let at = 0; at < runs.length; at += RUN.length) {
        if (state !== STATE.any && runs[at + RUN.state] !== state) continue;
        const first = runs[at + RUN.first];
        const ticks = runs[at + RUN.ticks];
        self[runs[at + RUN.node]] += runs[at + RUN.count] * (before ? before[first + ticks] - before[first] : ticks);
      }
    }
    const total = self.slice();
    for (let node = total.length - 1; node > 0; node--) total[this.caller[node]] += total[node];
    return { self, total, sum: total[0] };
  }

  /** For each tick, how many of those before it start in the range. @param {number[]} range */
  ticksInRange([from, to]) {
    const { starts } = this.data;
    const before = new Int32Array(starts.length + 1);
    starts.forEach((start, tick) => (before[tick + 1] = before[tick] + Number(start >= from && start <= to)));
    return before;
  }

  /** @param {Counts} nodes @returns {Counts} for each function */
  byFunction(nodes) {
    const self = new Float64Array(this.data.labels.length);
    const total = self.slice();
    for (let node = 1; node < this.label.length; node++) {
      self[this.label[node]] += nodes.self[node];
      if (this.outermost[node]) total[this.label[node]] += nodes.total[node];
    }
    return { self, total, sum: nodes.sum };
  }
}

/** The functions that match a pattern, and the stacks that hold one. */
class Search {
  /** Throws on a bad pattern. @param {Profile} profile @param {string} pattern */
  constructor(profile, pattern) {
    const regexp = new RegExp(pattern, /[A-Z]/.test(pattern.replace(/\\./g, "")) ? "" : "i");
    this.functions = profile.data.labels.map((label, at) => at > 0 && regexp.test(label));
    this.stacks = new Uint8Array(profile.label.length);
    for (let node = 1; node < this.stacks.length; node++) {
      this.stacks[node] = this.stacks[profile.caller[node]] || Number(this.functions[profile.label[node]]);
    }
  }

  /** The share of the samples with a match, each counted once. @param {Counts} counts */
  share({ self, sum }) {
    let matched = 0;
    for (let node = 0; node < self.length; node++) matched += self[node] * this.stacks[node];
    return shareOf(matched, sum);
  }
}

/** @param {number} count @param {number} sum */
function shareOf(count, sum) {
  return sum > 0 ? count / sum : 0;
}

/** @typedef {{before: number, after: number, delta: number, noise: boolean}} Change */

/** Compares the shares of two profiles, by the same test as the table of pmprof diff. */
class Comparison {
  /** @param {Counts} shown @param {Counts} other @param {boolean} showsBefore @param {number} noise */
  constructor(shown, other, showsBefore, noise) {
    this.showsBefore = showsBefore;
    this.sums = showsBefore ? [shown.sum, other.sum] : [other.sum, shown.sum];
    this.noise = noise;
  }

  /** @param {number} shown a count in the profile shown @param {number} other @returns {Change} */
  change(shown, other) {
    const [n, m] = this.sums;
    const before = shareOf(this.showsBefore ? shown : other, n);
    const after = shareOf(this.showsBefore ? other : shown, m);
    const pooled = shareOf(shown + other, n + m);
    const error = Math.sqrt(Math.max(pooled * (1 - pooled), 0) * (1 / n + 1 / m));
    const delta = after - before;
    return { before, after, delta, noise: !(Math.abs(delta) > Math.max(this.noise * error, 1e-9)) };
  }
}
