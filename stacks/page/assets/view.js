// The view: all that the reader has chosen, kept in the URL's fragment.

/**
 * Every value is text, and empty by default.
 * @typedef {object} View
 * @property {string} zoom the path of the zoomed box
 * @property {string} search
 * @property {string} direction "inverted"
 * @property {string} side "before"
 * @property {string} state as in a Filter
 * @property {string} thread a thread's title, or a group's
 * @property {string} pool the group whose lanes stay in sight while one of its threads is chosen
 * @property {string} range two times in seconds, joined by a dash
 * @property {string} table "on" for the functions, "activity" or "off"; by default it depends on the window's width
 * @property {string} timeline "off" when it is folded away
 * @property {string} sort a column of the table, after a dash if reversed
 * @property {string} theme "light" or "dark"; by default the system's
 */

/** The part of a view that Reset clears. */
const UNFILTERED = { zoom: "", search: "", state: "", thread: "", pool: "", range: "" };

/** @returns {View} */
function readView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = { ...UNFILTERED, direction: "", side: "", table: "", timeline: "", sort: "", theme: "" };
  for (const key of /** @type {(keyof View)[]} */ (Object.keys(view))) view[key] = given.get(key) ?? "";
  return view;
}

/**
 * The entry gets a state, which tells it from an address that the reader entered.
 * @param {View} view @param {boolean} step whether Back should undo it
 */
function saveView(view, step) {
  const fragment = fragmentOf(view);
  const url = location.href.split("#")[0] + (fragment && `#${fragment}`);
  try {
    if (step) history.pushState("saved", "", url);
    else history.replaceState("saved", "", url);
  } catch {
    // A sandboxed frame has no history to write to; the page works without.
  }
}

/** @param {View} view */
function fragmentOf(view) {
  return new URLSearchParams(Object.entries(view).filter(([, value]) => value)).toString();
}

/** The start and end in microseconds, or nothing. @param {string} text */
function parseRange(text) {
  const range = text.split("-").map((seconds) => Math.round(1e6 * parseFloat(seconds)));
  return range.length === 2 && range[0] < range[1] ? range : [];
}

/** @param {number} from @param {number} to */
function rangeText(from, to) {
  return `${from / 1e6}-${to / 1e6}`;
}

/**
 * What the thread filter offers: groups whose names differ only in their numbers, then each thread.
 * @param {Thread[]} threads
 * @returns {Map<string, Thread[]>}
 */
function threadChoices(threads) {
  /** @type {Map<string, Thread[]>} */
  const groups = new Map();
  for (const thread of threads) {
    const name = thread.name.replace(/\d+/g, "#");
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name)?.push(thread);
  }
  const choices = new Map([["", threads]]);
  for (const [name, group] of groups) {
    if (name && group.length > 1 && group.length < threads.length) choices.set(`${name} ×${group.length}`, group);
  }
  for (const thread of threads) choices.set(thread.title, [...(choices.get(thread.title) ?? []), thread]);
  return choices;
}
