// What a run has made: its outputs, tables and reductions, and its profile.

import { h, plot, svg, withAttributes } from "./dom.js";
import { whole } from "./format.js";
import { totals } from "./waterfall.js";

function values({ columns, rows, given, more_rows, more_columns }) {
  if (!rows) return [h("p.line.quiet", "No rows")];
  const cells = (tag, texts) => h("tr", texts.map((text, i) => h(i < given ? `${tag}.given` : tag, text)));
  const more = [more_rows && "rows", more_columns && "columns"].filter(Boolean).join(" and ");
  return [
    withAttributes(h("div.values", h("table", h("thead", cells("th", columns)), h("tbody", rows.map((row) => cells("td", row))))), { tabindex: 0 }),
    more && h("p.line.quiet", `There are more ${more}. `, h("code", "submit get"), " writes all."),
  ];
}

function chart({ points, top, bottom, right }) {
  const line = points.map(([x, y]) => `${(100 * x).toFixed(2)},${(100 - 100 * y).toFixed(2)}`).join(" ");
  return h("div.chart", plot([top, bottom], ["0", whole(right)], svg("polyline", { points: line })));
}

function figure(id, name, { key, of, about, version, line }) {
  const title = of ? `${name} of ${of}` : name;
  const caption = () => [h("div", of), h("div.quiet", about)];
  if (line) return h("figure", chart(line), h("figcaption", caption()));
  // A click on either picture shows or hides the large one.
  const src = `api/picture?${new URLSearchParams({ id, key, version })}`;
  const picture = () => withAttributes(h("button", withAttributes(h("img"), { src, alt: title })), { popovertarget: key });
  const large = withAttributes(h("div", picture(), caption()), { id: key, popover: "" });
  return withAttributes(h("figure", picture(), large, h("figcaption", caption())), { "data-key": key });
}

function file(id, { name, about, table, text, figures, problem }) {
  return h("div.file",
    h("h4", h("span.name", name), " ", h("span.quiet", about)),
    problem && h("p.line.warn", problem),
    table && values(table),
    text && h("pre", text),
    figures && h("div.gallery", figures.map((f) => figure(id, name, f))));
}

export function results(id, { files, absent, note, steps, bottleneck }) {
  return [
    absent && h("p.empty", absent),
    note && h("p.line.warn", note),
    files?.map((f) => file(id, f)),
    bottleneck && [h("h3", "Profile"), h("p.line", bottleneck), totals("Step", steps ?? [], ({ count }) => (count === 1 ? "once" : `${whole(count)} times`))],
  ].flat();
}
