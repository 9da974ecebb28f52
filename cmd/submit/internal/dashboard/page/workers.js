// The workers, a device a row.

import { h, stack, table, withAttributes } from "./dom.js";
import { ago, bytes, clock, count, percent } from "./format.js";
import { link } from "./runs.js";

function state(d) {
  if (d.lost) return h("span.state.failed", "lost");
  if (d.error || !d.available) return h("span.state.failed", "unavailable");
  if (d.draining) return h("span.state.waiting", "draining");
  return d.batches > 0 ? h("span.state.running", "busy") : h("span.state", "idle");
}

function sensors(s) {
  const readings = [
    s.temperature_c != null && `${Math.round(s.temperature_c)} °C`,
    s.power_w != null && `${Math.round(s.power_w)} W`,
    s.utilisation != null && `${percent(s.utilisation)} in use`,
  ].filter((reading) => reading);
  return [
    readings.length ? readings.join(" · ") : h("span.quiet", "no sensors"),
    s.throttled && h("div.warn", ["throttled", ...(s.throttle_reasons ?? [])].join(" · ")),
  ];
}

/** Gives the last three cells of a row. */
function load({ pool, ...d }, now) {
  const instead = (text) => withAttributes(h("td", text), { colspan: 3 });
  const restarts = d.restarts > 0 && h("span.warn", ` · ${count(d.restarts, "restart")}`);
  if (d.lost) return instead(h("span.bad", `last heard at ${clock(d.heard)}, ${ago(d.heard, now)}`));
  if (d.error) return instead([h("span.bad", d.error), restarts]);
  if (!d.name) return instead(null);
  return [
    h("td.half",
      h("div.heading", "Command queues"),
      stack(pool.size, ["active", pool.leased], ["folded", pool.pending]),
      h("div.quiet", `${pool.size - pool.idle} of ${pool.size} in use · ${percent(pool.hit_rate)} hits`,
        pool.waiters > 0 && h("span.warn", ` · ${pool.waiters} waiting`), restarts)),
    h("td.half",
      h("div.heading", "Jobs' memory"),
      stack(d.memory_limit, ["active", d.memory]),
      h("div.quiet", `${bytes(d.memory)} of ${bytes(d.memory_limit)}`)),
    h("td", sensors(d.sensors)),
  ];
}

function rows(d, now) {
  const notes = [
    d.shares && h("div", "shares ", h("code", d.shares.join(", "))),
    ...(d.refusals ?? []).map((r) => h("div", "refused jobs of ", link(r.run), ` ${ago(r.time, now)}: it ${r.reason}`)),
  ].filter(Boolean);
  return [
    h("tr",
      h("td.half", h("div.name", d.worker), h("div.quiet", d.name || "no device")),
      h("td.half", state(d), h("div.quiet", d.queues && `serves ${d.queues.join(", ")}`)),
      load(d, now)),
    notes.length > 0 && h("tr.sequel", withAttributes(h("td.quiet", notes), { colspan: 5 })),
  ];
}

export function workers({ devices, now }) {
  const title = h("h2", "Workers");
  if (!devices) return [title];
  if (devices.length === 0) return [title, h("p.empty", "No worker is connected. Start one with ", h("code", "worker"), ".")];
  const columns = [h("th.wide", "Worker"), h("th.medium", "State"), h("th", "Command queues"), h("th", "Jobs' memory"), h("th.sensors", "Sensors")];
  return [title, table(columns, devices.flatMap((d) => rows(d, now)))];
}
