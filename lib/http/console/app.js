// The frame of the console: logging in, navigation, and refreshing the page that is open.

import { policiesPage, usersPage, vhostsPage } from "./admin.js";
import {
  ApiError,
  forgetLogin,
  hasLogin,
  hasTag,
  loadSession,
  rememberLogin,
  session,
} from "./api.js";
import { connectionsPage, linksPage } from "./clients.js";
import { form } from "./dialog.js";
import { button, fill, h, messageOf } from "./dom.js";
import { exchangePage, exchangesPage } from "./exchanges.js";
import { overviewPage } from "./overview.js";
import { queuePage, queuesPage } from "./queues.js";
import { routingPage } from "./routing.js";

/** @typedef {import("./dom.js").View} View */

const REFRESH_MS = 2000;

/** @type {{name: string, open: (...parts: string[]) => View, tag?: string, under?: string}[]} */
const PAGES = [
  { name: "overview", open: overviewPage },
  { name: "queues", open: queuesPage },
  { name: "queue", open: queuePage, under: "queues" },
  { name: "exchanges", open: exchangesPage },
  { name: "exchange", open: exchangePage, under: "exchanges" },
  { name: "routing", open: routingPage },
  { name: "connections", open: connectionsPage },
  { name: "links", open: linksPage, tag: "monitoring" },
  { name: "policies", open: policiesPage },
  { name: "users", open: usersPage, tag: "administrator" },
  { name: "vhosts", open: vhostsPage, tag: "administrator" },
];

const sidebar = h("aside", "");
const problem = h("p", { className: "problem", role: "alert" });
/** @type {View | undefined} */
let view;
let timer = 0;

const brand = () => h("div", "brand", h("img", { src: "icon.svg", alt: "" }), "warren");

function currentPage() {
  const [, name, ...parts] = location.hash.split("/");
  return { page: PAGES.find((page) => page.name === name) ?? PAGES[0], parts };
}

async function refresh() {
  const refreshed = view;
  clearTimeout(timer);
  if (!refreshed || document.hidden) return;
  let complaint = "";
  try {
    await refreshed.refresh();
  } catch (error) {
    if (error instanceof ApiError && error.loginFailed) return logOut();
    complaint =
      error instanceof TypeError
        ? "The broker does not answer. What is shown may be stale."
        : messageOf(error);
  }
  if (view !== refreshed) return;
  fill(problem, complaint);
  clearTimeout(timer);
  timer = window.setTimeout(refresh, REFRESH_MS);
}

function drawSidebar() {
  const { page } = currentPage();
  const links = PAGES.filter(({ tag, under }) => !under && (!tag || hasTag(tag))).map(({ name }) =>
    h(
      "a",
      { href: `#/${name}`, ariaCurrent: name === (page.under ?? page.name) ? "page" : null },
      name,
    ),
  );
  const options = ["", ...session.vhosts].map(
    (name) => new Option(name || "All vhosts", name, false, name === session.vhost),
  );
  const chooser = h("select", { ariaLabel: "Vhost" }, ...options);
  chooser.onchange = () => {
    session.vhost = chooser.value;
    history.pushState(null, "", `#/${page.under ?? page.name}`);
    navigate();
  };
  fill(
    sidebar,
    brand(),
    chooser,
    h("nav", "", ...links),
    h("footer", "", h("span", "", session.name), button("Log out", logOut)),
  );
}

function navigate() {
  const { page, parts } = currentPage();
  view = page.open(...parts.map(decodeURIComponent));
  drawSidebar();
  fill(problem);
  fill(document.body, sidebar, h("main", "", problem, view.element));
  refresh();
}

function logOut() {
  forgetLogin();
  view = undefined;
  /** @type {import("./dialog.js").Field[]} */
  const fields = [
    { name: "user", label: "User", required: true },
    { name: "password", label: "Password", type: "password" },
  ];
  const login = form(fields, h("button", "primary", "Log in"), ({ user, password }) => {
    rememberLogin(user, password);
    return loadSession().then(navigate);
  });
  fill(document.body, h("section", "card login", brand(), login));
  login.querySelector("input")?.focus();
}

addEventListener("hashchange", () => view && navigate());
addEventListener("changed", drawSidebar);
addEventListener("changed", refresh);
document.addEventListener("visibilitychange", refresh);
if (hasLogin()) {
  loadSession().then(navigate, logOut);
} else {
  logOut();
}
