// What one pod is doing: its workers, its tasks, its drain and its marks.

import { h } from "./dom.js";
import { count, duration, own, plural } from "./format.js";
import { badge, drainBadge, empty, link, name, numbers, prose, section, stat, table } from "./parts.js";
import { drains, incidents } from "./risks.js";

const FACTS = { queues: "queues", concurrency: "slots", running: "running", pool_type: "execution pool", prefetch: "prefetch", ack: "ack" };

export const pod = ({ pod }) => [heading(pod), tasks(pod), workers(pod), marks(pod)];

function heading(pod) {
  const stats = [
    stat("Pool", pod.pool ? link({ pool: pod.pool }, name(pod.pool)) : "none", name(pod.namespace)),
    stat("Slots in use", count(pod.running), `of ${count(pod.slots)}`),
    stat("Grace period", duration(pod.grace_seconds), pod.has_long_task ? own("a running task may outlast a drain") : ""),
    drain(pod.drain),
  ];
  const notes = pod.notes.length > 0 && h("div.why.alone", pod.notes.map((text) => h("p", badge("warning"), " ", prose(text))));
  return section("pod", [name(pod.name)], [h("div.stats", stats), notes], badge(pod.state));
}

/** A pod that is no longer there, and what is remembered of it. */
export const gone = (view) => [section("pod", [name(view.name)], empty("This pod has gone")), view.drains.length > 0 && drains(view), view.incidents?.length > 0 && incidents(view)];

function drain(it) {
  if (!it) return stat("Drain", "none", "");
  if (it.outcome) return stat("Drain", `took ${duration(it.seconds)}`, [drainBadge(it.unfinished, it.estimated), " ", it.outcome]);
  return stat("Drain", `${duration(Math.max(0, Math.round(it.seconds_left)))} left`, it.tasks_left === null ? "" : `waiting for ${plural(it.tasks_left, "task")}`);
}

function tasks({ tasks: rows, lists_tasks: isListed, running, silent_seconds: silence }) {
  const columns = [
    { title: "Task", cell: (task) => [name(task.name), h("small", name(task.id ?? ""))] },
    { title: "Queue", cell: (task) => link({ queue: task.queue }, name(task.queue)) },
    { title: "State", cell: (task) => badge(task.state) },
    numbers("Age", null, (task) => Math.round(task.age_seconds), duration),
  ];
  if (silence !== null) {
    const unheard = empty(`Not heard from for ${duration(silence)}`, own(rows.length ? "These tasks may still be running." : "It may be running tasks."));
    return section("running", "Tasks last seen", [unheard, rows.length > 0 && table(columns, rows, (task) => `${task.id}/${task.state}`)]);
  }
  const none = isListed || running === 0 ? empty("It runs no task") : empty("Its tasks cannot be seen one by one", "That needs the tap.");
  return section("running", "Tasks", rows.length ? table(columns, rows, (task) => `${task.id}/${task.state}`) : none);
}

function workers({ workers: rows, silent_seconds: silence }) {
  if (silence !== null) return null;
  const columns = [
    { title: "Worker", cell: (worker) => [name(worker.name), h("small", usage(worker))] },
    { title: "State", cell: (worker) => [badge(worker.state), h("small", prose(worker.reason))] },
    { title: "Known from", cell: (worker) => h("ul.facts", Object.entries(FACTS).map(([key, label]) => fact(label, worker.facts[key]))) },
  ];
  return section("workers", "Workers", rows.length ? table(columns, rows, (worker) => worker.name) : empty("No worker is running"));
}

function usage({ memory_bytes: bytes, cpu_millicores: millicores }) {
  return bytes === null ? "" : `${count(bytes / 2 ** 20)} MiB, ${count(millicores)} millicores`;
}

function fact(label, { value, source }) {
  const isSeen = source !== "assumed" && source !== "unknown";
  return h("li", `${own(label)} `, value !== null && h("b", name(String(value))), " ", h(isSeen ? "i" : "i.unsure", isSeen ? `via ${source}` : source));
}

function marks({ marks: found }) {
  const columns = [
    { title: "Annotation", cell: ([key]) => name(key) },
    { title: "Value", cell: ([, value]) => name(value) },
  ];
  const rows = Object.entries(found ?? {});
  const none = found
    ? empty("It has no mark", own("It gets a deletion cost before a scale-in, and marks against eviction while it runs a long task."))
    : empty("Its marks cannot be read", "Pods are marked, and their marks read, in the chart's ", h("code", "workerNamespaces"), ".");
  return section("marks", "Marks", rows.length ? table(columns, rows, ([key]) => key) : none);
}
