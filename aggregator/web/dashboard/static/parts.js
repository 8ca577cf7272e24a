// The pieces that several views share.

import { changed, chosen, href } from "./address.js";
import { h } from "./dom.js";
import { count, own, sentence } from "./format.js";

// Each has a shape and a word too, so that colour is never the only sign.
const BADGES = {
  good: ["●", "ready", "live", "clean", "met", "none at risk"],
  calm: ["○", "starting", "idle", "no target", "unknown", "elsewhere", "stopped", "reserved", "scheduled", "running"],
  warn: ["▲", "draining", "warning", "unfinished", "silent", "missed", "at risk"],
};

export function badge(word, label = word) {
  const [tone, [shape]] = Object.entries(BADGES).find(([, words]) => words.includes(word)) ?? ["bad", ["■"]];
  return h(`span.badge.${tone}`, h("span", { "aria-hidden": "true" }, shape), own(label));
}

/** How a drain ended. It is clean only if its tasks were seen to finish. */
export const drainBadge = (unfinished, isEstimated) => (unfinished ? badge("unfinished") : isEstimated ? badge("unknown", "not seen") : badge("clean"));

export function section(id, title, body, tools) {
  const heading = h("h2", { id: `${id}-title` }, typeof title === "string" ? own(title) : title);
  return h("section.card", { id, "data-key": id, "aria-labelledby": `${id}-title` }, h("div.heading", heading, tools), body);
}

export const empty = (title, ...advice) => h("div.empty", h("strong", typeof title === "string" ? own(title) : title), h("p", advice));
export const name = (text) => h("bdi.name", text);
export const prose = (text) => message(sentence(text));
/** A message of the aggregator's, with what it has between backticks as code. */
export const message = (text) => h("bdi.name", text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part)));
/** A link to another view, of the same app unless it names one. */
export const link = (address, ...contents) => h("a", { href: href({ app: chosen().app, ...address }), "data-link": "view" }, contents);
/** A link to this view, with other choices. */
export const choice = (changes, ...contents) => h("a", { href: changed(changes), "data-link": "choice" }, contents);
export const stat = (label, value, detail) => h("div.stat", h("span", own(label)), h("strong", value), h("small", detail));

export function filter(label) {
  return h("input", { type: "search", value: chosen().filter ?? "", placeholder: own(label), "aria-label": own(label), maxlength: 200 });
}

/** A column of numbers. A zero or an unknown is greyed, and an estimate has a ~. */
export function numbers(title, sort, value, format, isEstimate = () => false) {
  const cell = (row) => h(value(row) ? "span" : "span.quiet", value(row) && isEstimate(row) ? "~" : "", format(value(row)));
  return { title, sort: sort && `-${sort}`, cell, isNumber: true };
}

/** Each column has a title and a cell(row). One with a `sort` is sorted that way first, and then the other. */
export function table(columns, rows, keyOf, sorted = "") {
  const head = ({ title, sort, isNumber }) => {
    const isSorted = sort && sorted.replace("-", "") === sort.replace("-", "");
    const reversed = sorted.startsWith("-") ? sorted.slice(1) : `-${sorted}`;
    const order = isSorted && (sorted.startsWith("-") ? "descending" : "ascending");
    const label = sort ? choice({ sort: isSorted ? reversed : sort }, own(title)) : own(title);
    return h(isNumber ? "th.number" : "th", { scope: "col", "aria-sort": order }, label);
  };
  const cell = (row) => ({ title, cell, isNumber }) => h(isNumber ? "td.number" : "td", { "data-title": own(title) }, cell(row));
  const line = (row) => h("tr", { "data-key": keyOf(row) }, columns.map(cell(row)));
  return h("table", h("thead", h("tr", columns.map(head))), h("tbody", rows.map(line)));
}

/** A table that the aggregator has sorted and cut into pages, or `nothing` if it has no rows at all. */
export function paged(columns, { rows, sort, page, size, matching, all }, keyOf, nothing) {
  if (!matching) return all ? empty("Nothing matches the filter") : nothing;
  const last = Math.min(matching, (page + 1) * size);
  const step = (label, to, isEnd) => choice({ page: (isEnd ? page : to) || null }, { "aria-disabled": isEnd && "true" }, label);
  const pager = h("div.pager", `${count(page * size + 1)}–${count(last)} of ${count(matching)}`, step("Previous", page - 1, page === 0), step("Next", page + 1, last === matching));
  return [table(columns, rows, keyOf, sort), matching > size && pager];
}
