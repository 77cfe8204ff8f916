// What an application's shadow checks would have changed.

import { live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, percent } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { openRows, table } from "../lib/table.js";
import { badge, card, muted, notice, tag } from "../lib/widgets.js";

export function shadows(application, minutes, signal) {
  const opened = openRows((each) => each.check);
  const verdicts = (topic, { check }) => href("topics", topic, { text: `"check": ${JSON.stringify(check)}` });
  const columns = (topic) => [
    ["Check", (each) => h("span.strong", each.check)],
    ["Judged", (each) => h("a", { href: verdicts(topic, each) }, count(each.judged)), "number"],
    ["Objected to", (each) => `${count(each.objected)} (${percent(each.objected, each.judged)})`, "number"],
    ["Validated, and would not have been", (each) => count(each.changed) + (each.unknown ? "+" : ""), "number"],
  ];
  const objections = [
    ["Id", (each) => h("a.strong", { href: href("journey", application, { id: each.id }) }, each.id)],
    ["Status", (each) => (each.status ? badge(each.status) : muted("Not known"))],
    ["The shadow's verdict", (each) => badge(each.result)],
    ["Reason", (each) => [tag(each.reason), " ", muted(each.detail?.split("\n")[0])], "prose"],
  ];
  const details = ({ examples, objected }) => [
    examples.length ? table(objections, examples) : muted("It objected to no record."),
    examples.length < objected && muted("These are only the newest, with those that it would have changed first."),
  ];
  return live("shadows", { application, minutes }, { signal, seconds: 10 }, ({ checks, topic, limited }) => [
    limited && notice("There were too many verdicts to read: the shadow checks' figures cover only the newest."),
    card(
      "Shadow checks",
      muted("Their verdicts change nothing"),
      table(columns(topic), checks, { details, ...opened }),
    ),
  ]);
}
