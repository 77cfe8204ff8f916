// The message browser, on a topic's page.

import { live } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, moment, plural, second } from "../lib/format.js";
import { preview, recordPanels } from "../lib/payload.js";
import { go, href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { card, empty, field, muted, notice, select } from "../lib/widgets.js";

const STARTS = [
  ["newest", "Newest"],
  ["oldest", "Oldest"],
  ["offset", "An offset"],
  ["time", "A time"],
];

const COLUMNS = [
  ["Partition", (each) => each.partition, "number"],
  ["Offset", (each) => count(each.offset), "number"],
  ["Time", (each) => moment(each.timestamp), "time"],
  ["Key", (each) => preview(each.key), "key"],
  ["Value", (each) => preview(each.value, "tombstone"), "clip"],
];

export function records(topic, query, signal) {
  const { partition, text, at, start = "newest" } = query;
  const order = query.order ?? (start === "newest" ? "newest" : "oldest");
  const request = { topic: topic.name, partition, text, start, at };
  const link = (label, direction, cursor) =>
    cursor
      ? h(
          "a.button",
          { href: href("topics", topic.name, { partition, text, order, start: direction, at: cursor }) },
          label,
        )
      : h("button", { disabled: true }, label);
  return [
    controls(topic, { partition, text, at, start: STARTS.some(([each]) => each === start) ? start : order }),
    live("records", request, { signal }, (page) => {
      const isReversed = ["newest", "before"].includes(start) !== (order === "newest");
      const rows = isReversed ? [...page.records].reverse() : page.records;
      const links = [link("Newer", "after", page.newer), link("Older", "before", page.older)];
      const isOpen = (each) => start === "offset" && partition != null && String(each.offset) === at;
      return [
        page.problem && notice(`Records are shown undecoded: ${page.problem}.`),
        page.limited &&
          notice(
            "The console read its limit of 64 MiB or 10 seconds before this page was full. The next page goes on from there.",
          ),
        page.held && notice(heldBack(page.held)),
        page.offline.length > 0 && notice(`Offline, and left out: partition ${page.offline.join(", ")}.`, "bad"),
        card(
          null,
          null,
          rows.length ? table(COLUMNS, rows, { details: recordPanels, isOpen }) : nothing(topic, text, page),
          h(
            "div.foot",
            muted(`${plural(rows.length, "record")}, ${order} first`),
            h("div.tools", order === "newest" ? links : links.reverse()),
          ),
        ),
      ];
    }),
  ];
}

function heldBack({ offsets, transactions }) {
  const whose = transactions.length ? `The open transaction of ${transactions.join(", ")}` : "An open transaction";
  return `${whose} holds back ${plural(offsets, "offset")}. Readers of committed records get them when it ends or times out.`;
}

function nothing(topic, text, { held, limited, offline }) {
  if (limited) return empty("None was found so far");
  if (held || offline.length) return empty("No record can be shown here yet", null, "topics");
  if (text) return empty("No record matches", `No key or value here contains “${text}”.`);
  if (topic.offsets) return empty("No records here", "There is no committed record from this position on.", "topics");
  return empty("This topic is empty", "Records appear here once they are committed.", "topics");
}

function controls(topic, now) {
  const partitions = [["", "All"], ...topic.partitions.map((each) => [each.partition, each.partition])];
  const partition = select({}, partitions, now.partition);
  const start = select({ onchange: showPosition }, STARTS, now.start);
  const offset = h("input", { type: "number", min: 0, required: true, value: now.start === "offset" ? now.at : 0 });
  const since = second(now.start === "time" ? Number(now.at) : Date.now() - 60_000).replace(" ", "T");
  const time = h("input", { type: "datetime-local", step: 1, required: true, value: since });
  const text = h("input", { type: "search", value: now.text, placeholder: "Text in the key or the value" });
  const position = h("div.contents");
  function showPosition() {
    fill(position, { offset: field("Offset", offset), time: field("Local time", time) }[start.value]);
  }
  function onsubmit(event) {
    event.preventDefault();
    const at = { offset: offset.value, time: Math.max(new Date(time.value).getTime(), 0) }[start.value];
    go(href("topics", topic.name, { partition: partition.value, start: start.value, at, text: text.value }));
  }
  showPosition();
  const fields = [field("Start from", start), position, field("Partition", partition), field("Contains", text)];
  return h("form.controls", { onsubmit }, fields, h("button.primary", "Show"));
}
