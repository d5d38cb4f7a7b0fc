// Building the page. Text enters it only as text nodes, so nobody's text can become markup.

/** `el("a.link", {href, onclick}, "text", child, [more])`. Null and false are left out. */
export function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, content);
}

export function fill(node, ...content) {
  node.replaceChildren(...content.flat(Infinity).filter((part) => part === 0 || part));
  return node;
}

const shown = new WeakMap();

/** Fill a node only when `state` has changed, so that focus and selection survive updates. */
export function refill(node, state, content) {
  const key = JSON.stringify(state);
  if (shown.get(node) !== key) fill(node, content());
  shown.set(node, key);
}

export function table(headings, rows, empty) {
  if (!rows.length) return el("p.quiet", empty);
  const cells = (row) =>
    row.map((cell, i) => el("td", { "data-label": headings[i] }, el("span", cell)));
  return el(
    "table",
    el(
      "thead",
      el(
        "tr",
        headings.map((text) => el("th", { scope: "col" }, text)),
      ),
    ),
    el(
      "tbody",
      rows.map((row) => el("tr", cells(row))),
    ),
  );
}

export const card = (title, ...content) => el("section.card", title && el("h2", title), ...content);

export const facts = (pairs) =>
  el(
    "dl.facts",
    pairs
      .filter((pair) => pair?.[1])
      .map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );

const SHIELD = "M12 3l7.5 3v5.5c0 4.5-3 8-7.5 9.5c-4.5-1.5-7.5-5-7.5-9.5V6z";
const RING = "M12 3.5a8.5 8.5 0 1 0 .01 0";
const SPEAKER = "M4 9.5h3.5L12 5.5v13l-4.5-4H4z";
const ICONS = {
  physiological:
    "M12 20C5 15 3.5 11.5 3.5 9a4.4 4.4 0 0 1 8.5-1.5A4.4 4.4 0 0 1 20.5 9c0 2.5-1.5 6-8.5 11z",
  predictive: `${RING}M12 7.5V12l3 2`,
  technical: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  integrity: `${SHIELD}M9.5 9.5l5 5M14.5 9.5l-5 5`,
  consistent: `${SHIELD}M8.7 12l2.4 2.4l4.2-4.6`,
  cannot_judge: `${SHIELD}M10 10a2 2 0 1 1 2 2v1M12 16v.01`,
  enrolling: "M7 4h10M7 20h10M8 4c0 6 8 10 8 16M16 4c0 6-8 10-8 16",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  unknown: "M9 9a3 3 0 1 1 3 3v2M12 18v.01",
  pause: "M9 5v14M15 5v14",
  arrow: "M4 12h15M13 6l6 6l-6 6",
  arrows: "M3 12h10M8 6l6 6l-6 6M14.5 6l6 6l-6 6",
  sound: `${SPEAKER}M15.5 9a4 4 0 0 1 0 6M18 6.5a7.5 7.5 0 0 1 0 11`,
  muted: `${SPEAKER}M16 9.5l5 5M21 9.5l-5 5`,
  warning: "M12 4l9.5 16h-19zM12 10v4.5M12 17.5v.01",
  theme: `${RING}M12 3.5v17M12 8h7M12 12h8M12 16h7`,
  logo: "M2 13h5l2.5-8l4.5 15l2.5-7H22",
};
ICONS.manipulated = ICONS.integrity;

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
