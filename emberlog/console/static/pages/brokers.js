import { act, call, live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import { table } from "../lib/table.js";
import {
  badge,
  card,
  code,
  empty,
  header,
  muted,
  nameFilter,
  notice,
  replicas,
  stats,
  tag,
  topicLink,
} from "../lib/widgets.js";

const PARTITIONS = [
  ["Topic", (each) => topicLink(each.topic)],
  ["Partition", (each) => each.partition, "number"],
  ["State", (each) => badge(each.state)],
  ["Leader", (each) => each.leader ?? "–", "number"],
  ["Replicas", replicas],
  ["In sync", (each) => `${each.in_sync.length} of ${each.replicas.length}`, "number"],
];

export function brokers({ signal }) {
  const filter = nameFilter("Filter by topic");
  const said = h("div.stack");
  const start = (id) =>
    act(said, `Broker ${id} did not start`, async () => {
      await call("start-broker", { id }, { body: {} });
      return notice(`Broker ${id} has started again.`, "good");
    });
  const startButton = ({ id }) => h("button.small.writes", { onclick: () => start(id) }, "Start again");
  return [
    header("Brokers", { tools: filter.input }),
    said,
    live("cluster", {}, { signal, seconds: 5 }, (cluster) => {
      const columns = [
        ["Broker", (each) => h("span.tags", each.id, each.id === cluster.controller && tag("controller"))],
        ["State", (each) => [badge(each.state), " ", cluster.can_start && each.state === "down" && startButton(each)]],
        ["Address", (each) => code(each.address ?? "–")],
        ["Rack", (each) => each.rack ?? "–"],
        ["Leaders", (each) => count(each.leaders), "number"],
        ["Replicas", (each) => count(each.replicas), "number"],
      ];
      const up = cluster.brokers.filter((each) => each.state === "up").length;
      const placement = cluster.placement.map((each) => ({ ...each, name: each.topic }));
      const shown = placement.length < cluster.partitions ? `The first ${count(placement.length)}, those` : "Those";
      return [
        cluster.problems.map((problem) => notice(sentence(problem), "bad")),
        stats(
          ["Cluster", badge(cluster.healthy ? "healthy" : "degraded"), cluster.cluster_id],
          ["Brokers up", `${up} of ${cluster.brokers.length}`],
          ["Partitions", count(cluster.partitions)],
          ["In trouble", count(cluster.troubled), "offline, under-replicated or moving"],
        ),
        card(null, null, table(columns, cluster.brokers)),
        card(
          "Leaders and in-sync replicas",
          muted(`${shown} in trouble first`),
          placement.length
            ? filter.over(placement, (rows) => table(PARTITIONS, rows))
            : empty("No partitions yet", null, "topics"),
        ),
      ];
    }),
  ];
}
