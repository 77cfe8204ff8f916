// What an application's shadow checks would have changed.

import { live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, percent } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { openRows, table } from "../lib/table.js";
import { card, muted, notice, tag } from "../lib/widgets.js";

const COLUMNS = [
  ["Check", (each) => h("span.strong", each.check)],
  ["Judged", (each) => count(each.judged), "number"],
  ["Objected to", (each) => `${count(each.objected)} (${percent(each.objected, each.judged)})`, "number"],
  ["Validated, and would not have been", (each) => count(each.changed) + (each.unknown ? "+" : ""), "number"],
];

export function shadows(application, minutes, signal) {
  const opened = openRows((each) => each.check);
  const examples = [
    ["Id", (each) => h("a.strong", { href: href("journey", application, { id: each.id }) }, each.id)],
    ["Reason", (each) => [tag(each.reason), " ", muted(each.detail?.split("\n")[0])], "prose"],
  ];
  const details = (check) => [
    check.examples.length ? table(examples, check.examples) : muted("It would have changed no status."),
    check.examples.length < check.changed && muted(`These are the newest ${count(check.examples.length)}.`),
  ];
  return live("shadows", { application, minutes }, { signal, seconds: 10 }, ({ checks, limited }) => [
    limited && notice("There were too many verdicts to read: the shadow checks' figures cover only the newest."),
    card("Shadow checks", muted("Their verdicts change nothing"), table(COLUMNS, checks, { details, ...opened })),
  ]);
}
