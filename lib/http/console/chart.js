// Live charts of message rates and depths, from the totals that each refresh brings.

import { brief, card, fill, h, svg } from "./dom.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {{time: number, values: number[]}} Point */
/** @typedef {{rates: Point[], depths: Point[], totals?: Point}} History */

const LONGEST_MS = 300_000;
const SHORTEST_MS = 20_000;
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [520, 190, 44, 10, 166];

/** @type {Map<string, History>} So that a chart goes on where it was when its page is left. */
const histories = new Map();

/** The next round number that divides into four. @param {number} most */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 4)));
  return unit * ([1, 2, 4, 8].find((step) => step * unit >= Math.max(most, 4)) ?? 10);
}

/** @param {number} top @param {number} spanMs */
function axes(top, spanMs) {
  const rules = [0, 1, 2, 3, 4].flatMap((step) => {
    const y = BOTTOM - ((BOTTOM - TOP) * step) / 4;
    return [
      svg("line", { x1: LEFT, x2: WIDTH, y1: y, y2: y }),
      svg("text", { x: LEFT - 8, y: y + 4, "text-anchor": "end" }, brief((top * step) / 4)),
    ];
  });
  return [
    ...rules,
    svg("text", { x: LEFT, y: HEIGHT - 4 }, `${Math.round(spanMs / 1000)} s ago`),
    svg("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
  ];
}

/** @param {string} title @param {string[]} names @param {string} unit */
function chart(title, names, unit) {
  const picture = svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });
  const legend = h("div", "legend");
  picture.ariaLabel = title;

  /** @param {Point[]} points */
  function draw(points) {
    const now = Date.now();
    while (points.length > 0 && points[0].time < now - LONGEST_MS) points.shift();
    const spanMs = Math.max(SHORTEST_MS, now - (points[0]?.time ?? now));
    const top = ceiling(Math.max(0, ...points.flatMap((point) => point.values)));
    const xs = points.map(({ time }) => WIDTH - ((now - time) / spanMs) * (WIDTH - LEFT));
    const curves = names.map((_, series) => {
      const ys = points.map(({ values }) => BOTTOM - (values[series] / top) * (BOTTOM - TOP));
      const line = xs.map((x, i) => `${x},${ys[i]}`).join(" ");
      const area = `${xs[0]},${BOTTOM} ${line} ${xs.at(-1)},${BOTTOM}`;
      const shapes = xs.length
        ? [svg("polygon", { points: area }), svg("polyline", { points: line })]
        : [];
      return svg("g", { class: `series${series}` }, ...shapes);
    });
    const latest = points.at(-1)?.values;
    fill(picture, ...axes(top, spanMs), ...curves.reverse());
    fill(
      legend,
      ...names.map((name, i) =>
        h("span", `series${i}`, name, h("b", "", latest ? brief(latest[i]) + unit : "–")),
      ),
    );
  }
  return { element: card(title, h("div", "padded", picture, legend)), draw };
}

/** @param {string} subject What tells this object's history from another's. */
export function trafficCharts(subject) {
  const rates = chart("Message rates", ["Published", "Delivered", "Acknowledged"], "/s");
  const depths = chart("Queued messages", ["Ready", "Unacknowledged", "Delayed"], "");
  const history = histories.get(subject) ?? { rates: [], depths: [] };
  histories.set(subject, history);

  /** @param {Row} stats @param {Row} depth */
  function add(stats, depth) {
    const time = Date.now();
    const values = [stats.publish, stats.deliver_get, stats.ack];
    const before = history.totals;
    if (!before || time - before.time >= 500) {
      history.totals = { time, values };
      if (before) {
        const seconds = (time - before.time) / 1000;
        history.rates.push({
          time,
          values: values.map((total, i) => Math.max(0, total - before.values[i]) / seconds),
        });
      }
    }
    history.depths.push({
      time,
      values: [depth.messages_ready, depth.messages_unacknowledged, depth.messages_delayed],
    });
    rates.draw(history.rates);
    depths.draw(history.depths);
  }
  return { element: h("div", "pair", rates.element, depths.element), add };
}
