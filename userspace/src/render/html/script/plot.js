// Lines over a logarithmic axis, which follow the window's width and can be hidden.

import { button, html, svg, swatch, whenSized } from "./dom.js";

/**
 * @typedef {{x: number, y: number, text: string}} Dot
 * @typedef {{name: string, dots: Dot[], isGuide?: boolean}} Curve
 * @typedef {{at: (value: number) => number, holds: (value: number) => boolean}} Scale
 * @typedef {{left: number, right: number, top: number, bottom: number}} Area
 */

/**
 * @typedef {object} Ruler
 * @property {number[]} ticks Those that are outside the curves, or too close to another, are left out.
 * @property {(value: number) => string} spell
 * @property {boolean} [isLinear] A linear scale starts at 0.
 */

/**
 * @typedef {object} Plot
 * @property {string} label
 * @property {Curve[]} curves The first is drawn on top.
 * @property {Ruler} x
 * @property {Ruler} y
 * @property {number} height
 * @property {(x: Scale, area: Area) => SVGElement[]} [backdrop]
 */

const INKS = 6;

/** These are 1, 2 and 5 times each power of ten. */
export const ROUND_NUMBERS = Array.from({ length: 18 }, (_, power) => 10 ** (power - 1)).flatMap(
  (ten) => [ten, 2 * ten, 5 * ten],
);

/**
 * Returns a scale that holds `values` between two coordinates.
 * @type {(ruler: Ruler, values: number[], from: number, to: number) => Scale}
 */
function scaleOf({ isLinear }, values, from, to) {
  const low = isLinear ? 0 : values.reduce((a, b) => Math.min(a, b)) / 1.25;
  const high = values.reduce((a, b) => Math.max(a, b)) * (isLinear ? 1.1 : 1.25) || 1;
  /** @type {(value: number) => number} */
  const part = (value) => (isLinear ? value / high : Math.log(value / low) / Math.log(high / low));
  return {
    at: (value) => from + (to - from) * part(value),
    holds: (value) => low <= value && value <= high,
  };
}

/** @type {(ruler: Ruler, scale: Scale, pixels: number) => number[]} */
function spaced({ ticks }, scale, pixels) {
  let last = Infinity;
  return ticks.filter((value) => {
    const fits = scale.holds(value) && Math.abs(scale.at(value) - last) >= pixels;
    if (fits) last = scale.at(value);
    return fits;
  });
}

/** @type {(plot: Plot, hidden: Set<Curve>, width: number) => SVGElement} */
function drawPlot(plot, hidden, width) {
  const area = { left: 60, right: width - 24, top: 28, bottom: plot.height - 30 };
  const shown = plot.curves.filter((curve) => !hidden.has(curve));
  const all = (shown.length > 0 ? shown : plot.curves).flatMap((curve) => curve.dots);
  const x = scaleOf(
    plot.x,
    all.map((dot) => dot.x),
    area.left,
    area.right,
  );
  const y = scaleOf(
    plot.y,
    all.map((dot) => dot.y),
    area.bottom,
    area.top,
  );
  const curves = shown.map((curve) => {
    const dots = curve.dots.map((dot) =>
      svg("circle", { cx: x.at(dot.x), cy: y.at(dot.y), r: 3.5 }, svg("title", {}, dot.text)),
    );
    const points = curve.dots.map((dot) => `${x.at(dot.x)},${y.at(dot.y)}`).join(" ");
    const line = svg("polyline", { points, class: curve.isGuide ? "guide" : undefined });
    return svg("g", { class: inkOf(plot, curve) }, line, ...(curve.isGuide ? [] : dots));
  });
  return svg(
    "svg",
    { class: "curves", width, height: plot.height, role: "img", "aria-label": plot.label },
    ...spaced(plot.y, y, 24).flatMap((value) => [
      svg("path", { class: "grid", d: `M${area.left} ${y.at(value)}H${area.right}` }),
      svg(
        "text",
        { x: area.left - 8, y: y.at(value) + 4, "text-anchor": "end" },
        plot.y.spell(value),
      ),
    ]),
    ...spaced(plot.x, x, 56).map((value) =>
      svg(
        "text",
        { x: x.at(value), y: area.bottom + 20, "text-anchor": "middle" },
        plot.x.spell(value),
      ),
    ),
    ...(plot.backdrop?.(x, area) ?? []),
    ...curves.reverse(),
  );
}

/** @type {(plot: Plot, curve: Curve) => string} */
const inkOf = ({ curves }, curve) =>
  `ink${curve.isGuide ? INKS - 1 : curves.indexOf(curve) % INKS}`;

/** @type {(plot: Plot) => HTMLElement} */
export function linePlot(plot) {
  const stage = html("div", { class: "stage" });
  /** @type {Set<Curve>} */
  const hidden = new Set();
  const draw = () => stage.replaceChildren(drawPlot(plot, hidden, stage.clientWidth));
  whenSized(stage, draw);
  const switches = plot.curves.map((curve) => {
    const toggle = () => {
      if (!hidden.delete(curve)) hidden.add(curve);
      element.setAttribute("aria-pressed", String(!hidden.has(curve)));
      draw();
    };
    const element = button(swatch(inkOf(plot, curve), curve.name), toggle, {
      "aria-pressed": "true",
      title: "Hide or show",
    });
    return element;
  });
  return html("div", {}, stage, html("div", { class: "legend" }, ...switches));
}
