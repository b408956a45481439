// Draws exchanges, bindings and queues from left to right.

import { path } from "./api.js";
import { count, svg } from "./dom.js";

/**
 * @typedef {object} Place An exchange or a queue.
 * @property {string} type
 * @property {string} name
 * @property {string} note
 * @property {Map<Place, string[]>} exits Where it leads, and by which keys.
 */

const [BOX_WIDTH, BOX_HEIGHT, COLUMN_STEP, ROW_STEP] = [190, 46, 390, 62];
const PLACES_MAX = 80;

/** @param {string} text @param {number} most */
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/**
 * Walks outwards from each root in turn, which keeps related places together.
 * @param {Place[]} roots @returns {Map<Place, number>} Each place's distance from its root.
 */
function walk(roots) {
  const depths = new Map();
  for (const root of roots) {
    const pending = depths.has(root) ? [] : [root];
    if (pending.length) depths.set(root, 0);
    for (const place of pending) {
      for (const next of place.exits.keys()) {
        if (!depths.has(next)) {
          depths.set(next, depths.get(place) + 1);
          pending.push(next);
        }
      }
    }
  }
  return depths;
}

/** @param {Map<Place, number>} depths @param {Set<Place>} lit */
function arrange(depths, lit) {
  const all = [...depths.keys()];
  const kept = new Set([...lit, ...all.filter((place) => !lit.has(place))].slice(0, PLACES_MAX));
  const shown = all.filter((place) => kept.has(place));
  const last =
    1 +
    Math.max(0, ...shown.map((place) => (place.type === "queue" ? 0 : (depths.get(place) ?? 0))));
  const columns = Array.from({ length: last + 1 }, () => /** @type {Place[]} */ ([]));
  for (const place of shown)
    columns[place.type === "queue" ? last : (depths.get(place) ?? 0)].push(place);

  // From the right, each exchange sits level with the middle of what it leads to, if there is room.
  /** @type {Map<Place, {x: number, y: number}>} */
  const spots = new Map();
  for (let column = last; column >= 0; column--) {
    const wishes = columns[column].map((place) => {
      const ys = [...place.exits.keys()].flatMap((next) => spots.get(next)?.y ?? []);
      return { place, y: ys.length ? (Math.min(...ys) + Math.max(...ys)) / 2 : 0 };
    });
    let free = 0;
    for (const { place, y } of wishes.sort((a, b) => a.y - b.y)) {
      spots.set(place, { x: column * COLUMN_STEP, y: Math.max(free, y) });
      free = Math.max(free, y) + ROW_STEP;
    }
  }
  return spots;
}

/**
 * @param {{x: number, y: number}} from
 * @param {{x: number, y: number}} to
 * @param {string[]} keys
 * @param {string} state
 */
function edge(from, to, keys, state) {
  const [x1, y1, x2, y2] = [
    from.x + BOX_WIDTH,
    from.y + BOX_HEIGHT / 2,
    to.x,
    to.y + BOX_HEIGHT / 2,
  ];
  const bend = x1 + (COLUMN_STEP - BOX_WIDTH) / 2;
  const d = `M${x1} ${y1} C${(x1 + bend) / 2} ${y1} ${(x1 + bend) / 2} ${y2} ${bend} ${y2} H${x2}`;
  const label = keys.filter(Boolean).join(", ");
  return svg(
    "g",
    { class: `edge ${state}` },
    svg("title", {}, label),
    svg("path", { d }),
    svg("text", { x: x2 - 8, y: y2 - 6, "text-anchor": "end" }, shorten(label, 18)),
  );
}

/**
 * @param {string} vhost
 * @param {Place} place
 * @param {{x: number, y: number}} spot
 * @param {boolean} isLit
 */
function box(vhost, { type, name, note }, { x, y }, isLit) {
  const href = path`#/${type}/${vhost}/${name || "amq.default"}`;
  return svg(
    "a",
    { href, class: `place ${type} ${isLit ? "lit" : ""}` },
    svg("title", {}, name),
    svg("rect", {
      x,
      y,
      width: BOX_WIDTH,
      height: BOX_HEIGHT,
      rx: type === "queue" ? 6 : BOX_HEIGHT / 2,
    }),
    svg("text", { x: x + 20, y: y + 20 }, shorten(name || "(default)", 22)),
    svg("text", { x: x + 20, y: y + 36, class: "note" }, note),
  );
}

/** @param {string} vhost @param {Place[]} roots @param {Set<Place>} lit */
export function drawGraph(vhost, roots, lit) {
  const depths = walk(roots);
  const spots = arrange(depths, lit);
  const edges = [...spots].flatMap(([place, from]) =>
    [...spots].flatMap(([next, to]) => {
      const keys = place.exits.get(next);
      if (!keys) return [];
      // A trace names places. Where two lit exchanges lead to one, either may have been the way.
      const isLit = lit.has(place) && lit.has(next);
      const hasRival = isLit && [...lit].some((other) => other !== place && other.exits.has(next));
      return edge(from, to, keys, isLit ? `lit ${hasRival ? "perhaps" : ""}` : "");
    }),
  );
  edges.sort((a, b) => Number(a.classList.contains("lit")) - Number(b.classList.contains("lit")));
  const boxes = [...spots].map(([place, spot]) => box(vhost, place, spot, lit.has(place)));
  const width = Math.max(...[...spots.values()].map(({ x }) => x)) + BOX_WIDTH + 8;
  const height = Math.max(...[...spots.values()].map(({ y }) => y)) + ROW_STEP + 24;
  const hidden = depths.size - spots.size;
  const footnote =
    hidden > 0 &&
    svg("text", { y: height - 12, class: "note" }, `${count(hidden)} more are not drawn.`);
  return svg(
    "svg",
    { class: "graph", width, height, viewBox: `-4 -4 ${width} ${height}` },
    ...edges,
    ...boxes,
    footnote,
  );
}
