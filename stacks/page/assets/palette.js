// The colours of frames: by module, or in a comparison by change.

/** The OKLCH hues of the modules, the program's first. Purple is kept for matches. */
const MODULE_HUES = [54, 245, 155, 98, 15, 200, 128, 275];

class Palette {
  /** @param {Profile} profile @param {boolean} dark */
  constructor(profile, dark) {
    this.profile = profile;
    this.dark = dark;
    this.style = getComputedStyle(document.documentElement);
    this.font = getComputedStyle(document.body).fontFamily;
    const modules = rankModules(profile);
    // Folded stacks name no module, and gdb's backtraces only libraries: the rest is the program.
    this.unnamedProgram = modules.every((module) => isLibrary(profile.data.modules[module]));
    const first = Number(this.unnamedProgram);
    this.hues = new Map(modules.map((module, rank) => [module, MODULE_HUES[first + rank] ?? (rank * 67) % 280]));
    this.match = dark ? "hsl(281 52% 46%)" : "hsl(281 85% 79%)";
  }

  /** A colour of the style sheet. @param {string} name */
  named(name) {
    return this.style.getPropertyValue(`--${name}`);
  }

  /** @param {number} hue @param {number} shade from -1 to 1 @param {boolean} pale */
  tone(hue, shade, pale) {
    const lightness = this.dark ? (pale ? 0.39 : 0.475) : pale ? 0.91 : 0.82;
    return `oklch(${lightness + 0.02 * shade} ${pale ? 0.06 : hue < 110 ? 0.125 : 0.095} ${hue})`;
  }

  get grey() {
    return this.dark ? "hsl(220 8% 27%)" : "hsl(220 10% 88%)";
  }

  /** Neighbours differ a little by their labels. @param {Frame} frame */
  ofFrame(frame) {
    const shade = hashOf(this.profile.data.labels[frame.label].slice(0, 64)) / 2 ** 31;
    if (frame.label === 0) return this.grey;
    const hue = this.hues.get(frame.module);
    if (hue !== undefined) return this.tone(hue + 9 * shade, shade, frame.inlined);
    return this.unnamedProgram ? this.tone(MODULE_HUES[0] + 22 * shade, shade, frame.inlined) : this.grey;
  }

  /** @param {number} delta 0 for noise @param {number} largest the change that gets the full colour */
  ofChange(delta, largest) {
    if (!delta) return this.grey;
    const strength = Math.sqrt(Math.min(Math.abs(delta) / largest, 1));
    const hue = delta > 0 ? 4 : 214;
    return this.dark ? `hsl(${hue} ${25 + 45 * strength}% ${28 + 14 * strength}%)` : `hsl(${hue} 88% ${91 - 24 * strength}%)`;
  }

  /** Pairs of a colour and its meaning. */
  legend() {
    const { data, isDiff } = this.profile;
    if (isDiff) {
      return [[this.ofChange(1, 1), "larger share"], [this.ofChange(-1, 1), "smaller share"], [this.grey, "within noise (~)"]];
    }
    const entries = [...this.hues].slice(0, 6).map(([module, hue]) => [this.tone(hue, 0, false), baseName(data.modules[module])]);
    if (data.frames.some((frame) => frame.inlined)) entries.push([this.tone(MODULE_HUES[0], 0, true), "inlined (pale, italic)"]);
    return entries;
  }
}

/** The modules: programs before libraries, then by how many frames they have. @param {Profile} profile */
function rankModules({ data }) {
  const frames = data.modules.map(() => 0);
  for (const frame of data.frames) frames[frame.module]++;
  const library = data.modules.map((path) => Number(isLibrary(path)));
  return [...data.modules.keys()].filter((at) => data.modules[at]).sort((a, b) => library[a] - library[b] || frames[b] - frames[a]);
}

/** @param {string} path */
function isLibrary(path) {
  return /\.so\b|^\[/.test(baseName(path));
}

/** A signed number of 32 bits that depends only on the text. @param {string} text */
function hashOf(text) {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ (hash >>> 15) ^ text.charCodeAt(i), 0x9e3779b1);
  return hash;
}
