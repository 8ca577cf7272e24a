// Asks the aggregator again and again, and draws its last answer.

import { h, update } from "./dom.js";
import { clock, duration, sentence } from "./format.js";
import { badge } from "./parts.js";
import { pods } from "./pods.js";
import { focus, queues } from "./queues.js";
import { diagnoses, drains, ordering, parked, summary } from "./safety.js";

const REFRESH_MS = 1500;
const PATIENCE_MS = 5000;

const state = {
  queue: new URLSearchParams(location.search).get("queue"),
  cursor: null,
  queues: { filter: "", sort: "load", descending: true, page: 0 },
  pods: { filter: "", sort: "state", descending: false, page: 0 },
};
let view = null;
let readAt = 0;
let trouble = null;
let request = null;

async function refresh() {
  request?.abort();
  const mine = (request = new AbortController());
  const query = new URLSearchParams({ ...state.pods, queue: state.queue ?? "" });
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const answer = await (await fetch(`view?${query}`, { signal })).json();
    trouble = answer.queues ? null : (answer.error ?? "something else answers in the aggregator's place");
    if (!trouble) {
      view = answer;
      readAt = Date.now() / 1000 - view.age_seconds;
      state.queue ??= view.timeline.queue;
    }
  } catch {
    if (mine.signal.aborted) return;
    trouble = "the aggregator does not answer";
  }
  request = null;
  draw();
}

function draw() {
  const age = Date.now() / 1000 - readAt;
  const cause = trouble ?? (view && age > 10 ? "it is being read again" : null);
  const since = view ? `This is stale: it was read at ${clock(readAt)}, ${duration(Math.round(age))} ago.` : "There is no data.";
  document.body.classList.toggle("stale", Boolean(cause));
  fill("stale", cause ? [h("p", h("strong", since), " ", sentence(cause))] : []);
  fill("freshness", cause || view ? [badge(cause ? "stale" : "live")] : []);
  if (!view) return;
  const sections = [focus, diagnoses, queues, pods].map((each) => each(view, state));
  fill("main", [summary(view), ...sections, h("div.trio", drains(view), parked(view), ordering(view))]);
}

function fill(id, nodes) {
  update(document.getElementById(id), nodes);
}

function change(table, changes) {
  Object.assign(state[table], { page: 0 }, changes);
  if (table === "pods") refresh();
  else draw();
}

document.addEventListener("input", ({ target }) => change(target.dataset.filter, { filter: target.value }));

document.addEventListener("click", ({ target }) => {
  const { queue, table, sort, page } = target.closest("button")?.dataset ?? {};
  if (page) change(table, { page: Number(page) });
  if (sort) {
    const isText = ["name", "pool", "state"].includes(sort);
    change(table, { sort, descending: state[table].sort === sort ? !state[table].descending : !isText });
  }
  if (queue !== undefined) {
    state.queue = queue;
    history.replaceState(null, "", `?${new URLSearchParams({ queue })}`);
    document.getElementById("focus").scrollIntoView({ block: "nearest" });
    refresh();
  }
});

document.addEventListener("pointermove", ({ target, clientX }) => {
  const box = target.closest?.("[data-plot]")?.getBoundingClientRect();
  const cursor = box ? (clientX - box.left) / box.width : null;
  if (cursor === state.cursor) return;
  state.cursor = cursor;
  draw();
});

document.addEventListener("visibilitychange", () => document.hidden || (draw(), refresh()));
setInterval(() => document.hidden || request || refresh(), REFRESH_MS);
refresh();
