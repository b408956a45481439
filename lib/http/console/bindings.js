// The bindings of one queue or exchange.

import { call, path } from "./api.js";
import { ask, dangerButton } from "./dialog.js";
import { button, card, group, h, linkTo, settings } from "./dom.js";
import { actionColumn, listing } from "./table.js";

/** @typedef {import("./api.js").Row} Row */

/** @param {Row} binding */
const pathOf = ({ vhost, source, destination_type, destination }) =>
  path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;

/** @param {Row} binding */
const unbindButton = (binding) =>
  dangerButton(
    "Unbind",
    `${binding.destination} from ${binding.source}`,
    "Messages will no longer take this path.",
    () => call("DELETE", pathOf(binding) + path`/${binding.properties_key}`),
  );

/** @param {Row} known The vhost, and the end that the page is about. */
function askToBind(known) {
  /** @type {import("./dialog.js").Field[]} */
  const fields = [
    { name: "source", label: "From exchange", required: true },
    { name: "destination_type", label: "To", choices: ["queue", "exchange"] },
    { name: "destination", label: "Named", required: true },
    { name: "routing_key", label: "Routing key" },
    { name: "arguments", label: "Arguments", type: "json", hint: '{"x-match": "any"}' },
  ];
  const missing = fields.filter(({ name }) => !(name in known));
  ask("Add a binding", "Bind", missing, (values) =>
    call("POST", pathOf({ ...known, ...values }), values),
  );
}

/**
 * @param {string} title
 * @param {string} source
 * @param {Row} known
 * @returns {import("./dom.js").View}
 */
export function bindingsCard(title, source, known) {
  const list = listing(source, "No bindings.", [
    { title: "From", cell: (row) => linkTo("exchange", row.vhost, row.source) },
    {
      title: "Routing key",
      cell: (row) => group(h("code", "", row.routing_key), settings(row.arguments)),
    },
    { title: "To", cell: (row) => linkTo(row.destination_type, row.vhost, row.destination) },
    actionColumn((row) => row.source && unbindButton(row)),
  ]);
  return {
    element: card(
      title,
      list.element,
      button("Bind", () => askToBind(known)),
    ),
    refresh: () => list.refresh(),
  };
}
