// The comparison of two profiles.

/** @typedef {{before: number, after: number, delta: number, noise: boolean}} Change */

/** Compares the shares of two profiles, by the same test as the table of pmprof diff. */
class Comparison {
  /** @param {Profile} profile @param {Counts} shown @param {Counts} other @param {boolean} showsBefore */
  constructor(profile, shown, other, showsBefore) {
    this.showsBefore = showsBefore;
    this.sums = showsBefore ? [shown.sum, other.sum] : [other.sum, shown.sum];
    this.noise = profile.data.noise;
    this.shownFunctions = profile.byFunction(shown);
    this.otherFunctions = profile.byFunction(other);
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

  /** The change of a function, under all of its callers. @param {"self" | "total"} kind @param {number} label */
  ofFunction(kind, label) {
    return this.change(this.shownFunctions[kind][label], this.otherFunctions[kind][label]);
  }

  /** @param {"self" | "total"} kind @param {Box} box */
  ofBox(kind, box) {
    return this.change(box[kind], box.other[kind]);
  }

  /**
   * The change that gives a box its colour, or 0 for noise: that of its total, or else of its self.
   * A function can grow a little under each of many callers, so a change that is too small to
   * count alone still counts if the whole function moved the same way.
   * @param {Box} box
   */
  notableDelta(box) {
    for (const kind of /** @type {const} */ (["total", "self"])) {
      const own = this.ofBox(kind, box);
      const whole = this.ofFunction(kind, box.label);
      if (!own.noise || (!whole.noise && own.delta * whole.delta > 0)) return own.delta;
    }
    return 0;
  }
}

/** Names a change from or to nothing. @param {Change} change */
function newOrGone({ before, after }) {
  if (!after) return "gone";
  return before ? "" : "new";
}
