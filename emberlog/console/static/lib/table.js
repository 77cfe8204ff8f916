import { h } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";

const MOST_ROWS = 2000;

/**
 * Each column is [heading, row => cell, class]. With `details`, a row opens to show details(row), and `isOpen` says
 * which start so.
 */
export function table(columns, rows, { details, isOpen, onToggle } = {}) {
  const headings = columns.map(([heading, , style = ""]) => h(`th.${style}`, { scope: "col" }, heading));
  const cells = (row) => columns.map(([, cell, style = ""]) => h(`td.${style}`, cell(row)));
  const line = (row) =>
    details
      ? opening(
          cells(row),
          () => details(row),
          isOpen?.(row),
          (now) => onToggle?.(row, now),
        )
      : h("tr", cells(row));
  return h(
    "div.scroll",
    h(
      "table",
      h("thead", h("tr", details && h("td.opener"), headings)),
      h("tbody", rows.slice(0, MOST_ROWS).map(line)),
    ),
    rows.length > MOST_ROWS && h("p.foot", `Showing the first ${count(MOST_ROWS)} of ${count(rows.length)}.`),
  );
}

/** Gives a live table the options that keep its rows open through new data. */
export function openRows(keyOf) {
  const keys = new Set();
  return {
    isOpen: (row) => keys.has(keyOf(row)),
    onToggle: (row, isOpen) => (isOpen ? keys.add(keyOf(row)) : keys.delete(keyOf(row))),
  };
}

function opening(cells, details, isOpen, onToggle) {
  const button = h("button", { "aria-label": "Details", "aria-expanded": "false" }, icon("chevron"));
  const below = h("tr.details", { hidden: true }, h("td", { colspan: cells.length + 1 }));
  function toggle() {
    below.hidden = !below.hidden;
    button.ariaExpanded = String(!below.hidden);
    onToggle(!below.hidden);
    if (!below.firstChild.firstChild) below.firstChild.append(h("div.stack", details()));
  }
  function onclick(event) {
    const control = event.target.closest("a, button");
    if (control === button || (!control && getSelection().isCollapsed)) toggle();
  }
  if (isOpen) toggle();
  return [h("tr.opens", { onclick }, h("td.opener", button), cells), below];
}
