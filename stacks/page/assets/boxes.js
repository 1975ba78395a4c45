// The boxes of the graph. A box finds those below it only when asked, so the cost of a view
// follows what is in sight and not the size of the profile.

class Box {
  /** @param {Box | null} parent @param {number} label @param {number} node @param {(box: Box) => Box[]} expand */
  constructor(parent, label, node, expand) {
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.label = label;
    /** The node whose frame describes the box. */
    this.node = node;
    this.expand = expand;
    this.total = 0;
    this.self = 0;
    /** In a comparison, the total in the profile that is not shown. */
    this.other = 0;
    /** @type {Box[] | null} */
    this.expanded = null;
  }

  get children() {
    return (this.expanded ??= this.expand(this));
  }

  /** The labels from the root, which name the box in any view. */
  get path() {
    const labels = [];
    for (let box = /** @type {Box} */ (this); box.parent; box = box.parent) labels.push(box.label);
    return labels.reverse();
  }

  /** Goes down the path as far as it exists. @param {number[]} path */
  follow(path) {
    let box = /** @type {Box} */ (this);
    for (const label of path) {
      const next = box.children.find((child) => child.label === label);
      if (!next) break;
      box = next;
    }
    return box;
  }
}

/** The root of the graph of callees. @param {Profile} profile @param {Counts} shown @param {Counts | null} other */
function topDownBoxes(profile, shown, other) {
  /** @param {Box | null} parent @param {number} node */
  function boxOf(parent, node) {
    const box = new Box(parent, profile.label[node], node, callees);
    box.total = shown.total[node];
    box.self = shown.self[node];
    box.other = other ? other.total[node] : 0;
    return box;
  }
  /** @param {Box} box @returns {Box[]} */
  function callees(box) {
    const boxes = [];
    for (let node = box.node + 1; node < profile.end[box.node]; node = profile.end[node]) {
      if (shown.total[node] > 0) boxes.push(boxOf(box, node));
    }
    return boxes;
  }
  return boxOf(null, 0);
}

/** The root of the graph of callers. @param {Profile} profile @param {Counts} shown @param {Counts | null} other */
function invertedBoxes(profile, shown, other) {
  /**
   * Sorts stacks into boxes by the function that a walk from the leaf has reached.
   * @param {Box} parent
   * @param {number[]} walks two numbers for each stack: its leaf node, and the node reached
   * @returns {Box[]}
   */
  function split(parent, walks) {
    /** @type {Map<number, {box: Box, next: number[], heaviest: number}>} */
    const groups = new Map();
    for (let at = 0; at < walks.length; at += 2) {
      const leaf = walks[at];
      const node = walks[at + 1];
      let group = groups.get(profile.label[node]);
      if (!group) {
        const next = /** @type {number[]} */ ([]);
        group = { box: new Box(parent, profile.label[node], node, (box) => split(box, next)), next, heaviest: 0 };
        groups.set(profile.label[node], group);
      }
      const count = shown.self[leaf];
      group.box.total += count;
      if (node === leaf) group.box.self += count;
      if (other) group.box.other += other.self[leaf];
      if (count > group.heaviest) {
        group.heaviest = count;
        group.box.node = node;
      }
      if (profile.caller[node] > 0) group.next.push(leaf, profile.caller[node]);
    }
    return Array.from(groups.values(), ({ box }) => box)
      .filter((box) => box.total > 0)
      .sort((a, b) => b.total - a.total);
  }

  const walks = /** @type {number[]} */ ([]);
  for (let node = 1; node < shown.self.length; node++) {
    if (shown.self[node] > 0 || (other && other.self[node] > 0)) walks.push(node, node);
  }
  const root = new Box(null, 0, 0, (box) => split(box, walks));
  root.total = shown.sum;
  root.other = other ? other.sum : 0;
  return root;
}
