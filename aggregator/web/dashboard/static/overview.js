// The first view: whether each pool keeps its target, whether any task is at risk, and the worst pool's charts.

import { h } from "./dom.js";
import { count, duration, plural, precise, share } from "./format.js";
import { badge, empty, filter, link, name, numbers, paged, section, stat } from "./parts.js";
import { diagnoses, verdict } from "./risks.js";
import { why } from "./scaling.js";

const STANDINGS = { missing: "over target now", missed: "missed today", met: "kept" };

const COLUMNS = [
  { title: "Pool", sort: "name", cell: poolName },
  { title: "Promise", sort: "standing", cell: (row) => badge(row.standing, STANDINGS[row.standing]) },
  { title: "p95 wait, last 5 min", sort: "-p95", cell: wait },
  numbers("In time, last day", "within_target", (row) => row.within_target, (value) => (value === null ? "–" : share(value))),
  numbers("Pod-hours, last day", "pod_hours", (row) => row.pod_hours, precise),
  numbers("Pods", "pods", (row) => row.pods, count),
];

export function overview(view) {
  const nothing = empty("No pool or queue has been seen yet", "Label your workers for the webhook, or add sidecars with ", h("code", "headroom inject"), ".");
  const pools = paged(COLUMNS, view.table, (row) => `${row.pool}/${row.name}`, nothing);
  return [
    section("promise", "Are we keeping the promise?", pools, view.table.all > view.table.size && filter("Filter pools")),
    h("div.summary", { "data-key": "summary" }, verdict(view.verdict), tiles(view)),
    view.diagnoses.length > 0 && diagnoses(view),
    view.subject && why(view),
  ];
}

function poolName({ pool, name: text, queues }) {
  if (pool === null) return [link({ queue: text }, name(text)), h("small", "a queue with no pool")];
  return [link({ pool }, name(pool)), h("small", name(queues.slice(0, 3).join(", ")), queues.length > 3 && ` and ${count(queues.length - 3)} more`)];
}

export function wait({ p95, target, estimated, share_of_target: used }) {
  const measured = p95 === null ? h("span.quiet", "none started") : h("b", estimated && "~", duration(p95));
  const bar = target !== null && h(used > 1 ? "progress.over" : "progress", { value: Math.min(1, used), "aria-hidden": "true" });
  return h("span.gauge", bar, h("span", measured, target !== null && h("span.quiet", ` / target ${duration(target)}`)));
}

function tiles({ totals, verdict: { counts } }) {
  const { ready = 0, ...others } = totals.pods;
  const { fault = 0, warning = 0 } = counts;
  const tile = (tone, ...parts) => h(`div.card.tile${tone}`, stat(...parts));
  return [
    tile("", "Waiting", count(totals.waiting), link({ view: "queues" }, `on ${plural(totals.queues, "queue")}`)),
    tile("", "Running", count(totals.running), totals.running_on_others ? `and ${count(totals.running_on_others)} on other pods` : "on ready pods"),
    tile("", "Ready pods", count(ready), link({ view: "pods" }, Object.entries(others).map(([state, n]) => `${count(n)} ${state}`).join(", ") || "no others")),
    tile(fault ? ".toned.bad" : warning ? ".toned.warn" : "", "Faults", count(fault), link({ view: "risks" }, plural(warning, "warning"))),
  ];
}
