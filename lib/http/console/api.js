// Calls to the management API, and the login that they carry.

/** @typedef {Record<string, any>} Row An object as the API lists it. */

export class ApiError extends Error {
  /** @param {number} status @param {Row} body */
  constructor(status, body) {
    super(body.reason ?? `The server answered ${status}`);
    this.status = status;
    this.loginFailed = body.error === "not_authorized";
  }
}

/** Who is logged in, and the vhost that they chose; "" stands for all. */
export const session = {
  name: "",
  tags: /** @type {string[]} */ ([]),
  vhosts: /** @type {string[]} */ ([]),
  vhost: "",
};

/** @param {string} tag */
export const hasTag = (tag) => session.tags.includes(tag) || session.tags.includes("administrator");

/**
 * A template tag that keeps each value within one part of a path.
 * @param {TemplateStringsArray} strings @param {string[]} values
 */
export const path = (strings, ...values) => String.raw(strings, ...values.map(encodeURIComponent));

/** The listing of `kind` in the chosen vhost. @param {string} kind */
export const scoped = (kind) => (session.vhost ? path`${kind}/${session.vhost}` : kind);

/**
 * An integer too large for a double keeps its digits, so that it is shown and sent on unchanged.
 * @param {string} text @returns {any}
 */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, /** @type {Row} */ { source = "" } = {}) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source)
      ? /** @type {any} */ (JSON).rawJSON(source)
      : value,
  );

/** @param {string} method @param {string} target @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, target, body) {
  // A browser would resolve such a part, and so act on some other object.
  if (/(^|\/)\.\.?(\/|\?|$)/.test(target)) {
    throw new Error("A browser cannot reach an object that is named . or ..");
  }
  const response = await fetch(`api/${target}`, {
    method,
    body: body instanceof Blob ? body : JSON.stringify(body),
    headers: {
      Authorization: `Basic ${sessionStorage.getItem("login") ?? ""}`,
      "Content-Type": "application/json",
    },
    credentials: "omit", // Or a 401 would open the browser's own login box.
  });
  const text = await response.text();
  const isJson = text && response.headers.get("Content-Type") === "application/json";
  const answer = isJson ? parseJson(text) : {};
  if (!response.ok) throw new ApiError(response.status, answer);
  return answer;
}

/** @param {string} target */
export const get = (target) => call("GET", target);

export async function loadSession() {
  const [user, vhosts] = await Promise.all([get("whoami"), get("vhosts?columns=name")]);
  session.name = user.name;
  session.tags = user.tags;
  session.vhosts = vhosts.map((/** @type {Row} */ vhost) => vhost.name);
  if (!session.vhosts.includes(session.vhost)) session.vhost = "";
}

/** @param {string} name @param {string} password */
export function rememberLogin(name, password) {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  sessionStorage.setItem("login", btoa(String.fromCharCode(...bytes)));
}

export const hasLogin = () => sessionStorage.getItem("login") !== null;

export const forgetLogin = () => sessionStorage.removeItem("login");
