import { live } from "../lib/api.js";
import { noApplications } from "../lib/application-page.js";
import { h } from "../lib/dom.js";
import { second } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { badge, card, header, notice, tag, topicLink } from "../lib/widgets.js";

const COLUMNS = [
  ["Application", (each) => h("a.strong", { href: href("applications", each.name) }, each.name)],
  ["State", (each) => badge(each.state)],
  ["Reads", (each) => h("span.tags", [...each.inputs.map((port) => port.topic), ...each.stream_inputs].map(topicLink))],
  [
    "Checks",
    (each) =>
      h(
        "span.tags",
        each.checks.map((check) => tag(check.name)),
      ),
  ],
  ["Driver", (each) => each.host],
  ["Started", (each) => second(each.started_ms), "time"],
];

export function applications({ signal, isHome }) {
  return [
    header("Applications", { about: "Every job that has run against this cluster, on any machine." }),
    live("applications", {}, { signal, seconds: 2 }, ({ applications: found, problems }) => {
      if (isHome && found.length === 1 && !problems.length) location.replace(href("applications", found[0].name));
      return [
        problems.map((problem) => notice(problem)),
        found.length > 0 && card(null, null, table(COLUMNS, found)),
        !found.length && !problems.length && noApplications(),
      ];
    }),
  ];
}
