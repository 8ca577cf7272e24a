// A queue's last hour. The plot stretches to fit, so its labels are ordinary text beside it.

import { h } from "./dom.js";
import { ago, clock } from "./format.js";

const SIZE = 1000;
const LEAST_SECONDS = 60;

/** The stored rows as objects, ending with the present. */
export function pointsOf({ columns, rows }, queue, now) {
  const past = rows.map((row) => Object.fromEntries(columns.map((column, index) => [column, row[index]])));
  return [...past.filter(({ at }) => at < now), { ...queue, at: now }];
}

/** The legend gives the present values, or those at the cursor: a share of the width. */
export function chart({ title, series, format, whole, most = Infinity }, points, { gap, step, cursor }) {
  const now = points.at(-1).at;
  const from = Math.min(points[0].at, now - LEAST_SECONDS);
  const lines = series.map((each) => ({ ...each, of: (point) => each.fixed ?? point[each.key] ?? null }));
  const peak = Math.max(...lines.flatMap(({ of }) => points.map(of)));
  const top = roundUp(Math.min(peak, most), whole);
  const x = (at) => (((at - from) / (now - from)) * SIZE).toFixed(1);
  const y = (value) => (SIZE - Math.min(1, value / top) * SIZE).toFixed(1);
  const shown = (cursor !== null && points.findLast(({ at }) => at <= from + cursor * (now - from))) || points.at(-1);

  const paths = lines.map(({ of, style, filled }) =>
    runsOf(points, of, gap).map((run) => {
      // A value that does not change is recorded seldom, so it holds until one step before the next.
      const segment = (point, index) => `H${x(Math.max(point.at - step, run[index].at))}L${x(point.at)} ${y(of(point))}`;
      const steps = `M${x(run[0].at)} ${y(of(run[0]))}${run.slice(1).map(segment).join("")}`;
      const area = filled && h(`path.area.${style}`, { d: `${steps}V${SIZE}H${x(run[0].at)}Z` });
      return [area, h(`path.trace.${style}`, { d: steps })];
    }),
  );
  const rules = [0, SIZE / 2, SIZE].map((level) => h("line.rule", { x2: SIZE, y1: level, y2: level }));
  const mark = cursor !== null && h("line.cursor", { x1: x(shown.at), x2: x(shown.at), y2: SIZE });
  const levels = [`${peak > top ? "≥ " : ""}${format(top)}`, format(top / 2), format(0)];
  const label = `${title}, since ${clock(from)}`;
  const plot = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h(
    "figure",
    h("figcaption", title),
    h("ul.legend", lines.map((each) => h("li", swatch(each.style), each.label, h("b", format(each.of(shown)))))),
    h(
      "div.plot",
      h("div.levels", { "aria-hidden": "true" }, levels.map((level) => h("span", level))),
      h("svg", plot, { "data-plot": "" }, rules, paths, mark),
      h("div.times", h("span", ago(from, now)), h("span", shown.at === now ? "now" : clock(shown.at))),
    ),
  );
}

function swatch(style) {
  return h("svg", { viewBox: "0 0 18 4", "aria-hidden": "true" }, h(`path.trace.${style}`, { d: "M0 2H18" }));
}

/** What was unknown, or not recorded, is a gap. */
function runsOf(points, of, gap) {
  const runs = [];
  points.forEach((point, index) => {
    const before = points[index - 1];
    if (of(point) === null) return;
    if (before && of(before) !== null && point.at - before.at <= gap) runs.at(-1).push(point);
    else runs.push([point]);
  });
  return runs;
}

function roundUp(value, whole) {
  const least = Math.max(value, whole ? 2 : 1);
  const unit = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= least) * unit;
}
