// Times as text. All times are in microseconds from the start of the profile.

const SECOND = 1e6;
const DAY = 86400 * SECOND;
/** The steps of an axis that are longer than 10 seconds, in seconds. */
const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600];

/** Gives times as --since and --until read them: the time of day, or the seconds from the start if that is unknown. */
class Clock {
  /** @param {Data} data */
  constructor({ origin, starts }) {
    this.origin = origin;
    this.starts = starts;
    this.needsDate = origin > 0 && starts.some((start) => start > DAY / 2);
  }

  /** @param {number} time @param {number} step the smallest difference that matters */
  text(time, step) {
    const decimals = decimalsFor(step);
    if (!this.origin) return `${(time / SECOND).toFixed(decimals)}s`;
    const moment = Math.floor(this.origin + time);
    const dateAndTime = new Date(Math.floor(moment / SECOND) * 1000).toISOString().slice(0, 19).replace("T", " ");
    const fraction = String(moment % SECOND).padStart(6, "0").slice(0, decimals);
    return (this.needsDate ? dateAndTime : dateAndTime.slice(11)) + (fraction && `.${fraction}`);
  }

  /** The last time, up to this one, at which the clock shows a multiple of the step. @param {number} time @param {number} step */
  floor(time, step) {
    return time - ((this.origin + time) % step);
  }

  /** A range's two ends, with as many digits as it takes to choose the same rounds. @param {number[]} range */
  figures(range) {
    const rough = 10 ** (6 - decimalsFor((range[1] - range[0]) / 20));
    for (let step = rough; step > 1; step /= 10) {
      const ends = range.flatMap((time) => this.roundBetweenRounds(time, step) ?? []);
      if (ends.length === 2) return ends.map((time) => this.text(time, step));
    }
    return range.map((time) => this.text(time, 1));
  }

  /** Rounds a time to a step, if that can be done without passing a round. @param {number} time @param {number} step */
  roundBetweenRounds(time, step) {
    const below = this.floor(time, step);
    const nearestFirst = time - below < step / 2 ? [below, below + step] : [below + step, below];
    return nearestFirst.find((rounded) => this.starts.every((start) => start < time === start < rounded));
  }
}

/** How many decimals of a second show a step. @param {number} step */
function decimalsFor(step) {
  return clamp(Math.ceil(6 - Math.log10(step) - 1e-9), 0, 6);
}

/** The shortest step between the marks of an axis that is round, and at least as long as given. @param {number} least */
function axisStep(least) {
  if (least > 10 * SECOND) return CLOCK_STEPS.map((seconds) => seconds * SECOND).find((step) => step >= least) ?? DAY * Math.ceil(least / DAY);
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {number} length */
function lengthText(length) {
  const rounded = (/** @type {number} */ value) => Number(value.toPrecision(3));
  if (length < SECOND) return `${rounded(length / 1000)} ms`;
  return length < 600 * SECOND ? `${rounded(length / SECOND)} s` : `${rounded(length / 60 / SECOND)} min`;
}
