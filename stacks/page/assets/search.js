// Searching: which functions a text means, and which stacks hold one of them.

/** How long a regular expression may take over all names, in milliseconds. */
const REGEXP_TIME_LIMIT = 2000;

/** The functions that were found, and the stacks that hold one. */
class Search {
  /** @param {Profile} profile @param {boolean[]} functions for each label @param {boolean} byRegexp */
  constructor(profile, functions, byRegexp) {
    this.functions = [false, ...functions.slice(1)]; // The root is no function.
    this.byRegexp = byRegexp;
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

/** The text that finds one function and no other. @param {string} label */
function exactSearch(label) {
  return `"${label}"`;
}

/** Runs one search at a time. It keeps the last outcome until there is a new one. */
class Searcher {
  /** The text that result and problem belong to. */
  text = "";
  /** @type {Search | null} */
  result = null;
  problem = "";
  /** The text that was last asked for. */
  wanted = "";
  /** Stops the regular expression that is being tried, if there is one. */
  cancel = () => {};

  /** @param {Profile} profile @param {() => void} redraw is called when an outcome comes late */
  constructor(profile, redraw) {
    this.profile = profile;
    this.redraw = redraw;
  }

  /**
   * Takes the text as a whole name in quotes, or else as part of a name. Only if no function is
   * found that way is it a regular expression: names such as operator[] are full of their signs.
   * @param {string} entered
   */
  find(entered) {
    const text = entered.trim();
    if (text === this.wanted) return;
    this.wanted = text;
    this.cancel();
    if (!text) return this.finish(null);

    const { labels } = this.profile.data;
    const ignoreCase = !/\p{Lu}/u.test(text.replace(/\\./g, ""));
    let found = labels.map((label) => exactSearch(label) === text);
    if (!found.includes(true)) found = labels.map((label) => (ignoreCase ? label.toLowerCase() : label).includes(text));
    if (found.includes(true) || !/[\\^$.*+?()[\]{}|]/.test(text)) return this.finish(new Search(this.profile, found, false));

    try {
      this.tryRegexp(new RegExp(text, ignoreCase ? "i" : ""));
    } catch (error) {
      // Chromium repeats the pattern before the reason: "Invalid regular expression: /(/: Unterminated group".
      this.finish(null, `bad pattern: ${String(error).split(": ").at(-1)?.toLowerCase()}`);
    }
  }

  /** A pattern such as (\w+)*:: can run for years, and only a worker can be stopped. @param {RegExp} regexp */
  tryRegexp(regexp) {
    const url = URL.createObjectURL(new Blob([`(${regexpWorker})()`], { type: "text/javascript" }));
    const worker = new Worker(url);
    let timer = 0;
    this.cancel = () => {
      clearTimeout(timer);
      worker.onmessage = null;
      worker.terminate();
      URL.revokeObjectURL(url);
    };
    /** @param {Search | null} result */
    const finish = (result, problem = "") => {
      this.cancel();
      this.finish(result, problem);
      this.redraw();
    };
    worker.onmessage = ({ data }) => {
      if (data === "started") timer = setTimeout(() => finish(null, "the pattern takes too long"), REGEXP_TIME_LIMIT);
      else finish(new Search(this.profile, data, true));
    };
    worker.onerror = () => finish(null, "the browser cannot run the pattern");
    worker.postMessage({ regexp, labels: this.profile.data.labels });
  }

  /** @param {Search | null} result */
  finish(result, problem = "") {
    this.text = this.wanted;
    this.result = result;
    this.problem = problem;
  }
}

/** The whole program of the worker, which sees nothing else of this script. */
function regexpWorker() {
  addEventListener("message", (/** @type {MessageEvent<{regexp: RegExp, labels: string[]}>} */ { data }) => {
    postMessage("started");
    postMessage(data.labels.map((label) => data.regexp.test(label)));
  });
}
