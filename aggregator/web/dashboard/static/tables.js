// The views that are one table: the queues, the pods and the task names.

import { chosen } from "./address.js";
import { h } from "./dom.js";
import { count, duration, own, percent, plural, precise } from "./format.js";
import { badge, empty, filter, link, name, numbers, paged, prose, section } from "./parts.js";

const field = (title, key, format, isEstimate) => numbers(title, key, (row) => row[key], format, isEstimate);
const orDash = (format) => (value) => (value === null ? "–" : format(value));

const QUEUES = [
  { title: "Queue", sort: "name", cell: (queue) => [link({ queue: queue.name }, name(queue.name)), gain(queue.ordering)] },
  numbers("p95 wait", "p95", (queue) => queue.measured_wait?.p95 ?? null, orDash(duration), (queue) => queue.measured_wait.estimated),
  field("Load", "load", percent, (queue) => queue.estimated),
  field("Queued", "queued", count),
  field("Reserved", "reserved", count, (queue) => queue.estimated),
  field("Scheduled", "scheduled", count),
  field("Running", "running", count, (queue) => queue.running_estimated),
  field("Arriving/s", "publish_rate", precise, (queue) => queue.rates_estimated),
  field("Pods", "pods", count),
  field("Wanted", "wanted_pods", orDash(count)),
];

const PODS = [
  { title: "Pod", sort: "name", cell: (pod) => [link({ pod: pod.address }, name(pod.name)), pod.namespace && h("small", name(pod.namespace))] },
  { title: "Pool", sort: "pool", cell: (pod) => pod.pool && link({ pool: pod.pool }, name(pod.pool)) },
  { title: "State", sort: "state", cell: (pod) => [badge(pod.state), countdown(pod), pod.notes.map((text) => h("small", prose(text)))] },
  { title: "Slots in use", sort: "-running", cell: slots },
  { title: "Queues", cell: (pod) => name(pod.queues.slice(0, 5).join(", ") + (pod.queues.length > 5 ? ", …" : "")) },
];

const TASKS = [
  { title: "Task", sort: "name", cell: (task) => [name(task.name), h("small", link({ queue: task.queue }, name(task.queue)))] },
  { title: "Slot time", sort: "-slot_seconds", cell: (task) => gauge(task.slot_share ?? 0, 1, duration(task.slot_seconds), task.slot_share !== null && h("span.quiet", ` ${percent(100 * task.slot_share)}`)) },
  numbers("p95 duration", "duration", (task) => task.duration?.p95 ?? null, orDash(duration)),
  numbers("p95 wait", "wait", (task) => task.wait?.p95 ?? null, orDash(duration)),
  numbers("Peak memory", "peak_memory_bytes", (task) => task.peak_memory_bytes, orDash((bytes) => `${count(bytes / 2 ** 20)} MiB`)),
  numbers("CPU a run", "cpu_seconds", (task) => task.cpu_seconds, orDash(duration)),
  field("Failures", "failures", count),
  field("Retries", "retries", count),
  field("Running", "running", count),
  field("Started/s", "rate", precise),
];

export function queues({ table }) {
  const nothing = empty("No queues", "A queue shows once a worker or a trigger names it.");
  return [section("queues", "Queues", paged(QUEUES, table, (queue) => queue.name, nothing), filter("Filter queues"))];
}

export function pods({ table }) {
  const isNarrowed = "pool" in chosen() || "queue" in chosen();
  const nothing = empty("No pods", isNarrowed ? "It is at zero." : "The pools are at zero, or no sidecar has this Redis and key prefix.");
  return [section("pods", titled("Pods", chosen().pool ?? chosen().queue), paged(PODS, table, (pod) => pod.address, nothing), filter("Filter pods"))];
}

export function tasks({ table }) {
  const nothing = empty("No task has been seen in the last five minutes", "On Celery, names need the tap or task events.");
  const body = paged(TASKS, table, (task) => `${task.queue}/${task.name}`, nothing);
  return [section("tasks", titled("Tasks in the last five minutes", chosen().queue), body, filter("Filter tasks"))];
}

const titled = (title, subject) => (subject === undefined ? title : [own(title), ": ", name(subject)]);
const gauge = (value, max, ...text) => h("span.gauge", h("progress", { value, max, "aria-hidden": "true" }), h("span", text));
const gain = ({ mode, gain }) => mode !== "fifo" && h("small", `shortest first, ${mode}`, gain && `: ${percent(100 * gain.mean_gain)} sooner on average`);

export function countdown({ drain }) {
  if (!drain || drain.outcome) return null;
  const tasks = drain.tasks_left === null ? "" : `${plural(drain.tasks_left, "task")}, `;
  return h("small", `${tasks}${duration(Math.max(0, Math.round(drain.seconds_left)))} left`);
}

function slots({ running, slots }) {
  if (running === null || !slots) return h("span.quiet", slots ? `unknown of ${count(slots)}` : "unknown");
  return gauge(running, slots, `${count(running)} of ${count(slots)}`);
}
