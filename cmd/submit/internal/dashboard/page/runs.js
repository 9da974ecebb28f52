// The list of runs, and one run's failures and waterfall.

import { bar, h, stack, table, withAttributes } from "./dom.js";
import { compact, count, nanoseconds, percent, roughly, whole } from "./format.js";

const settled = (run) => run.done + run.failed + run.cancelled;
const ended = (run) => run.state !== "queued" && run.state !== "running";
const state = (run) => h(`span.state.${run.waiting ? "waiting" : run.state}`, run.waiting ? "waiting" : run.state);
const link = (id) => withAttributes(h("a.id", id), { href: `#${id}` });

function progress(run) {
  return [
    ended(run) ? count(run.jobs, "job") : `${percent(settled(run) / (run.jobs || 1))} of ${count(run.jobs, "job")}`,
    run.open && " so far",
    run.failed > 0 && h("span.bad", ` · ${whole(run.failed)} failed`),
    run.cancelled > 0 && ` · ${whole(run.cancelled)} cancelled`,
  ];
}

function time(run) {
  if (ended(run)) return `took ${nanoseconds(1e6 * (Date.parse(run.updated) - Date.parse(run.created)))}`;
  return run.left_ns && !run.waiting ? `${roughly(run.left_ns / 1e9)} left` : "";
}

export function runs(fleet, chosen) {
  const title = h("h2", "Runs");
  if (!fleet.runs) return [title];
  if (fleet.runs.length === 0) return [title, h("p.empty", "No run is stored. Start one with ", h("code", "submit run job.yaml"), ".")];
  const unlisted = fleet.unfinished - fleet.runs.filter((run) => !ended(run)).length;
  const rows = fleet.runs.map((run) => h(run.run === chosen ? "tr.chosen" : "tr",
    h("td", h("div.clip.name", run.name || "unnamed"), h("div.clip", link(run.run))),
    h("td", state(run), h("div.clip.quiet", `on ${run.queue}`, run.priority !== "normal" && `, ${run.priority} priority`)),
    h("td",
      stack(run.jobs, [ended(run) ? "done" : "active", run.done], ["failed", run.failed], ["cancelled", run.cancelled]),
      h("div.quiet", progress(run), run.waiting && h("span.warn", ` · ${run.waiting}`))),
    h("td.number", run.rate && run.done > 0 && !run.waiting && `${compact(run.rate)}/s`),
    h("td.number", time(run)),
    h("td.number.quiet", `${roughly((Date.parse(fleet.now) - Date.parse(run.created)) / 1000)} ago`)));
  const columns = [h("th.wide", "Run"), h("th.medium", "State"), h("th", "Progress"), ...["Rate", "Time", "Submitted"].map((name) => h("th.number", name))];
  return [title, table(columns, rows), unlisted > 0 && h("p.empty", `${count(unlisted, "more run")} to finish. `, h("code", "submit status --limit 0"), " lists all.")];
}

function failures({ status, failures }) {
  if (!failures) return [];
  const range = ([first, last]) => (first === last ? `${first}` : `${first}–${last}`);
  const unlisted = failures.reduce((n, f) => n - f.count, status.failed + status.cancelled);
  return [
    h("h3", "Failures"),
    ...failures.map((f) => h("div.failure",
      h("div.clip", h("code.bad", f.code), ` ${f.count === 1 ? "job" : "jobs"} ${f.ranges.map(range).join(", ")} `, f.worker && h("span.quiet", `on ${[f.worker, f.device].filter(Boolean).join(", ")}`)),
      f.values && h("div.clip.quiet", `job ${f.ranges[0][0]} has ${f.values}`),
      withAttributes(h("pre", f.message), { tabindex: 0 }))),
    unlisted > 0 && h("p.empty", `${count(unlisted, "more job")} without a result. `, h("code", "submit get"), " writes all to failed.jsonl."),
  ];
}

function waterfall(detail) {
  if (detail.no_trace) return [h("h3", "Waterfall"), h("p.empty", detail.no_trace)];
  const total = detail.duration_ns;
  const rows = (detail.rows ?? []).map((row) => {
    const length = Math.max(row.duration_ns, total / 300); // or it could not be seen
    const kind = row.failed ? "failed" : row.folded ? "folded" : row.label === "wait in queue" ? "cancelled" : "active";
    return h("tr",
      h("td.clip", Array.from({ length: row.depth }, () => h("span.indent")), row.label),
      h("td.number", nanoseconds(row.duration_ns)),
      h("td", bar(total, [kind, Math.min(row.start_ns, total - length), length])),
      withAttributes(h("td.clip.quiet", row.remark), { title: row.remark ?? "" }));
  });
  const columns = [h("th.wide", "Span"), h("th.number", "Took"), h("th", h("div.x", h("span", "0"), h("span", nanoseconds(total)))), h("th.wide", "Notes")];
  return [
    h("h3", "Waterfall ", h("span.id.quiet", `trace ${detail.trace}`)),
    h("div.waterfall", table(columns, rows)),
    detail.more_rows > 0 && h("p.empty", `${count(detail.more_rows, "more row")}. `, h("code", "submit trace"), " shows all."),
  ];
}

/** Shows the run with this id, or else why it could not be read. */
export function run(id, detail, problem) {
  const close = withAttributes(h("a.close", "Close"), { href: "#" });
  if (!detail) return [h("h2", h("span.clip.id", id), close), h("p.empty", problem ?? "Reading…")];
  const { status } = detail;
  return [
    h("h2", h("span.clip", status.name || "unnamed"), h("span.id.quiet", id), state(status), close),
    h("p.summary.quiet", progress(status), [time(status), status.waiting, status.reason].map((text) => text && ` · ${text}`),
      status.replay_of && [" · replay of ", link(status.replay_of)]),
    ...failures(detail),
    ...waterfall(detail),
  ];
}
