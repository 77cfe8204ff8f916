import { live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { badge, card, empty, header, meter, muted, nameFilter, notice, stats, topicLink } from "../lib/widgets.js";

const lag = (group) => (group.total_lag == null ? "Unknown" : count(group.total_lag) + (group.offline ? "+" : ""));
const lost = ({ lost: total }) => total > 0 && h("span.badge.bad", `${count(total)} lost`);

const COLUMNS = [
  ["Group", (each) => h("a.strong", { href: href("groups", each.name) }, each.name)],
  ["State", (each) => badge(each.state)],
  ["Topics", (each) => h("span.tags", each.topics?.map(topicLink))],
  ["Members", (each) => count(each.members), "number"],
  ["Lag", (each) => [lost(each), " ", lag(each)], "number"],
];

export function groups({ signal }) {
  const filter = nameFilter("Filter groups");
  const about = "An application's group has no members: it only shows how far the job has read.";
  const nothing = () =>
    empty("No consumer groups", "A group appears when a consumer joins it or commits an offset.", "groups");
  return [
    header("Consumer groups", { about, tools: filter.input }),
    live("groups", {}, { signal, seconds: 5 }, ({ groups: found, limited }) => [
      limited && notice("There are too many groups to measure at once. Open a group to see its lag."),
      card(null, null, found.length ? filter.over(found, (rows) => table(COLUMNS, rows)) : nothing()),
    ]),
  ];
}

export function group({ name, signal }) {
  return [
    header(name, { parent: ["Consumer groups", href("groups")] }),
    live("group", { name }, { signal, seconds: 3 }, (found) => {
      const most = Math.max(...found.partitions.map((each) => each.lag));
      const columns = [
        ["Topic", (each) => topicLink(each.topic)],
        ["Partition", (each) => each.partition, "number"],
        ["Member", (each) => (each.client_id == null ? muted("None") : [each.client_id, " ", muted(each.host)])],
        ["Committed", (each) => count(each.committed_offset), "number"],
        ["End offset", ({ high_watermark: end }) => (end == null ? badge("offline") : count(end)), "number"],
        ["Lag", (each) => [lost(each), " ", each.lag == null ? "Unknown" : count(each.lag)], "number"],
        ["", (each) => meter(each.lag, most, "series-0")],
      ];
      const nothing = empty("No offsets", "This group has committed nothing yet.", "groups");
      return [
        found.lost > 0 &&
          notice(
            `Records were lost: ${plural(found.lost, "offset")} left the log before this group had read that far.`,
            "bad",
          ),
        found.total_lag == null && notice("The lag is unknown where the group has committed no offset.", "plain"),
        stats(
          ["State", badge(found.state)],
          ["Members", count(found.members)],
          ["Assignor", found.assignor ?? "–"],
          ["Lag", lag(found), found.offline > 0 && `without ${plural(found.offline, "offline partition")}`],
        ),
        card(null, null, found.partitions.length ? table(columns, found.partitions) : nothing),
      ];
    }),
  ];
}
