// The workers, a device a row.

import { h, stack, table } from "./dom.js";
import { bytes, count, percent } from "./format.js";

function state(d) {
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
    readings.length ? readings.join(" · ") : h("span.quiet", "none"),
    s.throttled && h("div.warn", ["throttled", ...(s.throttle_reasons ?? [])].join(" · ")),
  ];
}

export function workers({ devices }) {
  const title = h("h2", "Workers");
  if (!devices) return [title];
  if (devices.length === 0) return [title, h("p.empty", "No worker is connected. Start one with ", h("code", "worker"), ".")];
  const rows = devices.map(({ pool, ...d }) => h("tr",
    h("td", h("div.clip.name", d.worker), h("div.clip.quiet", d.name)),
    h("td", state(d), h("div.clip.quiet", `serves ${d.queues?.join(", ")}`)),
    h("td",
      stack(pool.size, ["active", pool.leased], ["folded", pool.pending]),
      h("div.quiet", d.error || [`${pool.size - pool.idle} of ${pool.size} in use · ${percent(pool.hit_rate)} hits`,
        pool.waiters > 0 && h("span.warn", ` · ${pool.waiters} waiting`)],
        d.restarts > 0 && h("span.warn", ` · ${count(d.restarts, "restart")}`))),
    h("td",
      stack(d.memory_limit, ["active", d.memory]),
      h("div.quiet", !d.error && `${bytes(d.memory)} of ${bytes(d.memory_limit)}`)),
    h("td", sensors(d.sensors))));
  return [title, table([h("th.wide", "Worker"), h("th.medium", "State"), h("th", "Command queues"), h("th", "Jobs' memory"), h("th.sensors", "Sensors")], rows)];
}
