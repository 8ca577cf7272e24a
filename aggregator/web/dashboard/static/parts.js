// The pieces that several sections share.

import { h } from "./dom.js";
import { count } from "./format.js";

// Each has a shape and a word too, so that colour is never the only sign.
const BADGES = {
  ready: ["good", "●"],
  clean: ["good", "✓"],
  live: ["good", "●"],
  starting: ["calm", "◔"],
  draining: ["warn", "◑"],
  warning: ["warn", "▲"],
  unfinished: ["warn", "▲"],
  silent: ["warn", "○"],
};

export function badge(word) {
  const [tone, shape] = BADGES[word] ?? ["bad", "■"];
  return h(`span.badge.${tone}`, h("span", { "aria-hidden": "true" }, shape), word);
}

export function section(id, title, body, tools) {
  const heading = h("h2", { id: `${id}-title` }, title);
  return h("section.card", { id, "aria-labelledby": `${id}-title` }, h("div.heading", heading, tools), body);
}

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const name = (text) => h("bdi.name", text);

export function filter(table, label) {
  return h("input", { type: "search", "data-filter": table, placeholder: label, "aria-label": label, maxlength: 200 });
}

/** Each column has a title and a cell(row); it may have a key to sort by, and be a number. */
export function table(id, columns, rows, order) {
  const head = ({ title, key, number }) => {
    const sorted = key && order.sort === key && (order.descending ? "descending" : "ascending");
    const label = key ? h("button", { "data-sort": key, "data-table": id }, title) : title;
    return h(number ? "th.number" : "th", { scope: "col", "aria-sort": sorted }, label);
  };
  const line = (row) => h("tr", columns.map(({ cell, number }) => h(number ? "td.number" : "td", cell(row))));
  const whole = h("table", h("thead", h("tr", columns.map(head))), h("tbody", rows.map(line)));
  return h("div.scroll", { tabindex: 0, role: "group", "aria-labelledby": `${id}-title` }, whole);
}

export function pager(id, { page, size, matching }) {
  if (matching <= size) return null;
  const last = Math.min(matching, (page + 1) * size);
  const step = (label, to, isEnd) =>
    h("button", { "data-page": isEnd ? page : to, "data-table": id, "aria-disabled": String(isEnd) }, label);
  return h(
    "div.pager",
    `${count(page * size + 1)}–${count(last)} of ${count(matching)}`,
    step("Previous", page - 1, page === 0),
    step("Next", page + 1, last === matching),
  );
}
