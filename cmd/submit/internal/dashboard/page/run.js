// One run's state, params and failures.

import { h, table, withAttributes } from "./dom.js";
import { count } from "./format.js";
import { link, progress, rate, state, time } from "./runs.js";

function failure({ code, message, count: jobs, ranges, jobs: listed }) {
  const range = ([first, last]) => (first === last ? `${first}` : `${first}–${last}`);
  const rows = (listed ?? []).map(({ job, values, worker, device }) => h("tr",
    h("td.brief", `job ${job}`), h("td.fill", h("code", values)), h("td.quiet", [worker, device].filter(Boolean).join(", "))));
  return h("div.failure",
    h("p", h("code.bad", code), ` ${count(jobs, "job")}`, rows.length < jobs && `: ${ranges.map(range).join(", ")}`),
    withAttributes(h("pre", message), { tabindex: 0 }),
    rows.length > 0 && h("div.scroll.dense", table([h("th.narrow", "Job"), h("th", "Values"), h("th", "Where")], rows)));
}

function failures({ status, failures }) {
  if (!failures) return [];
  const unlisted = failures.reduce((n, f) => n - (f.jobs?.length ?? f.count), status.failed + status.cancelled);
  return [
    h("h3", "Failures"),
    ...failures.map(failure),
    unlisted > 0 && h("p.empty", `${count(unlisted, "more job")} without a result. `, h("code", "submit get"), " writes all to failed.jsonl."),
  ];
}

/** Shows the run with this id, or else why it cannot. */
export function summary(id, detail, why) {
  const close = withAttributes(h("a.close", "Close"), { href: "#", "data-key": "close" });
  if (!detail) return [h("h2", h("span.id", id), close), h("p.empty", why)];
  const { status, params } = detail;
  return [
    h("h2", h("span.name", status.name || "unnamed"), h("span.id.quiet", id), state(status), close),
    h("p.line.quiet", progress(status), [rate(status), time(status), status.reason].map((text) => text && ` · ${text}`),
      status.replay_of && [" · replay of ", link(status.replay_of)]),
    h("p.line.params", params?.map((param) => h("code", param))),
    ...failures(detail),
    h("h3", "Outputs ", h("span.quiet", `${count(status.done, "job")} succeeded`)),
  ];
}
