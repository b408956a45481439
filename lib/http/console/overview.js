// The broker at a glance, and its definitions.

import { call, get, hasTag, loadSession, scoped, session } from "./api.js";
import { trafficCharts } from "./chart.js";
import { ask } from "./dialog.js";
import {
  badge,
  button,
  bytes,
  card,
  count,
  fill,
  group,
  h,
  heading,
  messageOf,
  tile,
  toast,
} from "./dom.js";

/** @typedef {import("./api.js").Row} Row */

async function exportDefinitions() {
  const text = JSON.stringify(await get(scoped("definitions")), null, 2);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  h("a", { href, download: "definitions.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {HTMLElement} report */
function importDefinitions(report) {
  const title = session.vhost ? `Import into ${session.vhost}` : "Import definitions";
  ask(
    title,
    "Import",
    [{ name: "file", label: "File", type: "file", required: true }],
    async ({ file }) => {
      const { warnings = [] } = await call("POST", scoped("definitions"), file);
      fill(report, ...warnings.map((/** @type {string} */ warning) => h("div", "", warning)));
      await loadSession();
      return warnings.length ? "Imported, with warnings" : "Imported";
    },
  );
}

/** @param {number} ms */
function duration(ms) {
  const minutes = Math.floor(ms / 60_000);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  return minutes ? `${hours} h ${minutes % 60} min` : `${Math.floor(ms / 1000)} s`;
}

/**
 * @param {Row} overview
 * @param {Row | undefined} node
 * @returns {[string, import("./dom.js").Child][]}
 */
function factsOf(overview, node) {
  const listeners = overview.listeners.map((/** @type {Row} */ { protocol, ip_address, port }) =>
    badge(`${protocol} ${ip_address}${port ? `:${port}` : ""}`),
  );
  /** @type {[string, import("./dom.js").Child][]} */
  const facts = [
    ["Node", `${overview.node}, version ${overview.product_version}`],
    ["Listeners", group(...listeners)],
  ];
  if (!node) return facts;
  const limit = Number(JSON.stringify(node.mem_limit)); // It may be too large to be a number yet.
  const meter = h("progress", { max: limit, value: node.mem_used });
  const memory = `${bytes(node.mem_used)} of ${bytes(limit)}`;
  const storage =
    node.type === "disc" ? bytes(node.storage_used) : "None: nothing survives a restart";
  return facts.concat([
    ["Up for", duration(node.uptime)],
    ["Memory", group(meter, memory, node.mem_alarm && badge("publishers are waiting", "bad"))],
    [
      "Storage",
      group(
        storage,
        node.replicated && badge("replicated", "good"),
        node.disk_free_alarm && badge("full or failing", "bad"),
      ),
    ],
  ]);
}

/** @returns {import("./dom.js").View} */
export function overviewPage() {
  const tiles = h("div", "tiles");
  const charts = trafficCharts(`overview/${session.name}`);
  const facts = h("dl", "");
  const report = h("div", "problem");
  const actions = hasTag("administrator")
    ? [
        button("Import definitions", () => importDefinitions(report)),
        button("Export definitions", () =>
          exportDefinitions().catch((error) => toast(messageOf(error))),
        ),
      ]
    : [];

  async function refresh() {
    const [overview, [node]] = await Promise.all([
      get("overview"),
      hasTag("monitoring") ? get("nodes") : [],
    ]);
    const totals = { ...overview.object_totals, messages: overview.queue_totals.messages };
    const kinds = ["messages", "queues", "exchanges", "consumers", "channels", "connections"];
    fill(tiles, ...kinds.map((kind) => tile(kind, count(totals[kind]))));
    charts.add(overview.message_stats, overview.queue_totals);
    fill(
      facts,
      ...factsOf(overview, node).flatMap(([name, value]) => [
        h("dt", "", name),
        h("dd", "", value),
      ]),
    );
  }
  const parts = [
    heading("Overview", ...actions),
    report,
    tiles,
    charts.element,
    card("Broker", facts),
  ];
  return { element: h("div", "page", ...parts), refresh };
}
