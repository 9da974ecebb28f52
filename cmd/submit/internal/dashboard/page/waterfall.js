// Where a run's time went.

import { axis, bar, h, table } from "./dom.js";
import { count, nanoseconds, percent } from "./format.js";

/** Shows sums of time, which come longest first, each with a note. */
export function totals(heading, phases, note) {
  const rows = phases.map((phase) => h("tr",
    h("td.fill", phase.name),
    h("td.number", nanoseconds(phase.total_ns)),
    h("td.fill", bar(phases[0].total_ns, ["active", 0, phase.total_ns])),
    h("td.brief.quiet", note(phase))));
  return h("div.dense", table([h("th.wide", heading), h("th.number", "In all"), h("th"), h("th.notes")], rows));
}

function span(row) {
  const kind = row.failed ? "failed" : row.folded ? "folded" : row.in_batch ? "done" : row.label === "wait in queue" ? "cancelled" : "active";
  const between = (from, to) => {
    const length = Math.max(to - from, 1 / 300); // about a pixel, or it could not be seen
    return bar(1, [kind, Math.min(from, 1 - length), length]);
  };
  return h("tr",
    h("td.fill", Array.from({ length: row.depth }, () => h("span.indent")), row.label),
    h("td.number", nanoseconds(row.duration_ns)),
    h("td.half", between(...row.in_trace)),
    h("td.half", row.in_batch ? between(row.from, row.to) : bar(1)),
    h(row.failed ? "td.bad" : "td.quiet", row.remark));
}

export function waterfall({ absent, trace, duration_ns, rows, more_rows, phases, batches, jobs }) {
  if (absent) return [h("h3", "Waterfall"), h("p.empty", absent)];
  const note = `Batches are sampled: this has ${count(jobs, "job")} in ${batches === 1 ? "one batch" : `${batches} batches`}, ` +
    `which wait while others run. Each moment counts once, so the totals add up to ${nanoseconds(duration_ns)}. ` +
    `A pale bar reaches from the first to the last of several spans.`;
  const columns = [
    h("th.wide", "Span"),
    h("th.number", "Took"),
    h("th.half", "In the run", axis("x", ["0", nanoseconds(duration_ns)])),
    h("th.half.medium", "In its batch", axis("x", ["0", "100%"])),
    h("th.notes", "Notes"),
  ];
  return [
    h("h3", "Waterfall ", h("span.id.quiet", `trace ${trace}`)),
    h("div", phases && [h("p.line.quiet", note), totals("Phase", phases, (phase) => percent(phase.total_ns / duration_ns))]),
    h("div.scroll.dense", table(columns, rows?.map(span))),
    more_rows > 0 && h("p.empty", `${count(more_rows, "more row")}. `, h("code", "submit trace"), " shows all."),
  ];
}
