// Where a run's time went.

import { bar, h, table } from "./dom.js";
import { count, nanoseconds, whole } from "./format.js";

/** Shows sums of time, which come longest first. */
export function totals(heading, phases) {
  const rows = phases.map((phase) => h("tr",
    h("td.fill", phase.name),
    h("td.number", nanoseconds(phase.total_ns)),
    h("td.fill", bar(phases[0].total_ns, ["active", 0, phase.total_ns])),
    h("td.brief.quiet", phase.count === 1 ? "once" : `${whole(phase.count)} times`)));
  return h("div.dense", table([h("th.wide", heading), h("th.number", "In all"), h("th"), h("th.notes")], rows));
}

function span(row) {
  const length = Math.max(row.to - row.from, 1 / 200); // or it could not be seen
  const kind = row.failed ? "failed" : row.folded ? "folded" : row.in_batch ? "done" : row.label === "wait in queue" ? "cancelled" : "active";
  return h("tr",
    h("td.fill", Array.from({ length: row.depth }, () => h("span.indent")), row.label),
    h("td.number", nanoseconds(row.duration_ns)),
    h("td", bar(1, [kind, Math.min(row.from, 1 - length), length])),
    h(row.failed ? "td.bad" : "td.quiet", row.remark));
}

export function waterfall({ absent, trace, duration_ns, rows, more_rows, phases, note }) {
  if (absent) return [h("h3", "Waterfall"), h("p.empty", absent)];
  const scale = h("div.x", h("span", "0"), h("span", nanoseconds(duration_ns)));
  return [
    h("h3", "Waterfall ", h("span.id.quiet", `trace ${trace}`)),
    h("div", phases && [h("p.line.quiet", note), totals("Phase", phases)]),
    h("div.scroll.dense", table([h("th.wide", "Span"), h("th.number", "Took"), h("th", scale), h("th.notes", "Notes")], rows?.map(span))),
    more_rows > 0 && h("p.empty", `${count(more_rows, "more row")}. `, h("code", "submit trace"), " shows all."),
  ];
}
