import { live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, sum } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { badge, card, choices, code, empty, header, nameFilter, stats } from "../lib/widgets.js";

export const health = (topic) =>
  badge(topic.offline ? "offline" : topic.under_replicated ? "under-replicated" : "healthy");

/** What offline partitions hold is not known, and must not look lost. */
export const atLeast = (topic, figure) => (topic.offline && /\d/.test(figure) ? `${figure}+` : figure);

const COLUMNS = [
  ["Topic", (each) => h("a.strong", { href: href("topics", each.name) }, each.name), "wide"],
  ["State", health],
  ["Partitions", (each) => count(each.partition_count), "number"],
  ["Replicas", (each) => count(each.replicas), "number"],
  ["Offsets", (each) => atLeast(each, count(each.offsets)), "number"],
  ["Size", (each) => atLeast(each, bytes(each.bytes)), "number"],
];

export function topics({ query, signal }) {
  const filter = nameFilter("Filter topics");
  const kinds = choices("segments", "Which topics", [
    ["Yours", href("topics"), !query.internal],
    ["With internal", href("topics", "", { internal: 1 }), Boolean(query.internal)],
  ]);
  return [
    header("Topics", { tools: [filter.input, kinds] }),
    live("topics", {}, { signal, seconds: 5 }, (answer) => {
      const found = answer.topics.filter((each) => query.internal || !each.name.startsWith("_"));
      const total = (name) => (found.some((each) => each[name] != null) ? sum(found.map((each) => each[name])) : null);
      if (!found.length) {
        return card(
          null,
          null,
          empty("No topics yet", ["Make one with ", code("emberlog topic create NAME"), "."], "topics"),
        );
      }
      return [
        stats(
          ["Topics", count(found.length)],
          ["Partitions", count(total("partition_count"))],
          ["Size", atLeast({ offline: total("offline") }, bytes(total("bytes")))],
        ),
        card(
          null,
          null,
          filter.over(found, (rows) => table(COLUMNS, rows)),
        ),
      ];
    }),
  ];
}
