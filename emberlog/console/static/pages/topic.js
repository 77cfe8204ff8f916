import { live } from "../lib/api.js";
import { bytes, count } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { badge, card, choices, code, empty, header, replicas, stats, tag } from "../lib/widgets.js";
import { records } from "./records.js";
import { atLeast, health } from "./topics.js";

const TABS = { "": "Records", partitions: "Partitions", settings: "Settings" };

const PARTITIONS = [
  ["Partition", (each) => each.partition],
  ["Leader", (each) => each.leader ?? badge("offline")],
  ["Replicas", replicas],
  ["First offset", (each) => count(each.start), "number"],
  ["End offset", (each) => count(each.end), "number"],
  ["Size", (each) => bytes(each.bytes), "number"],
];
const SETTINGS = [
  ["Setting", (each) => each.name],
  ["Value", (each) => [code(each.value ?? ""), " ", each.overridden && tag("set on the topic")]],
];

export function topic({ name, query, signal }) {
  const tab = Object.hasOwn(TABS, query.tab) ? query.tab : "";
  const tabs = Object.entries(TABS).map(([each, label]) => [label, href("topics", name, { tab: each }), each === tab]);
  return [
    header(name, { parent: ["Topics", href("topics")] }),
    live("topic", { name }, { signal, seconds: tab === "partitions" && 5 }, (found) => [
      stats(
        ["State", health(found)],
        ["Partitions", count(found.partition_count)],
        ["Replicas", count(found.replicas)],
        ["Offsets", atLeast(found, count(found.offsets))],
        ["Size", atLeast(found, bytes(found.bytes))],
      ),
      choices("tabs", "Parts of the topic", tabs),
      tab === "" && records(found, query, signal),
      tab === "partitions" && card(null, null, table(PARTITIONS, found.partitions)),
      tab === "settings" && card(null, null, settings(found.settings)),
    ]),
  ];
}

function settings(all) {
  if (!all.length)
    return empty("No settings to show", "The console's user needs the right DescribeConfigs on this topic.");
  return table(
    SETTINGS,
    [...all].sort((one, other) => other.overridden - one.overridden),
  );
}
