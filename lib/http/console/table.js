// Lists. The server filters, sorts and pages, so a list costs the same however long it is.

import { ApiError, get, session } from "./api.js";
import { button, compose, count, fill, group, h, heading, messageOf, rate, toast } from "./dom.js";

/** @typedef {import("./api.js").Row} Row */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => import("./dom.js").Child} cell
 * @property {string} [sort] The field to sort by.
 * @property {boolean} [numeric]
 */

const PAGE_SIZE = 50;

/** @param {string} title @param {string} field @returns {Column} */
export const textColumn = (title, field) => ({ title, sort: field, cell: (row) => row[field] });

/** @param {string} title @param {string} field @returns {Column} */
export const countColumn = (title, field) => ({
  title,
  sort: field,
  numeric: true,
  cell: (row) => count(row[field]),
});

/** @param {string} title @param {string} total @returns {Column} */
export const rateColumn = (title, total) => ({
  title,
  numeric: true,
  sort: `message_stats.${total}_details.rate`,
  cell: (row) => rate(row.message_stats[`${total}_details`]),
});

/** @param {Column["cell"]} cell @returns {Column} */
export const actionColumn = (cell) => ({ title: "", numeric: true, cell });

/** Only where rows can be from more than one. */
export const vhostColumns = () =>
  session.vhost || session.vhosts.length < 2 ? [] : [textColumn("Vhost", "vhost")];

class Listing {
  /** @param {string} source @param {Column[]} columns @param {string} emptyText */
  constructor(source, columns, emptyText) {
    this.source = source;
    this.columns = columns;
    this.emptyText = emptyText;
    this.query = { page: 1, page_size: PAGE_SIZE, name: "", sort: "", sort_reverse: false };
    this.asked = 0;
    this.shown = /** @type {string[]} */ ([]);
    this.head = h("tr", "");
    this.body = h("tbody", "");
    this.empty = h("p", "empty");
    this.range = h("span", "muted");
    this.back = button("Previous", () => this.change({ page: this.query.page - 1 }));
    this.forward = button("Next", () => this.change({ page: this.query.page + 1 }));
    this.pager = h("footer", { hidden: true }, this.range, group(this.back, this.forward));
    this.search = h("input", {
      type: "search",
      placeholder: "Filter by name",
      ariaLabel: "Filter",
    });
    this.search.oninput = () => this.change({ name: this.search.value, page: 1 });
    const table = h("table", "", h("thead", "", this.head), this.body);
    this.element = h("div", "", h("div", "scroll", table), this.empty, this.pager);
    this.drawHead();
  }

  /** @param {Partial<Listing["query"]>} changes */
  change(changes) {
    Object.assign(this.query, changes);
    this.drawHead();
    this.refresh().catch((error) => toast(messageOf(error)));
  }

  drawHead() {
    const cells = this.columns.map(({ title, sort, numeric = false }) => {
      const chosen = sort === this.query.sort;
      const arrow = this.query.sort_reverse ? " ↓" : " ↑";
      const reverse = chosen ? !this.query.sort_reverse : numeric;
      const onclick = () => this.change({ sort, sort_reverse: reverse, page: 1 });
      return h(
        "th",
        numeric ? "numeric" : "",
        sort ? button(title + (chosen ? arrow : ""), onclick) : title,
      );
    });
    fill(this.head, ...cells);
  }

  /**
   * Leaves alone the rows that have not changed, so that focus and selections survive.
   * @param {Row[]} rows
   */
  drawRows(rows) {
    const texts = rows.map((row) => JSON.stringify(row));
    rows.forEach((row, i) => {
      if (texts[i] === this.shown[i]) return;
      const cells = this.columns.map(({ cell, numeric }) =>
        h("td", numeric ? "numeric" : "", cell(row)),
      );
      fill(this.body.rows[i] ?? this.body.insertRow(), ...cells);
    });
    while (this.body.rows.length > rows.length) this.body.deleteRow(-1);
    this.shown = texts;
  }

  /** @returns {Promise<void>} */
  async refresh() {
    const turn = ++this.asked;
    const query = new URLSearchParams(
      Object.entries(this.query).map(([name, value]) => [name, `${value}`]),
    );
    let page;
    try {
      page = await get(`${this.source}?${query}`);
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 400 && this.query.page > 1)) throw error;
      this.query.page = 1; // The list has shrunk.
      return this.refresh();
    }
    if (turn !== this.asked) return;
    this.drawRows(page.items);
    const skipped = (page.page - 1) * PAGE_SIZE;
    fill(
      this.range,
      `${count(skipped + 1)}–${count(skipped + page.item_count)} of ${count(page.filtered_count)}`,
    );
    fill(
      this.empty,
      page.item_count === 0 && (page.total_count ? "No name matches." : this.emptyText),
    );
    this.pager.hidden = page.page_count < 2;
    this.back.disabled = page.page === 1;
    this.forward.disabled = page.page >= page.page_count;
  }
}

/** @param {string} source @param {string} emptyText @param {Column[]} columns */
export const listing = (source, emptyText, columns) => new Listing(source, columns, emptyText);

/** The usual frame for a list. @param {Listing} list @param {import("./dom.js").Child[]} actions */
export const listCard = (list, ...actions) =>
  h("section", "card", h("header", "", list.search, group(...actions)), list.element);

/**
 * A page that is one list.
 * @param {string} title @param {Listing} list @param {import("./dom.js").Child[]} actions
 */
export const listPage = (title, list, ...actions) =>
  compose([heading(title, ...actions), listCard(list)], list);
