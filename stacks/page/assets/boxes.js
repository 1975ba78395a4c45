// The boxes of the graph. A box finds those below it only when asked, so the cost of a view
// follows what is in sight and not the size of the profile.

/** @typedef {TopDownBox | InvertedBox} Box */
/** @typedef {{profile: Profile, shown: Counts, other: Counts | null}} Source what the boxes of a graph count */

/** What the boxes of both graphs have in common. */
class BaseBox {
  total = 0;
  self = 0;
  /** In a comparison, the counts in the profile that is not shown. */
  other = { total: 0, self: 0 };

  /** @param {Source} source @param {Box | null} parent @param {number} node */
  constructor(source, parent, node) {
    this.source = source;
    this.parent = parent;
    /** The node whose frame describes the box. */
    this.node = node;
    this.label = source.profile.label[node];
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** The keys of the functions from the root, joined by dots. They name the box in any view. */
  get path() {
    const keys = [];
    for (let box = /** @type {BaseBox} */ (this); box.parent; box = box.parent) keys.push(this.source.profile.key(box.label));
    return keys.reverse().join(".");
  }
}

/** @param {Source} source @param {string} direction as in a View @returns {Box} */
function rootBox(source, direction) {
  return direction === "inverted" ? InvertedBox.root(source) : new TopDownBox(source, null, 0);
}

/** Goes down a path as far as it exists. @param {Box} box @param {string} path */
function follow(box, path) {
  for (const key of path ? path.split(".") : []) {
    const next = box.children.find((child) => box.source.profile.key(child.label) === key);
    if (!next) break;
    box = next;
  }
  return box;
}

/** Goes down the widest branch that leads to a match, and returns that match. @param {Box} top @param {Search} search */
function findMatch(top, search) {
  /** @type {Box | undefined} */
  let box = top;
  while (box && !search.functions[box.label]) {
    box = [...box.children].sort((a, b) => b.total - a.total).find((child) => child.leadsToMatch(search));
  }
  return box;
}

/** A node of the call tree. The boxes below it are its callees. */
class TopDownBox extends BaseBox {
  /** @type {Box[] | null} */
  callees = null;

  /** @param {Source} source @param {Box | null} parent @param {number} node */
  constructor(source, parent, node) {
    super(source, parent, node);
    this.total = source.shown.total[node];
    this.self = source.shown.self[node];
    if (source.other) this.other = { total: source.other.total[node], self: source.other.self[node] };
  }

  /** @returns {Box[]} */
  get children() {
    if (this.callees) return this.callees;
    const { profile, shown } = this.source;
    this.callees = [];
    for (let node = this.node + 1; node < profile.end[this.node]; node = profile.end[node]) {
      if (shown.total[node] > 0) this.callees.push(new TopDownBox(this.source, this, node));
    }
    return this.callees;
  }

  /** Whether the box counts the samples that end in a node. @param {number} leaf */
  holds(leaf) {
    return this.node <= leaf && leaf < this.source.profile.end[this.node];
  }

  /** Whether this box or any below it is a match. @param {Search} search */
  leadsToMatch(search) {
    const { profile, shown } = this.source;
    for (let node = this.node; node < profile.end[this.node]; node++) {
      if (shown.total[node] > 0 && search.functions[profile.label[node]]) return true;
    }
    return false;
  }
}

/** The stacks that end in the same functions. The boxes below it are their callers. */
class InvertedBox extends BaseBox {
  /** For each stack: its leaf, and the node that a walk from the leaf reaches next, or 0 past the root. */
  leaves = /** @type {number[]} */ ([]);
  nextNodes = /** @type {number[]} */ ([]);
  /** The largest count of any one of the stacks. */
  heaviest = 0;
  /** @type {Box[] | null} */
  callers = null;
  /** @type {Set<number> | null} */
  leafSet = null;

  /** @param {Source} source */
  static root(source) {
    const { shown, other } = source;
    const root = new InvertedBox(source, null, 0);
    for (let node = 1; node < shown.self.length; node++) {
      if (shown.self[node] || other?.self[node]) root.leaves.push(node);
    }
    root.nextNodes = root.leaves;
    root.total = shown.sum;
    root.other.total = other?.sum ?? 0;
    return root;
  }

  /** @returns {Box[]} */
  get children() {
    if (this.callers) return this.callers;
    /** @type {Map<number, InvertedBox>} */
    const boxes = new Map();
    this.nextNodes.forEach((node, at) => {
      if (node === 0) return;
      const box = boxes.get(this.source.profile.label[node]) ?? new InvertedBox(this.source, this, node);
      boxes.set(box.label, box);
      box.add(this.leaves[at], node);
    });
    this.callers = [...boxes.values()].filter((box) => box.total > 0).sort((a, b) => b.total - a.total);
    return this.callers;
  }

  /** Counts the stack that ends in leaf, whose walk has reached node. @param {number} leaf @param {number} node */
  add(leaf, node) {
    const { profile, shown, other } = this.source;
    const count = shown.self[leaf];
    this.total += count;
    this.other.total += other?.self[leaf] ?? 0;
    if (node === leaf) {
      this.self = this.total;
      this.other.self = this.other.total;
    }
    if (count > this.heaviest) {
      this.heaviest = count;
      this.node = node;
    }
    this.leaves.push(leaf);
    this.nextNodes.push(profile.caller[node]);
  }

  /** Whether the box counts the samples that end in a node. @param {number} leaf */
  holds(leaf) {
    this.leafSet ??= new Set(this.leaves);
    return this.leafSet.has(leaf);
  }

  /** Whether this box or any below it is a match. @param {Search} search */
  leadsToMatch(search) {
    const { self } = this.source.shown;
    return search.functions[this.label] || this.nextNodes.some((node, at) => search.stacks[node] && self[this.leaves[at]] > 0);
  }
}
