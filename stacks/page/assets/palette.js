// The colours of frames: by module, or in a comparison by change.

/** The hues of the modules, the program's first. Purple is kept for matches. */
const MODULE_HUES = [27, 208, 150, 48, 350, 182, 92, 236];
const FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, sans-serif';

class Palette {
  /** @param {Profile} profile @param {boolean} dark */
  constructor(profile, dark) {
    this.profile = profile;
    this.dark = dark;
    this.style = getComputedStyle(document.documentElement);
    this.modules = rankModules(profile);
    this.hues = new Map(this.modules.map((module, rank) => [module, MODULE_HUES[rank] ?? (rank * 67) % 250]));
    this.match = dark ? "hsl(281 52% 50%)" : "hsl(281 85% 79%)";
  }

  /** A colour of the style sheet. @param {string} name */
  named(name) {
    return this.style.getPropertyValue(`--${name}`);
  }

  /** @param {number} hue @param {number} shade from -1 to 1 @param {boolean} pale */
  tone(hue, shade, pale) {
    const blue = hue > 170 && hue < 300;
    const green = hue > 70 && !blue && hue < 300;
    if (this.dark) return `hsl(${hue} ${pale ? 30 : green ? 38 : 54}% ${(pale ? 26 : green ? 33 : 38) + 3 * shade}%)`;
    return `hsl(${hue} ${green ? 50 : blue ? 72 : 92}% ${(pale ? 87 : blue ? 76 : 71) + 3 * shade}%)`;
  }

  get grey() {
    return this.dark ? "hsl(220 8% 27%)" : "hsl(220 10% 88%)";
  }

  /** Neighbours differ a little by their labels. @param {Frame} frame */
  ofFrame(frame) {
    const shade = shadeOf(this.profile.data.labels[frame.label]);
    if (frame.label === 0) return this.grey;
    if (!this.modules.length) return this.tone(26 + 18 * shade, shade, frame.inlined);
    const hue = this.hues.get(frame.module);
    return hue === undefined ? this.grey : this.tone(hue + 6 * shade, shade, frame.inlined);
  }

  /** @param {{delta: number, noise: boolean}} change @param {number} largest the change that gets the full colour */
  ofChange({ delta, noise }, largest) {
    if (noise) return this.grey;
    const strength = Math.sqrt(Math.min(Math.abs(delta) / largest, 1));
    const hue = delta > 0 ? 4 : 214;
    return this.dark ? `hsl(${hue} ${25 + 45 * strength}% ${28 + 17 * strength}%)` : `hsl(${hue} 88% ${91 - 24 * strength}%)`;
  }

  /** Pairs of a colour and its meaning. */
  legend() {
    const { data, isDiff } = this.profile;
    if (isDiff) {
      const full = (/** @type {number} */ delta) => this.ofChange({ delta, noise: false }, 1);
      return [[full(1), "larger share"], [full(-1), "smaller share"], [this.grey, "within noise (~)"]];
    }
    const entries = this.modules.slice(0, 6).map((module, rank) => [this.tone(MODULE_HUES[rank], 0, false), baseName(data.modules[module])]);
    if (data.frames.some((frame) => frame.inlined)) entries.push([this.tone(MODULE_HUES[0], 0, true), "inlined (pale, italic)"]);
    return entries;
  }
}

/** The modules: programs before libraries, then by how many frames they have. @param {Profile} profile */
function rankModules({ data }) {
  const frames = data.modules.map(() => 0);
  for (const frame of data.frames) frames[frame.module]++;
  const library = data.modules.map((path) => Number(/\.so\b|^\[/.test(baseName(path))));
  return [...data.modules.keys()].filter((at) => data.modules[at]).sort((a, b) => library[a] - library[b] || frames[b] - frames[a]);
}

/** A number from -1 to 1 that depends only on the text. @param {string} text */
function shadeOf(text) {
  let hash = 0;
  for (let i = 0; i < Math.min(text.length, 64); i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x9e3779b1);
  return hash / 2 ** 31;
}
