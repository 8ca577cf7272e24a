// The first view where there are several apps: how each stands, the worst first.

import { h } from "./dom.js";
import { count } from "./format.js";
import { wait } from "./overview.js";
import { badge, link, message, name, numbers, prose, section, table } from "./parts.js";

const STANDINGS = { missing: "over target now", met: "within target", lost: "tasks lost", elsewhere: "has its own page" };

const COLUMNS = [
  { title: "App", cell: appName },
  { title: "State", cell: state },
  { title: "Worst p95 wait, last 5 min", cell: (row) => (row.pods === null ? h("span.quiet", "–") : wait(row)) },
  numbers("Waiting", null, (row) => row.waiting, count),
  numbers("Ready pods", null, (row) => row.pods, count),
];

export function apps({ apps: rows, diagnoses }) {
  const item = (each) => h("li", badge(each.severity), h("div", h("p", h("b", name(each.subject)), ": ", message(each.problem)), h("small", prose(each.fix))));
  return [
    section("apps", "Apps", table(COLUMNS, rows, (row) => row.name)),
    diagnoses.length > 0 && section("diagnoses", "Of no app", h("ul.diagnoses", diagnoses.map(item))),
  ];
}

function appName({ name: app, kind, namespaces, served_at: address }) {
  return [address ? name(app) : link({ app }, name(app)), h("small", `${kind}, in `, name(namespaces.join(", ") || "no namespace"))];
}

function state({ standing, problem, served_at: address }) {
  const detail = address ? `port-forward to the Service ${address.split(".")[0]}` : problem;
  return [badge(standing, STANDINGS[standing]), detail && h("small", message(detail))];
}
