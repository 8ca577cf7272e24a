// Why a queue or a pool has the pods that it has, what comes next, and what has happened.

import { chosen } from "./address.js";
import { charts } from "./charts.js";
import { h } from "./dom.js";
import { count, dayAndMinute, duration, moment, own, percent, plural, precise, share, utc } from "./format.js";
import { badge, choice, link, name, numbers, prose, section, stat, table } from "./parts.js";

const RANGES = { hour: "Hour", day: "Day", week: "Week", month: "30 days" };

export const scaling = (view) => [why(view), summary(view), byQueue(view), misses(view), view.subject.queue && ordering(view.subject.queue.ordering)];

export function why(view) {
  const { pool, queues, queue, pods, wanted_pods: wanted, reason, shortfall, coming, planned_at: plannedAt } = view.subject;
  const title = view.screen === "overview" ? link({ queue: queues[0] }, name(queues[0])) : name(pool ?? queues[0]);
  const wish = wanted === null ? "" : wanted === pods ? ", as wanted" : `, and wants ${count(wanted)}`;
  const range = ([key, label]) => choice({ range: key === "hour" ? null : key }, { "aria-current": key === (chosen().range ?? "hour") && "true" }, label);
  const warnings = [shortfall, ...(queue?.warnings ?? [])].filter(Boolean);
  const lines = [
    h("p.reason", prose(reason), plannedAt && plannedAt !== view.now && h("span.quiet", ` By the counts at ${moment(plannedAt, view.now)}.`)),
    h("p.quiet", coming.length ? next(coming[0]) : aside(pods, wanted)),
    warnings.map((text) => h("p", badge("warning"), " ", prose(text))),
  ];
  const ranges = h("div.ranges", { role: "group", "aria-label": "Range" }, Object.entries(RANGES).map(range));
  return section("why", [title, ` has ${plural(pods, "pod")}${wish}`], [h("div.why", lines), h("div.charts", charts(view))], ranges);
}

function next({ tasks, at, pods, start_at: startAt }) {
  return `Next: about ${plural(Number(tasks.toPrecision(2)), "task")} at ${utc(at)}, with ${plural(pods, "pod")} from ${utc(startAt - 30)}.`;
}

function aside(pods, wanted) {
  if (wanted === null || wanted === pods) return "";
  return wanted > pods ? "The HPA adds pods at its next sync, up to the ScaledObject's maximum." : "The HPA waits out its window, and keeps the ScaledObject's minimum.";
}

function summary({ past: { summary: sum, has_one_target: hasOneTarget }, subject: { pool, queues } }) {
  const others = pool === null
    ? [link({ view: "tasks", queue: queues[0] }, own("Its tasks")), link({ view: "pods", queue: queues[0] }, "Its pods")]
    : [link({ view: "pods", pool }, "Its pods"), queues.slice(0, 10).map((queue) => link({ queue }, name(queue)))];
  const stats = [
    stat("Started in time", sum.within_target === null ? "–" : share(sum.within_target), `${count(sum.late_tasks)} late of ${plural(sum.judged_tasks, "task")}; the aim is 95%`),
    stat("p95 wait", [sum.estimated && "~", duration(sum.p95_wait_seconds)], hasOneTarget ? target(sum) : "each queue has its own target"),
    stat("Pod-hours", precise(sum.pod_hours), `${precise(sum.fixed_fleet_pod_hours)} at its peak of ${plural(sum.peak_pods, "pod")}`),
    stat("Slots in use", percent(sum.use === null ? null : 100 * sum.use), `over ${duration(sum.observed_hours * 3600)} observed`),
  ];
  return section("summary", "Over this range", h("div.stats", stats), h("div.links", others));
}

const target = ({ target_wait_seconds: seconds }) => (seconds ? `target ${duration(seconds)}` : "no target");

function byQueue({ past: { summary: { by_queue: rows } } }) {
  const columns = [
    { title: "Queue", cell: ({ queue }) => link({ queue }, name(queue)) },
    { title: "Promise", cell: ({ met }) => badge(met === null ? "unknown" : met ? "met" : "missed") },
    numbers("Target", null, (row) => row.target_wait_seconds, duration),
    numbers("p95 wait", null, (row) => row.p95_wait_seconds, duration),
    numbers("Started in time", null, (row) => row.within_target, (value) => (value === null ? "–" : share(value))),
  ];
  return rows.length > 0 && section("by-queue", "Each queue, by its own target", table(columns, rows, (row) => row.queue));
}

function misses({ past: { misses: rows }, now }) {
  const columns = [
    { title: "When", cell: (miss) => [dayAndMinute(miss.start, now), h("small", `within ${plural(Math.ceil((miss.until - miss.start) / 60), "minute")}`)] },
    { title: "Cause", cell: (miss) => [miss.cause ?? "unknown", miss.queue && h("small", "on ", name(miss.queue))] },
    numbers("Late tasks", null, (miss) => miss.late_tasks, count),
    numbers("p95 wait", null, (miss) => miss.p95_wait_seconds, duration),
    numbers("Oldest", null, (miss) => miss.oldest_wait_seconds, duration),
  ];
  return rows.length > 0 && section("misses", "Stretches with over 5% late", table(columns, rows.toReversed(), (miss) => `${miss.start} ${miss.queue}`));
}

function ordering({ mode, gain, warnings }) {
  if (mode === "fifo") return null;
  const change = (from, to) => `${duration(to)}, against ${duration(from)} in the order of arrival`;
  const body = gain
    ? [
        h("p.reason", `Running the shortest first ${mode === "active" ? "cuts" : "would cut"} the mean time to finish a task by ${percent(100 * gain.mean_gain)}: ${change(gain.fifo_mean_seconds, gain.ordered_mean_seconds)}.`),
        h("p.quiet", `The slowest 1% take ${change(gain.fifo_p99_seconds, gain.ordered_p99_seconds)}. Both come from replaying the last ${plural(gain.tasks, "task")} in each order.`),
      ]
    : h("p.quiet", "The gain is shown once ten tasks have finished.");
  return section("ordering", `Shortest job first: ${mode}`, h("div.why.alone", body, warnings.map((text) => h("p", badge("warning"), " ", prose(text)))));
}
