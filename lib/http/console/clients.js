// Connections and channels, and links to other brokers.

import { call, hasTag, path, scoped, session } from "./api.js";
import { dangerButton } from "./dialog.js";
import { badge, bytes, card, compose, group, h, heading } from "./dom.js";
import {
  actionColumn,
  countColumn,
  listCard,
  listing,
  listPage,
  rateColumn,
  textColumn,
  vhostColumns,
} from "./table.js";

/** @typedef {import("./api.js").Row} Row */

/** @param {string} state */
const stateBadge = (state) => badge(state, state === "running" ? "good" : "warn");

/** @param {import("./dom.js").Child} first @param {string | undefined} second */
const twoLines = (first, second) => h("div", "", first, h("div", "muted", second));

/** @param {string} title @param {string} field @returns {import("./table.js").Column} */
const bytesColumn = (title, field) => ({
  title,
  sort: field,
  numeric: true,
  cell: (row) => bytes(row[field]),
});

export function connectionsPage() {
  const prefix = session.vhost ? path`vhosts/${session.vhost}/` : "";
  const connections = listing(`${prefix}connections`, "Nothing is connected.", [
    { title: "Name", sort: "name", cell: (row) => twoLines(row.name, row.user_provided_name) },
    ...vhostColumns(),
    textColumn("User", "user"),
    {
      title: "State",
      cell: (row) => group(stateBadge(row.state), badge(row.protocol), row.ssl && badge("TLS")),
    },
    countColumn("Channels", "channels"),
    bytesColumn("Received", "recv_oct"),
    bytesColumn("Sent", "send_oct"),
    actionColumn((row) =>
      dangerButton(
        "Close",
        row.name,
        "What it has not acknowledged is requeued, and its exclusive queues are deleted.",
        () => call("DELETE", path`connections/${row.name}`),
      ),
    ),
  ]);
  const channels = listing(`${prefix}channels`, "No channels.", [
    textColumn("Name", "name"),
    {
      title: "Mode",
      cell: (row) =>
        group(row.confirm && badge("confirm"), row.transactional && badge("transaction")),
    },
    countColumn("Consumers", "consumer_count"),
    countColumn("Unacked", "messages_unacknowledged"),
    rateColumn("Published", "publish"),
    rateColumn("Delivered", "deliver_get"),
  ]);
  return compose(
    [heading("Connections"), listCard(connections), card("Channels", channels.element)],
    connections,
    channels,
  );
}

/** @param {Row} link @param {string} end */
const linkEnd = (link, end) =>
  twoLines(link[`${end}_queue`] ?? link[`${end}_exchange`], link[`${end}_uri`]);

/** @param {Row} link */
function linkState({ state, reason, blocked_status }) {
  if (state === "terminated") return twoLines(badge("failed", "bad"), reason);
  return stateBadge(blocked_status === "blocked" ? "blocked" : state);
}

const LINK_DELETION_NOTE = "What it has not forwarded stays at its source.";

export function linksPage() {
  const list = listing(
    scoped("shovels"),
    "No links. Define one as a parameter of the component shovel.",
    [
      textColumn("Name", "name"),
      ...vhostColumns(),
      { title: "State", sort: "state", cell: linkState },
      { title: "From", cell: (row) => linkEnd(row, "src") },
      { title: "To", cell: (row) => linkEnd(row, "dest") },
      countColumn("Forwarded", "forwarded"),
      countColumn("Pending", "pending"),
      actionColumn(
        (row) =>
          hasTag("administrator") &&
          dangerButton("Delete", row.name, LINK_DELETION_NOTE, () =>
            call("DELETE", path`shovels/vhost/${row.vhost}/${row.name}`),
          ),
      ),
    ],
  );
  return listPage("Links", list);
}
