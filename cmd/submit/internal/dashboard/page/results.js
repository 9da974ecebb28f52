// What a run has made: pictures, reductions and its profile.

import { h, svg, withAttributes } from "./dom.js";
import { totals } from "./waterfall.js";

function figure({ name, of, about, image, line, text }) {
  const points = line?.map(([x, y]) => `${(100 * x).toFixed(2)},${(100 - 100 * y).toFixed(2)}`).join(" ");
  return h("figure",
    image && withAttributes(h("img"), { src: image, alt: `${name} of ${of}` }),
    line && svg("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none" }, svg("polyline", { points })),
    text && h("pre", text),
    h("figcaption", h("span.name", name), ` of ${of}`, h("div.quiet", about)));
}

export function results({ pictures, reductions, steps, bottleneck }) {
  return [
    pictures && [h("h3", "Outputs of the first jobs"), h("div.gallery", pictures.map(figure))],
    reductions && [h("h3", "Reductions so far"), h("div.gallery", reductions.map(figure))],
    bottleneck && [h("h3", "Profile"), h("p.line", bottleneck), totals("Step", steps ?? [])],
  ].flat();
}
