// The list of exchanges, and the page of one.

import { call, get, path, scoped } from "./api.js";
import { bindingsCard } from "./bindings.js";
import { ask, dangerButton, nameField, vhostField } from "./dialog.js";
import {
  badge,
  button,
  compose,
  count,
  fill,
  h,
  heading,
  linkTo,
  rate,
  settings,
  tile,
} from "./dom.js";
import { publishButton } from "./messages.js";
import { traits } from "./queues.js";
import { listing, listPage, rateColumn, textColumn, vhostColumns } from "./table.js";

const TYPES = ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message"];

function askForExchange() {
  /** @type {import("./dialog.js").Field[]} */
  const fields = [
    nameField(),
    vhostField(),
    { name: "type", label: "Type", choices: TYPES },
    { name: "durable", label: "Durable", type: "checkbox", value: true },
    { name: "auto_delete", label: "Delete when its last binding goes", type: "checkbox" },
    { name: "internal", label: "Internal", type: "checkbox" },
    {
      name: "arguments",
      label: "Arguments",
      type: "json",
      hint: '{"alternate-exchange": "unrouted"}',
    },
  ];
  ask("New exchange", "Create", fields, (values) =>
    call("PUT", path`exchanges/${values.vhost}/${values.name}`, values),
  );
}

export function exchangesPage() {
  const list = listing(scoped("exchanges"), "No exchanges.", [
    { title: "Name", sort: "name", cell: (row) => linkTo("exchange", row.vhost, row.name) },
    ...vhostColumns(),
    textColumn("Type", "type"),
    { title: "Traits", cell: traits },
    rateColumn("In", "publish_in"),
    rateColumn("Out", "publish_out"),
  ]);
  return listPage("Exchanges", list, button("New exchange", askForExchange, "primary"));
}

/** @param {string} vhost @param {string} name */
export function exchangePage(vhost, name) {
  const exchangePath = path`exchanges/${vhost}/${name}`;
  const [summary, tiles] = [h("div", "group"), h("div", "tiles")];
  const asDestination = { vhost, destination: name, destination_type: "exchange" };
  const bindings =
    name === "amq.default"
      ? []
      : [
          bindingsCard("Routes to", `${exchangePath}/bindings/source`, { vhost, source: name }),
          bindingsCard("Receives from", `${exchangePath}/bindings/destination`, asDestination),
        ];

  async function refresh() {
    const exchange = await get(exchangePath);
    const stats = exchange.message_stats;
    fill(
      summary,
      badge(`vhost: ${vhost}`),
      badge(exchange.type),
      traits(exchange),
      settings(exchange.arguments),
    );
    fill(
      tiles,
      tile("published", count(stats.publish_in)),
      tile("rate in", rate(stats.publish_in_details)),
      tile("copies routed", count(stats.publish_out)),
      tile("rate out", rate(stats.publish_out_details)),
    );
  }
  const title = heading(
    name,
    !name.startsWith("amq.") &&
      dangerButton("Delete", name, "Its bindings will go with it.", async () => {
        await call("DELETE", exchangePath);
        location.hash = "#/exchanges";
      }),
    button("Trace a key", () => (location.hash = path`#/routing/${vhost}/${name}`)),
    publishButton(vhost, name),
  );
  return compose(
    [title, summary, tiles, ...bindings.map((view) => view.element)],
    { element: summary, refresh },
    ...bindings,
  );
}
