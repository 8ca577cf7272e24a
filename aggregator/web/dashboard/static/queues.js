// Why one queue has the pods that it has, and the table of them all.

import { chart, pointsOf } from "./chart.js";
import { h } from "./dom.js";
import { count, duration, percent, plural, rate, sentence } from "./format.js";
import { badge, empty, filter, name, pager, section, table } from "./parts.js";

const PAGE_SIZE = 15;

const line = (key, label, style, filled = false) => ({ key, label, style, filled });
const chartsOf = (queue) => [
  {
    title: "Tasks",
    format: count,
    whole: true,
    series: [
      line("queued", "queued", "first", true),
      line("reserved", "reserved", "second"),
      line("running", "running", "third"),
      line("scheduled", "scheduled", "aim"),
    ],
  },
  {
    title: "Pods",
    format: count,
    whole: true,
    series: [line("pods", "actual", "first", true), line("wanted_pods", "wanted", "second")],
  },
  {
    title: "Wait, estimated",
    format: duration,
    series: [
      line("wait_seconds", "wait", "first", true),
      ...(queue.target_wait_seconds ? [{ label: "target", style: "aim", fixed: queue.target_wait_seconds }] : []),
    ],
  },
  {
    title: "Tasks a second",
    format: rate,
    series: [line("publish_rate", "arriving", "first", true), line("finish_rate", "completed", "second")],
  },
  { title: "Load", format: percent, whole: true, most: 600, series: [line("load", "per slot", "first", true)] },
];

export function focus(view, state) {
  const queue = view.queues.find((each) => each.name === view.timeline.queue);
  if (!queue) {
    const advice = ["Add sidecars with ", h("code", "headroom inject"), ", or point a ScaledObject here."];
    return section("focus", "Queue", empty("No queue has been seen yet", advice));
  }
  const points = pointsOf(view.timeline, queue, view.now);
  const wish = queue.wanted_pods === null ? "" : queue.wanted_pods === queue.pods ? ", as wanted" : `, and wants ${count(queue.wanted_pods)}`;
  return section("focus", [name(queue.name), ` has ${plural(queue.pods, "pod")}${wish}`], [
    h("div.why", h("p", sentence(queue.reason)), h("p", aside(queue)), queue.warnings.map(warning)),
    h("div.charts", chartsOf(queue).map((each) => chart(each, points, { ...view.timeline, cursor: state.cursor }))),
  ]);
}

const warning = (text) => h("p", badge("warning"), " ", sentence(text));

function aside({ pods, wanted_pods: wanted }) {
  if (wanted === null || wanted === pods) return null;
  return wanted > pods
    ? "The HPA adds pods in steps, up to the ScaledObject's maximum."
    : "The HPA waits out its stabilization window, and keeps the ScaledObject's minimum.";
}

export function queues(view, state) {
  const order = state.queues;
  const words = order.filter.toLowerCase().split(/\s+/);
  const found = view.queues
    .filter((queue) => words.every((word) => queue.name.toLowerCase().includes(word)))
    .map((queue) => ({ ...queue, p95: queue.measured_wait?.p95 ?? null }));
  const compare = (a, b) => (order.sort === "name" ? a.name.localeCompare(b.name) : (a[order.sort] ?? -1) - (b[order.sort] ?? -1));
  found.sort((a, b) => (order.descending ? compare(b, a) : compare(a, b)));
  const page = Math.min(order.page, Math.max(0, Math.ceil(found.length / PAGE_SIZE) - 1));

  const number = (title, key, format, isEstimate = () => false) => ({
    title,
    key,
    number: true,
    cell: (queue) => h(queue[key] ? "span" : "span.quiet", queue[key] && isEstimate(queue) ? "~" : "", format(queue[key])),
  });
  const choose = (queue) =>
    h("button.link", { "data-queue": queue.name, "aria-current": queue.name === view.timeline.queue && "true" }, name(queue.name));
  const columns = [
    { title: "Queue", key: "name", cell: choose },
    number("Load", "load", percent, (queue) => queue.estimated),
    number("Queued", "queued", count),
    number("Reserved", "reserved", count, (queue) => queue.estimated),
    number("Scheduled", "scheduled", count),
    number("Running", "running", count),
    number("In/s", "publish_rate", rate, (queue) => queue.rates_estimated),
    number("Done/s", "finish_rate", rate, (queue) => queue.rates_estimated),
    number("Wait", "wait_seconds", duration, () => true),
    number("p95", "p95", duration, (queue) => queue.measured_wait.estimated),
    number("Pods", "pods", count),
    number("Wanted", "wanted_pods", count),
  ];
  const body = found.length
    ? table("queues", columns, found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE), order)
    : empty(view.queues.length ? "No queue matches" : "No queues", "A queue shows once a worker or a trigger names it.");
  const pages = pager("queues", { page, size: PAGE_SIZE, matching: found.length });
  return section("queues", "Queues", [body, pages], filter("queues", "Filter queues"));
}
