// One chart over time. A series is a list of spans, each {at, until, value}, and what no span covers is a gap.

import { cursor } from "./cursor.js";
import { h } from "./dom.js";
import { moment, own, tick } from "./format.js";

const SIZE = 1000;
const TICK_SECONDS = [60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800];
const MOST_TICKS = 5;
const MISSES_NAMED = 3;

/** `axis` has the times `from`, `now` and `until`, and the `step` that a key moves by. */
export function chart({ title, series, format, whole, misses = [] }, axis) {
  const { from, now, until } = axis;
  const top = roundUp(Math.max(...series.flatMap(({ spans }) => spans.map(({ value }) => value))), whole);
  const share = (at) => Math.min(1, Math.max(0, (at - from) / (until - from)));
  const percent = (at) => `${(100 * share(at)).toFixed(2)}%`;
  const x = (at) => (SIZE * share(at)).toFixed(1);
  const y = (value) => (SIZE - (value / top) * SIZE).toFixed(1);
  const at = cursor.at === null ? null : Math.min(until, Math.max(from, cursor.at));

  const valueOf = (each) => (at === null ? each.present : (each.spans.findLast((span) => span.at <= at && at <= span.until)?.value ?? null));
  const legend = series.map((each) => ({ ...each, text: format(valueOf(each)) }));
  const missed = at !== null && misses.find((miss) => miss.start <= at && at <= miss.until);
  const when = at === null ? "now" : `${moment(at, now)}${missed ? `, missed: ${missed.cause ?? "cause unknown"}` : ""}`;

  const traces = series.map(({ spans, style, filled }) =>
    runsOf(spans).map((run) => {
      const steps = `M${x(run[0].at)} ${y(run[0].value)}${run.map((span) => `V${y(span.value)}H${x(span.until)}`).join("")}`;
      return [filled && h(`path.area.${style}`, { d: `${steps}V${SIZE}H${x(run[0].at)}Z` }), h(`path.trace.${style}`, { d: steps })];
    }),
  );
  const band = (start, end) => ({ x: percent(start), width: `${Math.max(0.4, 100 * (share(end) - share(start)))}%`, height: "100%" });
  const slider = {
    role: "slider",
    tabindex: 0,
    "aria-label": `${own(title)}: the time that the legend shows`,
    "aria-valuemin": Math.round(from),
    "aria-valuemax": Math.round(now),
    "aria-valuenow": Math.round(Math.min(at ?? now, now)),
    "aria-valuetext": [when, ...legend.map(({ label, text }) => `${own(label)} ${text}`)].join(", "),
    "data-from": from,
    "data-until": until,
    "data-step": axis.step,
  };
  const drawing = h(
    "svg",
    { "aria-hidden": "true" },
    until > now && h("rect.ahead", band(now, until)),
    misses.map((miss) => h("rect.miss", band(miss.start, miss.until))),
    ["0", "50%", "100%"].map((level) => h("line.rule", { x2: "100%", y1: level, y2: level })),
    h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" }, traces),
    namedMisses(misses, share).map((miss) => h("text.cause", { x: percent(share(miss.start) > 0.7 ? miss.until : miss.start), y: -4, "text-anchor": share(miss.start) > 0.7 && "end" }, miss.cause)),
    at !== null && h("line.cursor", { x1: percent(at), x2: percent(at), y2: "100%" }),
    ticksOf(axis).map(([time, label]) => h("text.tick", { x: percent(time), y: "100%", dy: 16 }, label)),
  );
  return h(
    "figure",
    h("figcaption", own(title), h("span.when", when)),
    h("ul.legend", legend.map(({ style, label, text }) => h("li", swatch(style), own(label), h("b", text)))),
    h("div.plot", h("div.levels", { "aria-hidden": "true" }, [top, top / 2, 0].map((level) => h("span", format(level)))), h("div.drawing", slider, drawing)),
  );
}

function swatch(style) {
  return h("svg", { viewBox: "0 0 18 4", "aria-hidden": "true" }, h(`path.trace.${style}`, { d: "M0 2H18" }));
}

/** The spans, in groups that have no gap within them. */
function runsOf(spans) {
  const runs = [];
  spans.forEach((span, index) => (span.at <= spans[index - 1]?.until ? runs.at(-1).push(span) : runs.push([span])));
  return runs;
}

/** The worst misses, as many as have room for their causes. */
function namedMisses(misses, share) {
  const named = [];
  for (const miss of misses.filter(({ cause }) => cause).toSorted((a, b) => b.late_tasks - a.late_tasks)) {
    if (named.every((other) => Math.abs(share(other.start) - share(miss.start)) > 1.5 / MISSES_NAMED)) named.push(miss);
  }
  return named;
}

/** Round times on the viewer's own clock, each with its label. */
function ticksOf({ from, until }) {
  const step = TICK_SECONDS.find((seconds) => (until - from) / seconds <= MOST_TICKS) ?? TICK_SECONDS.at(-1);
  const offset = new Date(from * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let at = Math.ceil((from - offset) / step) * step + offset; at < until - (until - from) / 30; at += step) ticks.push([at, tick(at, step)]);
  return ticks;
}

function roundUp(value, whole) {
  const least = Math.max(value, whole ? 2 : 1);
  const unit = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= least) * unit;
}
