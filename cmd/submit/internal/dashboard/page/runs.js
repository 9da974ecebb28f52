// The list of runs.

import { h, stack, table, withAttributes } from "./dom.js";
import { ago, compact, count, nanoseconds, percent, roughly, whole } from "./format.js";

const settled = (run) => run.done + run.failed + run.cancelled;
const ended = (run) => ["succeeded", "failed", "cancelled"].includes(run.state);
export const state = (run) => h(`span.state.${run.state}`, run.state);
export const link = (id) => withAttributes(h("a.id", id), { href: `#${id}` });
export const rate = (run) => run.rate && `${compact(run.rate)}/s`;

export function progress(run) {
  return [
    ended(run) ? count(run.jobs, "job") : `${percent(settled(run) / (run.jobs || 1))} of ${count(run.jobs, "job")}`,
    run.open && " so far",
    run.failed > 0 && h("span.bad", ` · ${whole(run.failed)} failed`),
    run.cancelled > 0 && ` · ${whole(run.cancelled)} cancelled`,
    run.waiting && h("span.warn", ` · ${run.waiting}`),
  ];
}

export function time(run) {
  if (ended(run)) return `took ${nanoseconds(1e6 * (Date.parse(run.updated) - Date.parse(run.created)))}`;
  return run.left_ns && `${roughly(run.left_ns / 1e9)} left`;
}

export function runs(list, chosen, searched) {
  if (list.runs.length === 0) {
    return searched ? h("p.empty", "No run matches.") : h("p.empty", "No run is stored. Start one with ", h("code", "submit run job.yaml"), ".");
  }
  const rows = list.runs.map((run) => withAttributes(h(run.run === chosen ? "tr.chosen" : "tr",
    h("td.half", withAttributes(h("a", h("div.name", run.name || "unnamed"), h("span.id.quiet", run.run)), { href: `#${run.run}` })),
    h("td.half", state(run), h("div.quiet", `on ${run.queue}`, run.priority !== "normal" && `, ${run.priority} priority`)),
    h("td",
      stack(run.jobs, [ended(run) ? "done" : "active", run.done], ["failed", run.failed], ["cancelled", run.cancelled]),
      h("div.quiet", progress(run))),
    h("td.number", rate(run)),
    h("td.number", time(run)),
    h("td.number.quiet", ago(run.created, list.now))), { "data-key": run.run }));
  return table([h("th.wide", "Run"), h("th.medium", "State"), h("th", "Progress"), ...["Rate", "Time", "Submitted"].map((name) => h("th.number", name))], rows);
}
