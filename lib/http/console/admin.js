// Policies, users with their permissions, and vhosts.

import { call, hasTag, loadSession, path, scoped } from "./api.js";
import { ask, dangerButton, nameField, vhostField } from "./dialog.js";
import { badge, button, bytes, card, compose, group, h, heading, settings } from "./dom.js";
import {
  actionColumn,
  countColumn,
  listCard,
  listing,
  listPage,
  textColumn,
  vhostColumns,
} from "./table.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {import("./dialog.js").Field} Field */

const TARGETS = ["all", "queues", "classic_queues", "quorum_queues", "exchanges"];
const RIGHTS = ["configure", "write", "read"];

/** @param {string} title @param {string} field @returns {import("./table.js").Column} */
const patternColumn = (title, field) => ({ title, cell: (row) => h("code", "", row[field]) });

/** @type {import("./table.js").Column} */
const tagsColumn = {
  title: "Tags",
  cell: (row) => group(...row.tags.map((/** @type {string} */ tag) => badge(tag))),
};

/** @param {Row} policy */
function askForPolicy(policy) {
  /** @type {Field[]} */
  const fields = [
    ...(policy.name ? [] : [nameField(), vhostField()]),
    { name: "pattern", label: "Names that match", hint: "^orders\\.", value: policy.pattern },
    { name: "apply-to", label: "Apply to", choices: TARGETS, value: policy["apply-to"] },
    { name: "priority", label: "Priority", type: "number", hint: "0", value: policy.priority },
    {
      name: "definition",
      label: "Definition",
      type: "json",
      hint: '{"max-length": 10000}',
      value: policy.definition,
    },
  ];
  ask(policy.name ? `Edit ${policy.name}` : "New policy", "Save", fields, (values) => {
    const { vhost, name, ...body } = { ...policy, ...values };
    return call("PUT", path`policies/${vhost}/${name}`, body);
  });
}

export function policiesPage() {
  const mayEdit = hasTag("policymaker");
  const list = listing(scoped("policies"), "No policies.", [
    textColumn("Name", "name"),
    ...vhostColumns(),
    patternColumn("Pattern", "pattern"),
    textColumn("Applies to", "apply-to"),
    { title: "Definition", cell: (row) => settings(row.definition) },
    countColumn("Priority", "priority"),
    actionColumn(
      (row) =>
        mayEdit &&
        group(
          button("Edit", () => askForPolicy(row)),
          dangerButton("Delete", row.name, "What it matches will lose its settings.", () =>
            call("DELETE", path`policies/${row.vhost}/${row.name}`),
          ),
        ),
    ),
  ]);
  const add = mayEdit && button("New policy", () => askForPolicy({}), "primary");
  return listPage("Policies", list, add);
}

/** @param {Row} user */
function askForUser(user) {
  /** @type {Field[]} */
  const fields = [
    ...(user.name ? [] : [nameField()]),
    {
      name: "password",
      label: "Password",
      type: "password",
      required: !user.name,
      hint: user.name && "Unchanged",
    },
    {
      name: "tags",
      label: "Tags",
      hint: "management, policymaker, monitoring, administrator",
      value: user.tags?.join(", "),
    },
  ];
  ask(
    user.name ? `Edit ${user.name}` : "New user",
    "Save",
    fields,
    ({ name = user.name, password, tags }) =>
      call("PUT", path`users/${name}`, {
        tags,
        ...(password
          ? { password }
          : {
              password_hash: user.password_hash,
              hashing_algorithm: user.hashing_algorithm,
            }),
      }),
  );
}

/** @param {Row} permission At least its user. */
function askForPermission(permission) {
  const patterns = RIGHTS.map((name) => ({
    name,
    label: `May ${name} what matches`,
    value: permission[name] ?? ".*",
  }));
  const fields = [...(permission.vhost ? [] : [vhostField()]), ...patterns];
  ask(
    `Permissions of ${permission.user}`,
    "Save",
    fields,
    ({ vhost = permission.vhost, ...rights }) =>
      call("PUT", path`permissions/${vhost}/${permission.user}`, rights),
  );
}

export function usersPage() {
  const users = listing("users", "No users.", [
    textColumn("Name", "name"),
    tagsColumn,
    actionColumn((row) =>
      group(
        button("Permit", () => askForPermission({ user: row.name })),
        button("Edit", () => askForUser(row)),
        dangerButton("Delete", row.name, "Their connections will be closed.", () =>
          call("DELETE", path`users/${row.name}`),
        ),
      ),
    ),
  ]);
  const permissions = listing("permissions", "Nobody has any.", [
    textColumn("User", "user"),
    textColumn("Vhost", "vhost"),
    ...RIGHTS.map((right) => patternColumn(right, right)),
    actionColumn((row) =>
      group(
        button("Edit", () => askForPermission(row)),
        dangerButton(
          "Revoke",
          `${row.user} in ${row.vhost}`,
          "Their connections to it will be closed.",
          () => call("DELETE", path`permissions/${row.vhost}/${row.user}`),
        ),
      ),
    ),
  ]);
  const title = heading(
    "Users",
    button("New user", () => askForUser({}), "primary"),
  );
  return compose(
    [title, listCard(users), card("Permissions", permissions.element)],
    users,
    permissions,
  );
}

function askForVhost() {
  ask(
    "New vhost",
    "Create",
    [nameField(), { name: "description", label: "Description" }],
    (values) => call("PUT", path`vhosts/${values.name}`, values).then(loadSession),
  );
}

export function vhostsPage() {
  const list = listing("vhosts", "No vhosts.", [
    textColumn("Name", "name"),
    textColumn("Description", "description"),
    tagsColumn,
    countColumn("Messages", "messages"),
    { title: "Memory", sort: "memory", numeric: true, cell: (row) => bytes(row.memory) },
    actionColumn((row) =>
      dangerButton(
        "Delete",
        row.name,
        "Every queue, message and exchange in it will be lost.",
        () => call("DELETE", path`vhosts/${row.name}`).then(loadSession),
      ),
    ),
  ]);
  return listPage("Vhosts", list, button("New vhost", askForVhost, "primary"));
}
