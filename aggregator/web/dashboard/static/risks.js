// Whether any task is at risk: the verdict, the diagnoses, and what drains and kills have left.

import { h } from "./dom.js";
import { ago, count, duration, moment, own, plural } from "./format.js";
import { badge, drainBadge, empty, link, message, name, numbers, prose, section, table } from "./parts.js";

const VERDICTS = {
  safe: ["good", "✓", "No task is known to be at risk", "None is lost, parked or near a deadline."],
  unknown: ["calm", "?", "Listening to the fleet", "The aggregator has only just started reading, or has no sign of any worker or queue."],
  "at risk": ["warn", "!", "Tasks are at risk"],
  lost: ["bad", "!", "Tasks were lost"],
};

export function verdictBadge({ state }) {
  const [word, label] = { safe: ["none at risk", "no task at risk"], lost: ["lost", "tasks lost"], "at risk": ["at risk", "tasks at risk"] }[state] ?? [state, "listening"];
  return link({ view: "risks" }, badge(word, label));
}

export function verdict({ state, first, risks: number }) {
  const [tone, shape, title, calm] = VERDICTS[state];
  const more = number > 1 && link({ view: "risks" }, `${count(number - 1)} more`);
  const detail = calm ?? [h("b", name(first.subject)), ": ", message(first.problem), ". ", more];
  return h(`div.card.verdict.toned.${tone}`, { id: "verdict" }, h("span", { "aria-hidden": "true" }, shape), h("div", h("strong", own(title)), h("p", detail)));
}

export function diagnoses({ diagnoses: shown, verdict: { counts } }) {
  const all = (counts.fault ?? 0) + (counts.warning ?? 0);
  const item = (each) => h("li", badge(each.severity), h("div", h("p", h("b", name(each.subject)), ": ", message(each.problem)), h("small", prose(each.fix))));
  const rest = all > shown.length && h("p.note", link({ view: "risks" }, `${count(all)} in all`), ", as ", h("code", "headroom doctor"), " lists them.");
  const body = all ? [h("ul.diagnoses", shown.map(item)), rest] : empty("Nothing is wrong", h("code", "headroom doctor"), " makes the same checks.");
  return section("diagnoses", "Diagnoses", body);
}

export const risks = (view) => [verdict(view.verdict), diagnoses(view), incidents(view), parked(view), drains(view)];

const podLink = (pod) => link({ pod }, name(pod));

export function incidents({ incidents: rows, now }) {
  const columns = [
    { title: "Pod", cell: (row) => [podLink(row.pod), h("small", moment(row.at, now))] },
    { title: "What happened", cell: (row) => prose(row.summary) },
  ];
  const none = rows ? empty("No task was lost, delayed or repeated in the last day") : empty("The account cannot be read");
  return section("incidents", "Incidents", rows?.length ? table(columns, rows, (row) => `${row.at}/${row.pod}/${row.summary}`) : none);
}

function parked({ parked: total, parked_tasks: rows, now }) {
  const columns = [
    { title: "Task", cell: (task) => [name(task.name), h("small", name(task.task_id))] },
    { title: "Queue", cell: (task) => link({ queue: task.queue }, name(task.queue)) },
    { title: "Why", cell: (task) => [prose(task.why), h("small", podLink(task.pod), ", ", ago(task.parked_at, now))] },
  ];
  const advice = h("p.note", `${plural(total, "task")} in all. Requeue or drop with `, h("code", "headroom parked"), ".");
  const none = total === null ? empty("The parked tasks cannot be read") : empty("No task is parked", "A task that is cut off as it runs is kept here, until you requeue or drop it.");
  return section("parked", "Parked tasks", total ? [table(columns, rows, (task) => `${task.task_id}/${task.parked_at}`), advice] : none);
}

export function drains({ drains: rows, now }) {
  const columns = [
    { title: "Pod", cell: (drain) => [podLink(drain.pod), h("small", ago(drain.began_at, now))] },
    { title: "Pool", cell: (drain) => link({ pool: drain.pool }, name(drain.pool)) },
    numbers("Took", null, (drain) => drain.seconds, duration),
    { title: "Outcome", cell: (drain) => [drainBadge(drain.unfinished, drain.outcome.estimated), drain.unfinished > 0 && h("small", drain.summary)] },
  ];
  const none = empty("No drains yet", own("Each pod that is deleted shows here, with what became of its tasks."));
  return section("drains", "Recent drains", rows.length ? table(columns, rows, (drain) => `${drain.pod}/${drain.id}`) : none);
}
