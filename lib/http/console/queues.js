// The list of queues, and the page of one.

import { call, get, path, scoped } from "./api.js";
import { bindingsCard } from "./bindings.js";
import { trafficCharts } from "./chart.js";
import { ask, dangerButton, nameField, vhostField } from "./dialog.js";
import {
  badge,
  button,
  bytes,
  card,
  compose,
  count,
  fill,
  group,
  h,
  heading,
  linkTo,
  settings,
  tile,
} from "./dom.js";
import { messagesCard, publishButton } from "./messages.js";
import { countColumn, listing, listPage, rateColumn, vhostColumns } from "./table.js";

/** @typedef {import("./api.js").Row} Row */

/** The traits of a queue or an exchange. @param {Row} row */
export const traits = (row) =>
  group(
    row.type === "quorum" && badge("quorum"),
    ...["durable", "replicated", "exclusive", "auto_delete", "internal"].map(
      (trait) => row[trait] && badge(trait.replace("_", "-")),
    ),
    row.policy && badge(`policy: ${row.policy}`, "good"),
  );

function askForQueue() {
  /** @type {import("./dialog.js").Field[]} */
  const fields = [
    nameField(),
    vhostField(),
    { name: "type", label: "Type", choices: ["classic", "quorum"] },
    { name: "durable", label: "Durable", type: "checkbox", value: true },
    { name: "auto_delete", label: "Delete when its last consumer goes", type: "checkbox" },
    { name: "arguments", label: "Arguments", type: "json", hint: '{"x-message-ttl": 60000}' },
  ];
  ask("New queue", "Create", fields, ({ vhost, name, type, ...queue }) =>
    call("PUT", path`queues/${vhost}/${name}`, {
      ...queue,
      arguments: { "x-queue-type": type, ...queue.arguments },
    }),
  );
}

export function queuesPage() {
  const list = listing(scoped("queues"), "No queues yet.", [
    { title: "Name", sort: "name", cell: (row) => linkTo("queue", row.vhost, row.name) },
    ...vhostColumns(),
    { title: "Traits", cell: traits },
    countColumn("Ready", "messages_ready"),
    countColumn("Unacked", "messages_unacknowledged"),
    countColumn("Consumers", "consumers"),
    rateColumn("In", "publish"),
    rateColumn("Out", "deliver_get"),
  ]);
  return listPage("Queues", list, button("New queue", askForQueue, "primary"));
}

/** @param {Row} consumer */
const consumerView = (consumer) =>
  h(
    "article",
    "",
    group(
      h("b", "", consumer.consumer_tag),
      h("span", "muted", consumer.channel_details.name),
      badge(
        consumer.ack_required ? `prefetch: ${consumer.prefetch_count || "unlimited"}` : "auto-ack",
      ),
      !consumer.active && badge("standing by", "warn"),
    ),
  );

/** @param {string} vhost @param {string} name */
export function queuePage(vhost, name) {
  const queuePath = path`queues/${vhost}/${name}`;
  const [summary, tiles, consumers] = [h("div", "group"), h("div", "tiles"), h("div", "")];
  const charts = trafficCharts(queuePath);
  const known = { vhost, destination: name, destination_type: "queue" };
  const bindings = bindingsCard("Bindings", `${queuePath}/bindings`, known);

  async function refresh() {
    const queue = await get(queuePath);
    fill(
      summary,
      badge(`vhost: ${vhost}`),
      traits(queue),
      settings(queue.arguments),
      settings(queue.effective_policy_definition),
    );
    fill(
      tiles,
      tile("ready", count(queue.messages_ready)),
      tile("unacknowledged", count(queue.messages_unacknowledged)),
      tile("delayed", count(queue.messages_delayed)),
      tile("ready bytes", bytes(queue.message_bytes_ready)),
      tile("dead-lettered", count(queue.message_stats.dead_letter)),
      tile("consumers", count(queue.consumers)),
    );
    fill(
      consumers,
      ...queue.consumer_details.slice(0, 100).map(consumerView),
      !queue.consumers && h("p", "empty", "No consumers."),
    );
    charts.add(queue.message_stats, queue);
  }
  const title = heading(
    name,
    dangerButton("Purge", name, "Its ready and delayed messages will be lost.", () =>
      call("DELETE", `${queuePath}/contents`),
    ),
    dangerButton("Delete", name, "The queue and all its messages will be lost.", async () => {
      await call("DELETE", queuePath);
      location.hash = "#/queues";
    }),
    publishButton(vhost, "amq.default", name),
  );
  return compose(
    [
      title,
      summary,
      tiles,
      charts.element,
      messagesCard(queuePath),
      bindings.element,
      card("Consumers", consumers),
    ],
    { element: summary, refresh },
    bindings,
  );
}
