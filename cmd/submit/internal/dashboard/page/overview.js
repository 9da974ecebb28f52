// The fleet's figures, and its throughput over time.

import { h, plot, svg } from "./dom.js";
import { bytes, compact, count, roughly, whole } from "./format.js";

// Jobs end in batches, so one sample alone is jagged.
const smoothing = 5;

function rates(samples) {
  return samples.map(({ at }, i) => {
    let [jobs, seconds] = [0, 0];
    for (; i >= 0 && seconds < smoothing; i--) {
      jobs += samples[i].jobs;
      seconds += samples[i].seconds;
    }
    return { at, rate: jobs / seconds };
  });
}

export function figures(fleet) {
  const present = fleet.devices?.filter((d) => !d.lost) ?? [];
  const devices = present.filter((d) => d.name);
  const figure = (name, value, note) => h("div", h("dt", name), h("dd.figure", value), h("dd.quiet", note));
  return [
    figure("Throughput", compact(rates(fleet.throughput ?? []).at(-1)?.rate ?? 0), "jobs a second"),
    figure("Backlog", compact(fleet.backlog), `jobs in ${count(fleet.unfinished, "run")}`),
    figure("Workers", whole(new Set(present.map((d) => d.worker)).size),
      `${devices.filter((d) => d.batches > 0).length} of ${count(devices.length, "device")} busy`),
    figure("Store", bytes(fleet.store_used), fleet.store_limit ? `of ${bytes(fleet.store_limit)}` : "limit unknown"),
  ];
}

export function chart(fleet) {
  const points = rates(fleet.throughput ?? []);
  const end = points.at(-1)?.at ?? 0;
  const span = [60, 120, 240, 600].find((seconds) => end - seconds * 1000 <= (points[0]?.at ?? 0)) ?? 600;
  const peak = Math.max(...points.map((p) => p.rate), 1);
  const top = [1, 2, 4, 6, 8, 10].map((n) => n * 10 ** Math.floor(Math.log10(peak))).find((n) => n >= peak);
  const x = (at) => (100 - (end - at) / (10 * span)).toFixed(2);
  const line = points.map((p) => `${x(p.at)},${(100 - (100 * p.rate) / top).toFixed(2)}`).join(" ");
  return plot([`${compact(top)}/s`, `${compact(top / 2)}/s`, "0"], [`${roughly(span)} ago`, `${roughly(span / 2)} ago`, "now"],
    svg("polygon", { points: points.length ? `${x(points[0].at)},100 ${line} 100,100` : "" }),
    svg("polyline", { points: line }));
}
