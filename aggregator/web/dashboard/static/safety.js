// Whether any task is at risk: the verdict, the diagnoses, and what drains and kills have left.

import { h } from "./dom.js";
import { ago, count, duration, percent, plural, sentence } from "./format.js";
import { badge, empty, name, section, table } from "./parts.js";

const MOST_DIAGNOSES = 50;

export function summary(view) {
  const waiting = view.queues.reduce((sum, queue) => sum + queue.waiting, 0);
  const unread = view.queues.filter((queue) => queue.waiting === null).length;
  const partly = (value, gaps) => (gaps ? (value ? `≥ ${count(value)}` : count(null)) : count(value));
  const { ready = 0, ...others } = view.pods;
  const faults = view.diagnoses.filter((each) => each.severity === "fault").length;
  const tile = (label, value, detail) => h("div.card.tile", h("span", label), h("strong", value), h("small", detail));
  return h(
    "div.summary",
    verdict(view),
    tile("Waiting", partly(waiting, unread), `on ${plural(view.queues.length, "queue")}`),
    tile("Running", partly(view.running, view.uncounted_workers), "tasks"),
    tile("Ready pods", count(ready), Object.entries(others).map(([state, n]) => `${count(n)} ${state}`).join(", ") || "no others"),
    tile("Faults", count(faults), h("a", { href: "#diagnoses" }, plural(view.diagnoses.length - faults, "warning"))),
  );
}

function verdict({ diagnoses, warming_up: isWarming }) {
  const card = (tone, shape, title, detail) =>
    h(`div.card.verdict.${tone}`, { id: "verdict" }, h("span", { "aria-hidden": "true" }, shape), h("div", h("strong", title), h("p", detail)));
  if (isWarming) return card("calm", "◔", "Listening to the fleet", "The aggregator has only just started reading.");
  const [risk, ...more] = diagnoses.filter((each) => each.is_risk);
  if (!risk) return card("good", "✓", "No task is known to be at risk", "None is lost, parked or near a deadline.");
  const rest = more.length > 0 && h("a", { href: "#diagnoses" }, `${count(more.length)} more`);
  const tone = risk.severity === "fault" ? "bad" : "warn";
  return card(tone, "!", risk.kind === "lost" ? "Tasks were lost" : "Tasks are at risk", [name(sentence(`${risk.subject}: ${risk.problem}`)), " ", rest]);
}

export function diagnoses({ diagnoses: all }) {
  const item = (each) =>
    h("li", badge(each.severity), h("div", h("p", h("b", name(each.subject)), ": ", name(each.problem)), h("small", sentence(each.fix))));
  const rest = all.length > MOST_DIAGNOSES && h("li", h("span"), h("p", h("code", "headroom doctor"), ` lists all ${count(all.length)}.`));
  const body = all.length
    ? h("ul.diagnoses", all.slice(0, MOST_DIAGNOSES).map(item), rest)
    : empty("Nothing is wrong", h("code", "headroom doctor"), " makes the same checks.");
  return section("diagnoses", "Diagnoses", body);
}

export function drains({ drains: rows, now }) {
  const columns = [
    { title: "Pod", cell: (drain) => [name(drain.pod), h("small", ago(drain.began_at, now))] },
    { title: "Took", number: true, cell: (drain) => duration(drain.seconds) },
    { title: "Outcome", cell: (drain) => (drain.unfinished ? [badge("unfinished"), h("small", drain.summary)] : badge("clean")) },
  ];
  const none = empty("No drains yet", "Each pod that is deleted shows here, with what became of its tasks.");
  return section("drains", "Recent drains", rows.length ? table("drains", columns, rows) : none);
}

export function parked({ parked: total, parked_tasks: rows, now }) {
  const columns = [
    { title: "Task", cell: (task) => [name(task.name), h("small", name(task.task_id))] },
    { title: "Queue", cell: (task) => name(task.queue) },
    { title: "Why", cell: (task) => [task.why, h("small", ago(task.parked_at, now))] },
  ];
  const advice = h("p.note", `${count(total)} in all. Requeue or drop them with `, h("code", "headroom parked"), ".");
  const none = empty("No task is parked", "With the tap, an early-ack task that is killed waits here.");
  return section("parked", "Parked tasks", total ? [table("parked", columns, rows), advice] : none);
}

export function ordering({ queues }) {
  const rows = queues.filter((queue) => queue.ordering.mode !== "fifo");
  const share = (title, key) => ({
    title,
    number: true,
    cell: ({ ordering: { gain } }) => percent(gain && 100 * gain[key]),
  });
  const columns = [
    { title: "Queue", cell: (queue) => [name(queue.name), h("small", queue.ordering.mode)] },
    share("Mean gain", "mean_gain"),
    share("p99 cost", "p99_cost"),
  ];
  const none = empty("No queue is ordered", h("code", "headroom order QUEUE shadow"), " shows what it would gain.");
  return section("ordering", "Shortest job first", rows.length ? table("ordering", columns, rows) : none);
}
