// Builds and updates the page. Strings only ever become text nodes.

/** Makes an element from "tag.class.class". Children that are null or false are left out. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(2).filter((child) => child));
  return element;
}

export function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...children);
  return element;
}

/** Draws pieces, each [class, start, length], on a track of a given length. */
export function bar(total, ...pieces) {
  const share = (n) => `${((100 * n) / (total || 1)).toFixed(2)}%`;
  const drawn = pieces.filter(([, , length]) => length > 0);
  return svg("svg", { class: "bar", "aria-hidden": true },
    ...drawn.map(([kind, start, length]) => svg("rect", { class: kind, x: share(start), width: share(length), height: "100%" })));
}

/** Draws pieces, each [class, length], end to end. */
export function stack(total, ...pieces) {
  let end = 0;
  return bar(total, ...pieces.map(([kind, length]) => [kind, (end += length) - length, length]));
}

/** Spreads labels evenly along the axis "x" or "y". */
export function axis(name, labels) {
  return h(`div.${name}`, labels.map((label) => h("span", label)));
}

/** Gives the children of a .chart: shapes in a square of 100, between labelled axes. */
export function plot(yLabels, xLabels, ...shapes) {
  const grid = svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" });
  return [axis("y", yLabels), svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, grid, ...shapes), axis("x", xLabels)];
}

/** Makes a table whose rows become cards on a narrow screen. */
export function table(columns, rows) {
  return h("table.cards", h("thead", h("tr", columns)), h("tbody", rows));
}

/** Gives parent these children. Nodes stay where they can, and with them selection, focus and scrolling. */
export function show(parent, ...children) {
  const focused = document.activeElement;
  update(parent, children.flat().filter((child) => child));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // it was moved
}

/** An element with a data-key only ever becomes one with the same key, wherever that now stands. */
function update(parent, wanted) {
  const key = (node) => node?.dataset?.key;
  wanted.forEach((next, i) => {
    const here = parent.childNodes[i];
    const old = key(next) === key(here) ? here : key(next) && [...parent.children].find((node) => key(node) === key(next));
    if (old?.nodeName !== next.nodeName) {
      parent.insertBefore(next, here);
      if (!key(here) && !key(next)) here?.remove();
      return;
    }
    if (old !== here) parent.insertBefore(old, here);
    if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== next.data) old.data = next.data;
    } else if (!old.isEqualNode(next)) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      update(old, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
