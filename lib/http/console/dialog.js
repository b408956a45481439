// Forms and confirmations. A dialog stays open, with the server's reason, until its action works.

import { parseJson, session } from "./api.js";
import { button, fill, group, h, messageOf, toast } from "./dom.js";

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {"text" | "password" | "number" | "checkbox" | "file" | "lines" | "json"} [type]
 * @property {string[]} [choices]
 * @property {any} [value]
 * @property {string} [hint]
 * @property {boolean} [required]
 */

/** @param {Field} field */
function controlFor({ name, type = "text", choices, value, hint = "", required = false }) {
  if (choices) {
    const options = choices.map((text) => new Option(text, text, false, text === value));
    return h("select", { name }, ...options);
  }
  const common = { name, required, placeholder: hint, spellcheck: false };
  if (type === "json" || type === "lines") {
    return h("textarea", {
      ...common,
      rows: 4,
      value: value ? JSON.stringify(value, null, 2) : "",
    });
  }
  const initial = type === "checkbox" ? { checked: Boolean(value) } : { value: value ?? "" };
  return h("input", { ...common, ...initial, type });
}

/** @param {Field} field @param {any} control */
function valueOf(field, control) {
  if (field.type === "checkbox") return control.checked;
  if (field.type === "file") return control.files[0];
  if (field.type === "number") return control.value === "" ? undefined : Number(control.value);
  if (field.type !== "json") return control.value;
  try {
    return parseJson(control.value.trim() || "{}");
  } catch (cause) {
    throw new Error(`${field.label}: ${messageOf(cause)}`, { cause });
  }
}

/**
 * @param {Field[]} fields @param {HTMLElement} buttons
 * @param {(values: Record<string, any>) => Promise<unknown>} act
 */
export function form(fields, buttons, act) {
  const controls = fields.map(controlFor);
  const labels = fields.map((field, i) =>
    h("label", field.type ?? "", h("span", "", field.label), controls[i]),
  );
  const problem = h("p", { className: "problem", role: "alert" });
  const element = h("form", "", ...labels, problem, buttons);
  let busy = false;
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await act(
        Object.fromEntries(fields.map((field, i) => [field.name, valueOf(field, controls[i])])),
      );
    } catch (error) {
      fill(problem, messageOf(error));
    }
    busy = false;
  };
  return element;
}

/**
 * @param {string} title @param {string} verb @param {Field[]} fields
 * @param {(values: Record<string, any>) => Promise<unknown>} act A string result is announced.
 * @param {string} [warning] Marks the action as destructive.
 */
export function ask(title, verb, fields, act, warning) {
  const dialog = h("dialog", { onclose: () => dialog.remove() });
  const buttons = group(
    button("Cancel", () => dialog.close()),
    h("button", warning ? "danger solid" : "primary", verb),
  );
  const body = form(fields, buttons, async (values) => {
    const outcome = await act(values);
    dialog.close();
    if (typeof outcome === "string") toast(outcome);
    dispatchEvent(new Event("changed"));
  });
  fill(dialog, h("h2", "", title), warning && h("p", "", warning), body);
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * A button that asks before it acts.
 * @param {string} verb @param {string} subject @param {string} warning
 * @param {() => Promise<unknown>} act
 */
export const dangerButton = (verb, subject, warning, act) =>
  button(verb, () => ask(`${verb} ${subject}?`, verb, [], act, warning), "danger");

/** @returns {Field} */
export const vhostField = (value = session.vhost) => ({
  name: "vhost",
  label: "Vhost",
  choices: session.vhosts,
  value,
});

/** @returns {Field} */
export const nameField = (value = "") => ({ name: "name", label: "Name", required: true, value });
