// Asks the aggregator again and again for the view at the page's address, and draws its last answer.

import { changed, chosen, href } from "./address.js";
import { advice } from "./advice.js";
import { apps } from "./apps.js";
import { cursor, followCharts } from "./cursor.js";
import { h, update } from "./dom.js";
import { clock, duration, own, sentence, useWords } from "./format.js";
import { overview } from "./overview.js";
import { badge, empty, link, name, section } from "./parts.js";
import { gone, pod } from "./pod.js";
import { risks, verdictBadge } from "./risks.js";
import { scaling } from "./scaling.js";
import { pods, queues, tasks } from "./tables.js";

const REFRESH_MS = 1500;
const PATIENCE_MS = 5000;
const STALE_SECONDS = 10;
const SCREENS = { apps, overview, scaling, queues, pods, pod, gone, tasks, risks, advice, none };
const VIEWS = { overview: "Overview", queues: "Queues", pods: "Pods", tasks: "Tasks", risks: "Risks", advice: "Advice" };

let view = null;
let shownApp = chosen().app;
let readAt = 0;
let trouble = null;
let request = null;

async function refresh() {
  request?.abort();
  const mine = (request = new AbortController());
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const answer = await (await fetch(`view${location.search}`, { signal })).json();
    // One app's figures must not stay on the page of another, which may be down.
    if (shownApp !== chosen().app) [view, shownApp] = [null, chosen().app];
    trouble = answer.screen ? null : (answer.error ?? "something else answers in the aggregator's place");
    if (!trouble) {
      view = answer;
      readAt = Date.now() / 1000 - view.age_seconds;
      useWords(view.words);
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
  const cause = trouble ?? (view && age > STALE_SECONDS ? "it is being read again" : null);
  const since = view ? `This is stale: it was read at ${clock(readAt)}, ${duration(Math.round(age))} ago.` : "There is no data.";
  document.body.classList.toggle("stale", Boolean(cause));
  fill("stale", cause ? [h("p", h("strong", since), " ", sentence(cause))] : []);
  fill("status", cause ? [badge("stale")] : view ? [view.verdict && verdictBadge(view.verdict), badge("live")].filter(Boolean) : []);
  // The way back to the other apps stays open while this one is down.
  fill("app", shownApp && !view?.is_only_app ? [link({ app: null }, "All apps"), h("b", name(shownApp))] : []);
  fill("views", view?.verdict ? Object.entries(VIEWS).map(tab) : [], cause);
  fill("main", view ? SCREENS[view.screen](view).filter(Boolean) : [], cause);
  document.title = title();
  for (const each of document.querySelectorAll("footer a[data-of-app]")) {
    each.hidden = view?.screen === "apps";
    each.search = href({ app: shownApp }).replace("./", "");
  }
}

function title() {
  const { view: key, pod: podName, queue, pool, app } = chosen();
  return [podName ?? queue ?? pool, Object.hasOwn(VIEWS, key) && own(VIEWS[key]), app, "Headroom"].filter(Boolean).join(" · ");
}

function tab([key, label]) {
  const within = { pod: "pods", gone: "pods", scaling: view.subject?.queue ? "queues" : "overview" }[view.screen] ?? view.screen;
  return link({ view: key === "overview" ? null : key }, { "aria-current": key === within && "page" }, own(label));
}

function none({ what, name: wanted }) {
  const others = link({ view: what === "pool" ? null : `${what}s` }, `See the ${what}s that there are.`);
  return [section("none", "Not found", empty([`There is no ${what} named `, name(wanted)], "It may have gone. ", others))];
}

/** While the data is stale, nothing that would ask for more is offered. A control can still keep the focus. */
function fill(id, nodes, isStale) {
  for (const control of isStale ? nodes.flatMap((node) => [node, ...node.querySelectorAll("a, input")]) : []) {
    if (control.matches("a")) control.removeAttribute("href"), control.setAttribute("tabindex", -1);
    if (control.matches("input")) for (const name of ["readonly", "aria-disabled"]) control.setAttribute(name, "true");
  }
  update(document.getElementById(id), nodes);
}

const controls = () => [...document.querySelectorAll("a, input, [role=slider]")];

async function go(address, { isNewView, replaces, top }) {
  const { href: link } = document.activeElement;
  history.replaceState({ scrollY, link, place: controls().indexOf(document.activeElement) }, "");
  history[replaces ? "replaceState" : "pushState"](null, "", address);
  cursor.at = null;
  await refresh();
  if (top?.getBoundingClientRect().top < 0) top.scrollIntoView();
  if (!isNewView) return;
  document.getElementById("main").focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** After Back or Forward, the view is scrolled and focused as it was left. Rows may have moved meanwhile. */
async function comeBack({ state }) {
  document.activeElement.blur();
  await refresh();
  const [all, { link, place }] = [controls(), state ?? {}];
  (all[place]?.href === link ? all[place] : link && all.find((each) => each.href === link))?.focus({ preventScroll: true });
  scrollTo(0, state?.scrollY ?? 0);
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[data-link][href]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(target.href, { isNewView: target.dataset.link === "view", replaces: target.href === location.href, top: target.closest(".pager")?.closest("section") });
});
// One step of the history for a whole filter, and not one for each letter.
document.addEventListener("input", ({ target }) => go(changed({ filter: target.value }), { replaces: "filter" in chosen() }));
history.scrollRestoration = "manual";
addEventListener("popstate", comeBack);
document.addEventListener("visibilitychange", () => document.hidden || (draw(), refresh()));
followCharts(draw);
setInterval(() => document.hidden || request || refresh(), REFRESH_MS);
refresh();
