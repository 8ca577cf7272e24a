// What to change in each pool, with the largest gain first, and the pools that have nothing to change.

import { h } from "./dom.js";
import { count, duration, percent, plural, sentence } from "./format.js";
import { empty, link, name, section, table } from "./parts.js";

export function advice({ advice: items, pools, complete }) {
  const columns = [
    { title: "Pool", cell: (row) => link({ pool: row.pool }, name(row.pool)) },
    { title: "Advice", cell: (row) => name(sentence(row.withheld ?? (row.items ? `${count(row.items)} above` : "nothing to change"))) },
    { title: "Rests on", cell: basis },
  ];
  const none = complete ? empty("There is no pool to advise on yet", "It takes a ready pod with a sidecar.") : empty("Replaying the pools' history");
  const note = h("p.note", "Each effect is that of one change alone. Headroom changes nothing itself.");
  return [...items.map(item), section("advised", "Pools", pools.length ? [table(columns, pools, (row) => row.pool), note] : none)];
}

function item(each, index) {
  const gain = ["OOM kills", "evictions"].includes(each.gain_in) ? `Averts ${each.gain_in}` : `${percent(100 * each.gain)} off the ${each.gain_in}`;
  const body = h(
    "div.advice",
    h("ul", each.evidence.map((text) => h("li", name(sentence(text))))),
    h("pre", each.change.join("\n")),
    h("p", h("b", "Expected: "), name(each.effect), "."),
    h("small", `This rests on ${basis(each)}.`),
  );
  return section(`advice-${index}`, [link({ pool: each.pool }, name(each.pool)), ": ", name(each.summary)], body, h("strong", gain));
}

const basis = (row) => `${duration(row.history_seconds)} of history, with ${plural(row.tasks, "task")}`;
