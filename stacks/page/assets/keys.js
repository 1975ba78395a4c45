// The keys, and which part of the page gets them.

/** @param {App} app */
function setUpKeys(app) {
  // A control that was reached with Tab keeps the keys that work it. One that was clicked keeps none.
  let tabbing = false;
  document.addEventListener("pointerdown", () => (tabbing = false));
  document.addEventListener("keydown", (event) => {
    if (event.key === "Tab") tabbing = true;
    const action = actionOfKey(app, event, tabbing);
    if (!action) return;
    event.preventDefault();
    action();
  });
}

/** @param {App} app @param {KeyboardEvent} event @param {boolean} tabbing @returns {(() => void) | undefined} */
function actionOfKey(app, { key, target, ctrlKey, metaKey, altKey, shiftKey }, tabbing) {
  const { graph, timeline } = app;
  const search = typed("search", HTMLInputElement);
  const toGraph = () => byId("graph").focus();
  if ((ctrlKey || metaKey) && key === "f") return () => search.select();
  if (ctrlKey || metaKey || altKey || typed("help", HTMLDialogElement).open) return undefined;
  if (key === "Escape" && timeline?.rangePicker.pressed) return () => timeline.rangePicker.cancel();
  if (target === search) return key === "Enter" || key === "Escape" ? toGraph : undefined;

  const isArrow = key.startsWith("Arrow");
  if (timeline && target === byId("timeline-scroll") && isArrow) {
    if (key === "ArrowUp" || key === "ArrowDown") return undefined; // They scroll the lanes.
    return () => timeline.rangePicker.nudge(key === "ArrowLeft" ? -1 : 1, shiftKey);
  }
  if (tabbing && target instanceof HTMLSelectElement && key !== "/" && key !== "Escape") return undefined;
  if (tabbing && key === "Enter" && target instanceof HTMLElement && target.matches("button, tr, summary")) return () => target.click();
  if (isArrow) {
    return () => {
      toGraph();
      graph.move(key);
    };
  }

  const click = (/** @type {string} */ id) => () => byId(id).hidden || byId(id).click();
  /** @type {Record<string, () => void>} */
  const actions = {
    "/": () => search.select(),
    "?": click("show-help"),
    0: click("reset"),
    f: click("show-table"),
    a: click("show-activity"),
    t: click("theme"),
    i: () => chooseNext("direction"),
    b: () => chooseNext("side"),
    r: () => chooseNext("state"),
    Enter: () => graph.zoom(graph.current),
    Backspace: () => graph.zoom(app.scene.zoomed.parent),
    Escape: () => clearInnermost(app),
  };
  return actions[key];
}

/** Presses the next button of a row. @param {string} id */
function chooseNext(id) {
  const buttons = [...byId(id).querySelectorAll("button")].filter((button) => !button.hidden);
  const chosen = buttons.findIndex((button) => button.getAttribute("aria-pressed") === "true");
  if (!byId(id).hidden) buttons[(chosen + 1) % buttons.length].click();
}

/** @param {App} app */
function clearInnermost(app) {
  const part = /** @type {const} */ (["zoom", "search", "range"]).find((name) => app.view[name]);
  if (part) app.change({ [part]: "" });
}
