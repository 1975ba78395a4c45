// Choosing a range of time on the timeline, by dragging or by keys.

/** A drag of fewer pixels than this is a click. A finger has to go further, so that it may wobble. */
const SHORTEST_DRAG = 3;
const SHORTEST_SWIPE = 16;

/**
 * A press that is under way: where it began, and the range before it.
 * @typedef {{x: number, y: number, before: string, dragging: boolean}} Press
 */

class RangePicker {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    /** @type {Press | null} */
    this.pressed = null;

    const { canvas } = timeline.surface;
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.drag(event, false));
    canvas.addEventListener("pointerup", (event) => this.drag(event, true));
    canvas.addEventListener("pointercancel", () => this.cancel());
  }

  /** @param {PointerEvent} event */
  press(event) {
    const { app, surface, left } = this.timeline;
    const { x, y } = surface.point(event);
    this.cancel();
    if (event.button !== 0 || x < left) return;
    this.pressed = { x, y, before: app.view.range, dragging: false };
    surface.canvas.setPointerCapture(event.pointerId);
    hideTip();
  }

  /** Puts back the range from before the press. */
  cancel() {
    if (this.pressed?.dragging) this.timeline.app.preview({ range: this.pressed.before });
    this.pressed = null;
  }

  /** A click clears the range, but a tap does not. @param {PointerEvent} event @param {boolean} done */
  drag(event, done) {
    const { timeline, pressed } = this;
    if (!pressed) return;
    const { touched } = timeline.surface;
    const { x, y } = timeline.surface.point(event);
    const across = Math.abs(x - pressed.x);
    const down = Math.abs(y - pressed.y);
    if (touched && !pressed.dragging && down > Math.max(across, SHORTEST_SWIPE)) return this.cancel(); // The finger scrolls.
    pressed.dragging ||= across >= (touched ? Math.max(SHORTEST_SWIPE, down) : SHORTEST_DRAG);
    if (done) this.pressed = null;
    if (!pressed.dragging && (touched || !done)) return;

    const [from, to] = [pressed.x, x].map((end) => timeline.timeAt(end)).sort((a, b) => a - b);
    const range = across < SHORTEST_DRAG ? "" : this.withRound(Math.floor(from), Math.ceil(to), 0);
    if (done) timeline.app.change({ range });
    else timeline.app.preview({ range });
  }

  /**
   * Moves the range by half of its length, or moves its end so that it grows by a quarter or shrinks
   * back. If there is no range, it chooses the first tenth of the time.
   * @param {number} direction -1 or 1 @param {boolean} resize
   */
  nudge(direction, resize) {
    const { app, from, to } = this.timeline;
    const { range } = app.scene;
    let start = range[0] ?? from;
    let length = range.length ? range[1] - start : (to - from) / 10;
    if (range.length && resize) length *= 1.25 ** direction;
    if (range.length && !resize) start += direction * Math.ceil(length / 2);
    length = clamp(Math.round(length), 1, to - from);
    start = clamp(start, from, to - length);
    app.change({ range: this.withRound(start, start + length, resize ? 0 : direction) }, "nudge");
  }

  /**
   * Returns a range as text. One that holds no round is moved to the nearest.
   * @param {number} from @param {number} to @param {number} direction -1 or 1 to prefer the rounds on that side, or 0
   */
  withRound(from, to, direction) {
    const { starts, ends } = this.timeline.app.profile.data;
    if (starts.some((start) => from <= start && start < to)) return rangeText(from, to);
    const ahead = starts.filter((start) => (start - from) * direction > 0);
    const distance = (/** @type {number} */ start) => Math.abs(start - (from + to) / 2);
    const nearest = (ahead.length ? ahead : starts).reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return rangeText(nearest, Math.max(nearest + 1, nearest + to - from, ends[starts.indexOf(nearest)]));
  }
}
