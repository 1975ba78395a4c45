// The profile: its call tree, and the counts that a choice of threads, state and time leaves.

/**
 * What the Go type data holds; see data.go.
 * @typedef {{label: number, module: number, file: number, line: number, inlined: boolean}} Frame
 * @typedef {{name: string, title: string, runs: number[], blamed: number[], holder: boolean, row: string}} Thread
 * @typedef {{state: string, activity: string, wait: string, owner: string, statement: string, column: string}} Status
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} facts
 * @property {string[]} notes
 * @property {string} unit
 * @property {number} noise
 * @property {string[]} labels
 * @property {Record<number, string>} shortNames
 * @property {string[]} modules
 * @property {string[]} files
 * @property {Frame[]} frames
 * @property {number[]} nodeCallers
 * @property {number[]} nodeFrames
 * @property {Thread[]} threads
 * @property {Status[]} statuses
 * @property {number} origin
 * @property {number[]} starts
 * @property {number[]} ends
 * @property {{time: number, reason: string}[]} incidents
 * @property {Story | null} story
 * @property {string[]} columns
 * @property {number} rounds
 */

/**
 * Counts for each node or each function: self without callees, and total with them.
 * @typedef {{self: Float64Array, total: Float64Array, sum: number}} Counts
 */

/**
 * A choice of samples.
 * @typedef {object} Filter
 * @property {Thread[]} threads
 * @property {string} state "running", "waiting", empty for both, or "blamed" for the waiters with their holders' stacks
 * @property {number[]} range its start, and the first time after it, in microseconds; or empty for all of the time
 */

/**
 * The ticks from first up to end, in which time only goes forward. Merged recordings that overlap
 * make several passes over the same time.
 * @typedef {{first: number, end: number}} Pass
 */

/** The places of a run's numbers in Thread.runs. */
const RUN = { node: 0, status: 1, first: 2, ticks: 3, count: 4, length: 5 };

/** @param {Status} status @param {string} state as in a Filter */
function hasState(status, state) {
  return !state || state === "blamed" || status.state === state;
}

/** @param {Thread} thread @param {string} state as in a Filter */
function runsOf(thread, state) {
  return state === "blamed" ? thread.blamed : thread.runs;
}

/** @param {number[]} starts */
function findPasses(starts) {
  const firsts = [...starts.keys()].filter((tick) => tick === 0 || starts[tick] < starts[tick - 1]);
  return firsts.map((first, at) => ({ first, end: firsts[at + 1] ?? starts.length }));
}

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
    this.isTrace = data.unit === "hits";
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
    this.hasStates = new Set(data.statuses.map(({ state }) => state)).size > 1;
    this.hasWaits = data.statuses.some(({ wait }) => wait);
    /** The states that the filter offers. */
    this.states = [...(this.hasStates ? ["running", "waiting"] : []), ...(this.hasWaits ? ["blamed"] : [])];
    /** The names of the activities that occur. */
    this.activities = Object.keys(ACTIVITIES).filter((name) => data.statuses.some(({ activity }) => activity === name));
    this.passes = findPasses(data.starts);
    this.clock = new Clock(data);
    /** @type {Map<number, string>} */
    this.keys = new Map();
  }

  /** A function's name as it is shown. @param {number} label */
  name(label) {
    return this.data.shortNames[label] ?? this.data.labels[label];
  }

  /** What stands for a function in an address. It is the same on every page. @param {number} label */
  key(label) {
    const key = this.keys.get(label) ?? (hashOf(this.data.labels[label]) >>> 0).toString(36);
    this.keys.set(label, key);
    return key;
  }

  /** @param {number} node */
  frame(node) {
    return this.data.frames[this.data.nodeFrames[node]];
  }

  /**
   * Visits each run that has samples in the filter, with the count of those.
   * @param {Filter} filter @param {(node: number, status: Status, count: number, thread: Thread) => void} visit
   */
  eachRun({ threads, state, range }, visit) {
    const before = range.length ? this.ticksInRange(range) : null;
    for (const thread of threads) {
      const runs = runsOf(thread, state);
      for (let at = 0; at < runs.length; at += RUN.length) {
        const status = this.data.statuses[runs[at + RUN.status]];
        const first = runs[at + RUN.first];
        const end = first + runs[at + RUN.ticks];
        const ticks = before ? before[end] - before[first] : end - first;
        if (ticks && hasState(status, state)) visit(runs[at + RUN.node], status, runs[at + RUN.count] * ticks, thread);
      }
    }
  }

  /** @param {Filter} filter @returns {Counts} for each node */
  count(filter) {
    const self = new Float64Array(this.label.length);
    this.eachRun(filter, (node, _, count) => (self[node] += count));
    const total = self.slice();
    for (let node = total.length - 1; node > 0; node--) total[this.caller[node]] += total[node];
    return { self, total, sum: total[0] };
  }

  /** For each tick, how many of those before it start in the range. @param {number[]} range */
  ticksInRange([from, to]) {
    const { starts } = this.data;
    const before = new Int32Array(starts.length + 1);
    starts.forEach((start, tick) => (before[tick + 1] = before[tick] + Number(start >= from && start < to)));
    return before;
  }

  /** @param {Thread[]} threads @param {string} state @param {(node: number, status: Status) => boolean} wanted */
  countByTick(threads, state, wanted) {
    // Each run first notes where the count steps up and down; the sum of the steps is the count.
    const counts = new Float64Array(this.data.starts.length + 1);
    for (const thread of threads) {
      const runs = runsOf(thread, state);
      for (let at = 0; at < runs.length; at += RUN.length) {
        const status = this.data.statuses[runs[at + RUN.status]];
        if (!hasState(status, state) || !wanted(runs[at + RUN.node], status)) continue;
        counts[runs[at + RUN.first]] += runs[at + RUN.count];
        counts[runs[at + RUN.first] + runs[at + RUN.ticks]] -= runs[at + RUN.count];
      }
    }
    for (let tick = 1; tick < counts.length; tick++) counts[tick] += counts[tick - 1];
    return counts;
  }

  /**
   * The sample of the threads that is nearest to a time, or null if none is within reach.
   * @param {Thread[]} threads @param {number} time @param {number} reach
   */
  sampleAt(threads, time, reach) {
    const { starts, ends, statuses } = this.data;
    let nearest = null;
    for (const thread of threads) {
      const { runs } = thread;
      for (let at = 0; at < runs.length; at += RUN.length) {
        const first = runs[at + RUN.first];
        for (let tick = first; tick < first + runs[at + RUN.ticks]; tick++) {
          const distance = Math.max(starts[tick] - time, time - ends[tick], 0);
          if (distance > reach) continue;
          reach = distance;
          nearest = { thread, node: runs[at + RUN.node], status: statuses[runs[at + RUN.status]] };
        }
      }
    }
    return nearest;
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

/** @param {number} count @param {number} sum */
function shareOf(count, sum) {
  return sum > 0 ? count / sum : 0;
}
