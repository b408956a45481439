// The routing picture. The broker itself says where a key would go; nothing is published.

import { call, get, parseJson, path, session } from "./api.js";
import { count, fill, h, heading, messageOf } from "./dom.js";
import { drawGraph } from "./graph.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {import("./graph.js").Place} Place */

/** @param {string} vhost @returns {Promise<Map<string, Place>>} By "type/name". */
async function loadPlaces(vhost) {
  /** @type {Row[][]} */
  const [exchanges, queues, bindings, policies] = await Promise.all([
    get(path`exchanges/${vhost}?columns=name,type,arguments,policy`),
    get(path`queues/${vhost}?columns=name,type`),
    get(path`bindings/${vhost}`),
    get(path`policies/${vhost}`),
  ]);
  /** @type {Map<string, Place>} */
  const places = new Map();
  for (const [type, rows] of Object.entries({ exchange: exchanges, queue: queues })) {
    for (const row of rows) {
      places.set(`${type}/${row.name}`, {
        type,
        name: row.name,
        note: `${row.type} ${type}`,
        exits: new Map(),
      });
    }
  }
  /** @param {string} source @param {string} target @param {string} key */
  function connect(source, target, key) {
    const [from, to] = [places.get(`exchange/${source}`), places.get(target)];
    if (!from || !to) return;
    if (!from.exits.has(to)) from.exits.set(to, []);
    from.exits.get(to)?.push(key);
  }
  for (const { source, destination_type, destination, routing_key } of bindings) {
    connect(source, `${destination_type}/${destination}`, routing_key);
  }
  for (const exchange of exchanges) {
    const policy = policies.find(({ name }) => name === exchange.policy);
    const alternate = { ...policy?.definition, ...exchange.arguments }["alternate-exchange"];
    if (alternate) connect(exchange.name, `exchange/${alternate}`, "(if unrouted)");
  }
  return places;
}

/**
 * Exchanges with bindings, starting with those that no other leads to.
 * @param {Map<string, Place>} places
 */
function rootsOf(places) {
  const bound = [...places.values()].filter((place) => place.name && place.exits.size > 0);
  const reached = new Set(bound.flatMap((place) => [...place.exits.keys()]));
  return bound.sort(
    (a, b) => Number(reached.has(a)) - Number(reached.has(b)) || b.exits.size - a.exits.size,
  );
}

/** @returns {import("./dom.js").View} */
export function routingPage(vhost = session.vhost || session.vhosts[0], start = "") {
  const exchange = h("select", { name: "exchange" });
  const key = h("input", { name: "key", placeholder: "orders.eu.paid", spellcheck: false });
  const headers = h("input", {
    name: "headers",
    placeholder: '{"name": "value"}',
    spellcheck: false,
  });
  const verdict = h("p", { className: "verdict", role: "status" });
  const picture = h("div", "scroll padded");
  /** @type {Map<string, Place> | undefined} */
  let places;
  let asked = 0;

  async function trace() {
    const turn = ++asked;
    const message = {
      routing_key: key.value,
      properties: { headers: parseJson(headers.value || "{}") },
    };
    /** @type {Row[]} */
    const stops = await call(
      "POST",
      path`exchanges/${vhost}/${exchange.value || "amq.default"}/trace`,
      message,
    );
    const origin = places?.get(`exchange/${exchange.value}`);
    if (turn !== asked || !places || !origin) return;
    const lit = new Set([
      origin,
      ...stops.flatMap(({ type, name }) => places?.get(`${type}/${name}`) ?? []),
    ]);
    const reached = stops.filter(({ type }) => type === "queue").length;
    const queues = reached === 1 ? "1 queue" : `${count(reached)} queues`;
    fill(
      verdict,
      reached ? `This message would reach ${queues}.` : "This message would reach no queue.",
    );
    const roots = rootsOf(places);
    fill(
      picture,
      drawGraph(
        vhost,
        roots.length > 8 || !roots.includes(origin) ? [origin, ...roots] : roots,
        lit,
      ),
    );
  }

  async function refresh() {
    if (places) return; // A picture that moved while one types would be of no use.
    places = await loadPlaces(vhost);
    const names = [...places.values()]
      .filter(({ type }) => type === "exchange")
      .map(({ name }) => name);
    const chosen = start === "amq.default" ? "" : start || rootsOf(places)[0]?.name;
    fill(
      exchange,
      ...names.map((name) => new Option(name || "(default)", name, false, name === chosen)),
    );
    await trace();
  }
  const labelled = Object.entries({ Exchange: exchange, "Routing key": key, Headers: headers });
  const controls = h(
    "div",
    "controls",
    ...labelled.map(([label, control]) => h("label", "", h("span", "", label), control)),
  );
  controls.oninput = () => trace().catch((error) => fill(verdict, messageOf(error)));
  const body = h("section", "card", controls, verdict, picture);
  return { element: h("div", "page", heading(`Routing in ${vhost}`), body), refresh };
}
