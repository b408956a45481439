// Publishing, and looking at what a queue holds.

import { call, path } from "./api.js";
import { ask } from "./dialog.js";
import { badge, button, bytes, card, fill, group, h, messageOf, settings } from "./dom.js";

/** @typedef {import("./api.js").Row} Row */

const PEEK_COUNT = 20;
const PEEK_BYTES = 20_000;

/** @param {string} vhost @param {string} exchange @param {string} [queue] Sets the routing key. */
export function publishButton(vhost, exchange, queue) {
  /** @type {import("./dialog.js").Field[]} */
  const fields = [
    { name: "key", label: "Routing key" },
    { name: "payload", label: "Body", type: "lines" },
    { name: "headers", label: "Headers", type: "json", hint: '{"name": "value"}' },
    { name: "persistent", label: "Persistent", type: "checkbox", value: true },
  ];
  /** @param {Row} values */
  async function publish({ key = queue, payload, headers, persistent }) {
    const properties = {
      delivery_mode: persistent ? 2 : 1,
      headers: Object.keys(headers).length ? headers : null,
    };
    const message = { routing_key: key, payload, payload_encoding: "string", properties };
    const { routed } = await call("POST", path`exchanges/${vhost}/${exchange}/publish`, message);
    if (!routed) throw new Error("No queue is bound for this message, so it was not kept.");
    return "Published";
  }
  const shown = fields.slice(queue === undefined ? 0 : 1);
  return button(
    "Publish",
    () => ask(`Publish to ${queue ?? exchange}`, "Publish", shown, publish),
    "primary",
  );
}

/** @param {Row} message */
function messageView({
  exchange,
  routing_key,
  properties,
  payload,
  payload_bytes,
  payload_encoding,
  redelivered,
}) {
  const { headers, ...others } = properties;
  const summary = group(
    h("b", "", `${exchange || "(default)"} → ${routing_key}`),
    h("span", "muted", bytes(payload_bytes)),
    redelivered && badge("redelivered", "warn"),
    payload_encoding === "base64" && badge("shown as base64", "warn"),
    payload_bytes > PEEK_BYTES && badge("cut short", "warn"),
    settings(others),
    settings(headers),
  );
  return h("article", "", summary, h("pre", "", payload));
}

/** @param {string} queuePath */
export function messagesCard(queuePath) {
  const list = h(
    "div",
    "",
    h("p", "empty", `Peek shows the first ${PEEK_COUNT} ready messages, and changes nothing.`),
  );

  async function peek() {
    try {
      const messages = await call("POST", `${queuePath}/peek`, {
        count: PEEK_COUNT,
        truncate: PEEK_BYTES,
      });
      fill(
        list,
        ...messages.map(messageView),
        messages.length === 0 && h("p", "empty", "No message is ready."),
      );
    } catch (error) {
      fill(list, h("p", "problem", messageOf(error)));
    }
  }
  /** @param {Row} values */
  async function redrive(values) {
    const { moved } = await call("POST", `${queuePath}/redrive`, values);
    return `Moved ${moved} back`;
  }
  const askToRedrive = () =>
    ask(
      "Redrive dead letters?",
      "Redrive",
      [{ name: "count", label: "At most", type: "number", hint: "All" }],
      redrive,
      "Each goes back to the queue in which it died. Other messages stay here.",
    );
  return card("Messages", list, button("Redrive", askToRedrive), button("Peek", peek));
}
