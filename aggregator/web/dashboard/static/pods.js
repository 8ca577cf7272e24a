// The table of pods, of which the aggregator sends one page.

import { h } from "./dom.js";
import { count, duration, plural, sentence } from "./format.js";
import { badge, empty, filter, name, pager, section, table } from "./parts.js";

const FACTS = { queues: "queues", concurrency: "slots", running: "running", ack: "ack" };

const COLUMNS = [
  { title: "Pod", key: "name", cell: (pod) => [name(pod.name), pod.namespace && h("small", name(pod.namespace))] },
  { title: "Pool", key: "pool", cell: (pod) => name(pod.pool) },
  { title: "State", key: "state", cell: (pod) => [badge(pod.state), countdown(pod), pod.notes.map(note)] },
  { title: "Slots in use", key: "running", cell: slots },
  { title: "Known from", cell: (pod) => pod.workers.map(sources) },
];

export function pods({ pod_table: page }, state) {
  const body = page.matching
    ? table("pods", COLUMNS, page.rows, state.pods)
    : page.all
      ? empty("No pod matches", "The filter looks at names, namespaces, pools, states and queues.")
      : empty("No pods", "The pools are at zero, or no sidecar has this Redis and key prefix.");
  return section("pods", "Pods", [body, pager("pods", page)], filter("pods", "Filter pods"));
}

const note = (text) => h("small", sentence(text));

function countdown({ drain }) {
  if (!drain) return null;
  const tasks = drain.tasks_left === null ? "" : `${plural(drain.tasks_left, "task")}, `;
  return h("small", `${tasks}${duration(Math.max(0, Math.round(drain.seconds_left)))} left`);
}

function slots({ running, slots }) {
  if (running === null || !slots) return h("span.quiet", slots ? `unknown of ${count(slots)}` : "unknown");
  return h("span.slots", h("progress", { value: running, max: slots, "aria-hidden": "true" }), `${count(running)} of ${count(slots)}`);
}

function sources(worker) {
  const fact = ([key, label]) => {
    const { value, source } = worker[key];
    const isSeen = source !== "assumed" && source !== "unknown";
    return h("li", `${label} `, value !== null && h("b", name(String(value))), " ", h(isSeen ? "i" : "i.unsure", isSeen ? `via ${source}` : source));
  };
  return h("ul.facts", Object.entries(FACTS).map(fact));
}
