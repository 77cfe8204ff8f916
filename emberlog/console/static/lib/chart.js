// Charts over time. The SVG stretches to its box, so the labels are HTML beside it.

import { fill, h, svg } from "./dom.js";
import { clock, compact, count, sum } from "./format.js";

const HEIGHT = 100;
// Where each chart was last pointed at, as a share of its width, so that its tooltip outlasts new data.
const pointed = new Map();

/**
 * `bars` are stacked, and `line` is drawn over them. Each is { label, colour, values }, with a value for each step.
 */
export function chart({ label, start, step, bars = [], line, unit = count }) {
  const series = [...bars, line].filter(Boolean);
  const width = series[0].values.length;
  const stacks = series[0].values.map((_, at) => sum(bars.map((each) => each.values[at])));
  const top = roundUp(Math.max(...stacks, ...(line?.values ?? [])));
  const y = (value) => HEIGHT * (1 - value / top);
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    [0, 0.5, 1].map((share) => svg("path.grid", { d: `M0 ${HEIGHT * share}H${width}` })),
    stacked(bars, width, y),
    line && curve(line, y, !bars.length),
  );
  const time = (at) => (step < 60_000 ? clock(start + at * step) : clock(start + at * step).slice(0, 5));
  const describe = (at) => [
    h("strong", time(at)),
    series.map((each) => h("div", swatch(each.colour), h("span", each.label), h("b", unit(each.values[at])))),
  ];
  return h(
    "div.chart",
    h(
      "div.y-axis",
      [top, top / 2, 0].map((value) => h("span", compact(value))),
    ),
    plot(label, picture, width, describe),
    h(
      "div.x-axis",
      [0, width / 2, width].map((at) => h("span", time(at))),
    ),
  );
}

export const swatch = (colour) => h(`i.swatch.${colour}`);
export const legend = (series) =>
  h(
    "div.legend",
    series.map((each) => h("span", swatch(each.colour), each.label)),
  );

function stacked(bars, width, y) {
  const floors = Array(width).fill(0);
  return bars.map(({ colour, values }) => {
    const boxes = values.map((value, at) => {
      const floor = floors[at];
      floors[at] += value;
      return value ? `M${at + 0.12} ${y(floor)}V${y(floor + value)}h0.76V${y(floor)}z` : "";
    });
    return svg(`path.bars.${colour}`, { d: boxes.join("") });
  });
}

function curve({ colour, values }, y, isFilled) {
  const points = values.map((value, at) => `${at + 0.5} ${y(value ?? 0)}`).join("L");
  return [
    isFilled && svg(`path.area.${colour}`, { d: `M0.5 ${HEIGHT}L${points}V${HEIGHT}z` }),
    svg(`path.line.${colour}`, { d: `M${points}` }),
  ];
}

/** Shows a step's values under the pointer, or as the arrow keys move. */
function plot(label, picture, width, describe) {
  const [cursor, tip] = [h("div.cursor"), h("div.tip", { role: "status" })];
  let current = Math.floor((pointed.get(label) ?? 1) * width);
  function point(at) {
    current = Math.min(Math.max(at, 0), width - 1);
    const share = (100 * (current + 0.5)) / width;
    pointed.set(label, share / 100);
    cursor.style.left = `${share}%`;
    Object.assign(tip.style, share < 50 ? { left: `${share}%`, right: "" } : { left: "", right: `${100 - share}%` });
    fill(tip, describe(current));
  }
  function onpointermove(event) {
    const box = picture.getBoundingClientRect();
    point(Math.floor((width * (event.clientX - box.left)) / box.width));
  }
  const onkeydown = (event) => point(current + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0));
  const attributes = { tabindex: 0, role: "group", "aria-label": `${label}. The arrow keys read its values.` };
  point(current);
  return h("div.plot", { ...attributes, onpointermove, onkeydown }, picture, cursor, tip);
}

/** To a number whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 0.2)));
  return [1, 2, 3, 4, 6, 8, 10].map((factor) => factor * power).find((top) => top >= (value || 2)) ?? 2;
}
