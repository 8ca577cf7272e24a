// The charts of a queue or a pool. A queue's last hour is in steps of seconds, and all else in periods.

import { chart } from "./chart.js";
import { count, duration, precise, rate } from "./format.js";

const LEAST_SECONDS = 240;
/** A legend gives the last period's value as the present one, if that ended so lately. */
const FRESH_SECONDS = 70;
const KEY_STEPS = 120;
const MOST_RUNS = 200;
/** The most of a chart that lies ahead, as a share of its range. */
const AHEAD = 0.5;

export function charts(view) {
  const { now, subject, past, timeline, range_seconds: range } = view;
  const first = Math.min(now - LEAST_SECONDS, timeline?.rows[0]?.[0] ?? now, past.periods[0]?.at ?? now);
  const from = range > 3600 ? now - range : Math.max(first, now - range);
  const forecast = runsUntil(subject.coming, now, now + AHEAD * range);
  const until = forecast.length ? Math.max(forecast[0].until + (now - from) / 20, now + (now - from) / 4) : now;
  const axis = { from, now, until, step: Math.max(timeline?.step ?? 60, Math.round((now - from) / KEY_STEPS)) };

  const latest = (spans) => (spans.at(-1)?.until > now - FRESH_SECONDS ? spans.at(-1).value : null);
  const series = (label, style, spans, present, filled) => ({ label, style, spans, present: present === undefined ? latest(spans) : present, filled });
  const periods = (key) => past.periods.filter((each) => (each[key] ?? null) !== null).map((each) => ({ at: each.at, until: each.until, value: each[key] }));
  const fine = (label, style, key, filled) => series(label, style, spansOf(timeline, key, subject.queue, now), subject.queue[key], filled);
  const level = (label, value) => value !== null && series(label, "aim", [{ at: from, until, value }], value);
  const ahead = forecast.length > 0 && series("forecast", "third", forecast.filter(({ at }) => at < until), forecast[0].value, true);
  const targets = periods("target");

  const wait = {
    title: "Wait",
    format: duration,
    misses: past.misses.filter((miss) => miss.until > from),
    series: [
      series("p95", "first", periods("p95"), undefined, true),
      series("oldest", "second", periods("oldest")),
      past.has_one_target && (targets.length ? series("target", "aim", targets, subject.target) : level("target", subject.target)),
    ],
  };
  const all = timeline
    ? [
        wait,
        { title: "Pods", format: count, whole: true, series: [fine("actual", "first", "pods", true), fine("wanted", "second", "wanted_pods"), ahead] },
        { title: "Tasks", format: count, whole: true, series: [fine("queued", "first", "queued", true), fine("reserved", "second", "reserved"), fine("running", "third", "running"), fine("scheduled", "aim", "scheduled")] },
        { title: "Tasks a second, over 30 s", format: precise, series: [fine("arriving", "first", "publish_rate", true), fine("completed", "second", "finish_rate"), level("now planned for", subject.planned_rate)] },
      ]
    : [
        wait,
        { title: "Pods", format: rate, whole: true, series: [series("mean", "first", periods("pods"), undefined, true), series("peak", "second", periods("peak_pods")), ahead] },
        { title: "Slots", format: rate, whole: true, series: [series("busy", "first", periods("busy"), undefined, true), series("all", "second", periods("slots"))] },
        { title: "Tasks a second", format: precise, series: [series("arriving", "first", periods("arrivals"), undefined, true)] },
      ];
  return all.map((each) => chart({ ...each, series: each.series.filter(Boolean) }, axis));
}

/** A value holds until the next row, unless that is overdue. A row with only a time ends the one before. */
function spansOf({ columns, rows, gap, step }, key, present, now) {
  const column = columns.indexOf(key);
  const points = [...rows.filter(([at]) => at < now).map((row) => [row[0], row[column] ?? null]), [now, present[key]]];
  const untilOf = (at, next) => (next === undefined ? at : next[0] - at > gap ? at + step : next[0]);
  return points.map(([at, value], index) => ({ at, until: untilOf(at, points[index + 1]), value })).filter(({ value }) => value !== null);
}

/** The pods for each run that is expected by then, soonest first. */
function runsUntil(coming, now, until) {
  const spans = coming.flatMap(({ start_at: at, until: end, period_seconds: period, pods }) => {
    const times = Math.max(0, Math.min(MOST_RUNS, Math.ceil((until - at) / period)));
    return Array.from({ length: times }, (_, turn) => ({ at: Math.max(now, at + turn * period), until: end + turn * period, value: pods }));
  });
  return spans.sort((a, b) => a.at - b.at);
}
