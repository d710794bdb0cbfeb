// Records over time, as stacked bars.

import { badge, h, number, sum } from "./ui.js";

const SERIES = [
  { name: "archived", tone: "good", actions: ["archive"] },
  { name: "restored", tone: "busy", actions: ["restore"] },
  { name: "destroyed", tone: "warn", actions: ["destroy", "erase", "purge"] },
];
const BARS = 60;

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The least even, round number that is not below `most`.
function roundUp(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 10)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= most);
}

// `minutes` is from /throughput, and each bar stands for `minutesPerBar` of them.
export function chart(minutes, minutesPerBar, now) {
  const width = minutesPerBar * 60_000;
  const start = (Math.floor(now / width) + 1 - BARS) * width;
  const clock = (bar) => new Date(start + bar * width).toLocaleTimeString([], { timeStyle: "short" });
  const inBar = Map.groupBy(minutes, (minute) => Math.floor((Date.parse(minute.time) - start) / width));
  const bars = Array.from({ length: BARS }, (_, bar) =>
    SERIES.map(({ actions }) => sum((inBar.get(bar) ?? []).filter((minute) => actions.includes(minute.action)))),
  );
  const add = (counts) => counts.reduce((a, b) => a + b, 0);
  const top = roundUp(Math.max(...bars.map(add)));

  const shapes = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: BARS, y1: y, y2: y }));
  bars.forEach((counts, bar) => {
    let y = 100;
    counts.forEach((records, at) => {
      if (!records) return;
      const height = Math.max((100 * records) / top, 1);
      const title = svg("title", {}, `${clock(bar)}: ${number(records)} ${SERIES[at].name}`);
      shapes.push(svg("rect", { class: SERIES[at].tone, x: bar + 0.12, width: 0.76, y: (y -= height), height }, title));
    });
  });
  const totals = SERIES.map(({ name }, at) => `${number(add(bars.map((counts) => counts[at])))} ${name}`);
  const frame = { viewBox: `0 0 ${BARS} 100`, preserveAspectRatio: "none", role: "img", "aria-label": totals.join() };
  return [
    h(
      "div.chart",
      h("div.scale", [top, top / 2, 0].map((records) => h("span", number(records)))),
      svg("svg", frame, ...shapes),
      h("div.times", [0, 15, 30, 45, 60].map((bar) => h("span", clock(bar)))),
    ),
    h("div.row", totals.map((text, at) => badge(text, SERIES[at].tone))),
  ];
}
