// Choosing a range of time on the timeline, by dragging or by keys.

/** A drag of fewer pixels than this is a click. */
const SHORTEST_DRAG = 3;

class RangePicker {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    /** Where the drag that is under way began. @type {number | null} */
    this.anchor = null;

    const { canvas } = timeline.surface;
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.drag(event, false));
    canvas.addEventListener("pointerup", (event) => this.drag(event, true));
    canvas.addEventListener("pointercancel", () => (this.anchor = null));
  }

  /** @param {PointerEvent} event */
  press(event) {
    const { surface, left } = this.timeline;
    const { x } = surface.point(event);
    if (event.button !== 0 || x < left) return;
    this.anchor = x;
    surface.canvas.setPointerCapture(event.pointerId);
    hideTip();
  }

  /** A click clears the range, but a tap does not. @param {PointerEvent} event @param {boolean} done */
  drag(event, done) {
    if (this.anchor === null) return;
    const { timeline } = this;
    const [left, right] = [this.anchor, timeline.surface.point(event).x].sort((a, b) => a - b);
    const range = right - left < SHORTEST_DRAG ? "" : rangeText(timeline.timeAt(left), timeline.timeAt(right));
    if (done) this.anchor = null;
    if (timeline.surface.touched && !range) return;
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
    length = clamp(Math.round(length), 2, to - from);
    start = clamp(start, from, to - length);
    app.change({ range: rangeText(start, start + length) }, "nudge");
  }
}
