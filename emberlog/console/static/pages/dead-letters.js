import { act, call, live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural, second } from "../lib/format.js";
import { panel } from "../lib/payload.js";
import { href, recordHref } from "../lib/routes.js";
import { openRows, table } from "../lib/table.js";
import { badge, card, confirm, empty, header, muted, notice } from "../lib/widgets.js";

const ABOUT = "Records that a job could not read or apply. Mend the cause, then send them back.";

const reasonTag = (topic, reason, text = reason) => h("a.tag", { href: href("dead-letters", topic, { reason }) }, text);
const total = (field) => (each) =>
  h("a", { href: href("dead-letters", each.topic) }, count(each[field]) + (each.has_more ? "+" : ""));

const TOPICS = [
  ["Topic", (each) => h("a.strong", { href: href("dead-letters", each.topic) }, each.topic)],
  [
    "Reasons",
    (each) =>
      h(
        "span.tags",
        Object.entries(each.reasons).map(([reason, waiting]) =>
          reasonTag(each.topic, reason, `${reason} · ${count(waiting)}`),
        ),
      ),
  ],
  ["Waiting", total("waiting"), "number"],
  ["Redriven", total("redriven"), "number"],
  ["Latest", (each) => second(each.latest_ms), "time"],
];

export function deadLetterTopics({ signal }) {
  const nothing = () =>
    empty("No dead-letter topics", "Each application makes one when it first starts.", "dead-letters");
  return [
    header("Dead letters", { about: ABOUT }),
    live("dead-letter-topics", {}, { signal, seconds: 10 }, ({ topics: found, counted }) => [
      found.some((each) => each.has_more) &&
        notice(`A count with a + covers at most the newest ${count(counted)} letters. emberlog dlq list counts all.`),
      card(null, null, found.length ? table(TOPICS, found) : nothing()),
    ]),
  ];
}

export function deadLetterTopic({ name: topic, query: { reason, before }, signal }) {
  const outcome = h("div.stack");
  let reload;

  async function send(places, title, what = "") {
    const text = `${what}Each record goes back to the topic that it came from, once. One that fails again becomes a new letter.`;
    if (!(await confirm(title, text, "Redrive"))) return null;
    const { sent } = await call("redrive", { topic }, { body: { places } });
    return notice(`Sent ${plural(sent, "letter")} back.`, "good");
  }

  async function sendAll() {
    const { places, reasons, has_more: hasMore } = await call("waiting-letters", { topic, reason });
    if (!places.length) return notice("No letter is waiting.", "plain");
    const kinds = Object.entries(reasons).map(([kind, waiting]) => `${count(waiting)} × ${kind}`);
    const rest = hasMore ? " That is the limit for one go, and more are waiting." : "";
    return send(places, `Redrive ${plural(places.length, "letter")}?`, `They are ${kinds.join(", ")}.${rest} `);
  }

  const redrive = (action) => act(outcome, "The redrive failed", action).then(reload);
  const sendOne = ({ place }) => redrive(() => send([place], `Redrive letter ${place.join(":")}?`));
  const opened = openRows((each) => each.place.join());
  const columns = [
    ["Id", (each) => each.place.join(":"), "time"],
    [
      "From",
      (each) =>
        h(
          "a",
          { href: recordHref(each.topic, each.partition, each.offset) },
          `${each.topic} ${each.partition}:${each.offset}`,
        ),
      "time",
    ],
    ["Time", (each) => second(each.timestamp_ms), "time"],
    ["Reason", (each) => reasonTag(topic, each.reason), "time"],
    ["Detail", (each) => each.detail, "clip"],
    [
      "",
      (each) =>
        each.redriven ? badge("redriven") : h("button.small.writes", { onclick: () => sendOne(each) }, "Redrive"),
      "number",
    ],
  ];
  const details = ({ detail, place: [partition, offset] }) => [
    h("p", detail),
    live("letter", { topic, partition, offset }, { signal }, ({ key, value }) =>
      h("div.record", panel("Value", value), panel("Key", key)),
    ),
  ];
  const all = h("button.primary.writes", { onclick: () => redrive(sendAll), disabled: true }, "Redrive all waiting");
  return [
    header(topic, { parent: ["Dead letters", href("dead-letters")], about: ABOUT, tools: all }),
    outcome,
    live("letters", { topic, reason, before }, { signal, seconds: 3 }, ({ letters, older, limited }, again) => {
      reload = again;
      all.disabled = !older && !before && letters.every((each) => each.redriven);
      const links = [
        before && h("a.button", { href: href("dead-letters", topic, { reason }) }, "Newest"),
        older && h("a.button", { href: href("dead-letters", topic, { reason, before: older }) }, "Older"),
      ];
      return [
        limited && notice("The console read its limit before this page was full. The next page goes on from there."),
        card(
          reason && `Only the reason ${reason}`,
          h("a.button", { href: href("dead-letters", topic) }, "All reasons"),
          letters.length
            ? table(columns, letters, { details, ...opened })
            : empty("No dead letters here", "Letters stay for as long as their topic keeps records.", "dead-letters"),
          h("div.foot", muted(`${plural(letters.length, "letter")}, newest first`), h("div.tools", links)),
        ),
      ];
    }),
  ];
}
