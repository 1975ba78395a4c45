// The activity table: which statements, processes or threads take the time, and on what.

const ACTIVITY_ROWS = 100;

/** Draws what -f activity would write for the samples that pass the filters. @param {App} app */
function drawActivity({ profile, scene }) {
  const { range } = scene;
  const { columns, starts } = profile.data;
  const rounds = range.length ? profile.ticksInRange(range)[starts.length] : profile.data.rounds;

  const all = new Tally();
  const totals = new Tally();
  /** @type {Map<string, Tally>} */
  const rows = new Map();
  profile.eachRun({ ...scene, state: scene.state === "blamed" ? "" : scene.state }, (_, { column, statement }, count, thread) => {
    if (!column) return;
    const name = statement || thread.row;
    if (!rows.has(name)) rows.set(name, new Tally());
    rows.get(name)?.add(column, count);
    totals.add(name, count);
    all.add(column, count);
  });

  const used = columns.filter((column) => all.counts.has(column));
  const average = (count = 0) => (count ? (count / rounds).toFixed(2) : "–");
  /** @param {string} name @param {Tally} counts */
  const row = (name, counts) => {
    const figures = [average(counts.sum), percent(counts.sum / all.sum), ...used.map((column) => average(counts.counts.get(column)))];
    const made = element("tr", element("th", name), ...figures.map((figure) => element("td", figure)));
    made.style.setProperty("--share", `${(100 * counts.sum) / all.sum}%`);
    return made;
  };
  const shown = totals.largest(ACTIVITY_ROWS).map(([name]) => row(name, rows.get(name) ?? new Tally()));
  if (rows.size > 1) shown.push(row(rows.size > ACTIVITY_ROWS ? `[all, with ${totals.countBeyond(ACTIVITY_ROWS)} more]` : "[all]", all));
  byId("activity-rows").replaceChildren(...shown);
  byId("activity-columns").replaceChildren(...["total", "share", ...used].map((name) => element("th", name)));
  byId("activity-caption").textContent = rows.size
    ? `Average number of threads in ${countText(rounds, "rounds")}, without the idle ones`
    : "No thread was active in these samples.";
}
