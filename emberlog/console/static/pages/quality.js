import { live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, percent, second, sentence, sum } from "../lib/format.js";
import { coloured } from "../lib/payload.js";
import { openRows, table } from "../lib/table.js";
import { badge, card, code, empty, header, muted, notice, searching, stats, tag, topicLink } from "../lib/widgets.js";
import { outcomesHref } from "./outcomes.js";

export function quality({ signal }) {
  const hint = ["Give an application an ", code("ExpectationValidator"), "."];
  const opened = openRows((each) => each.key);
  return [
    header("Quality", { about: "What each Great Expectations suite found in the latest micro-batches." }),
    live("quality", {}, { signal, seconds: 5 }, (found) => [
      found.problems.map((problem) => notice(problem)),
      searching(found.searching),
      found.suites.map((each) => [
        each.stopped && notice(`At ${second(each.stopped.timestamp)}, ${each.stopped.failure}`, "bad"),
        each.batches.length ? suite(each, opened) : rowRules(each),
      ]),
      !found.suites.length && card(null, null, empty("No results yet", hint, "quality")),
    ]),
  ];
}

function failingRows({ application, check }) {
  const link = (result, text) => h("a", { href: outcomesHref(application, { result, check }) }, text);
  return (
    application && [
      "See the rows that ",
      link("FAIL", "failed"),
      ", ",
      link("WARN", "warned"),
      " or ",
      link("ERROR", "raised"),
    ]
  );
}

function rowRules(found) {
  const hint =
    "A suite has them if it has an expectation about a whole batch, or a results topic, once a batch is judged.";
  return stats(
    ["Suite", found.check, `in ${found.application}`],
    ["Results for batches", found.stopped ? badge("stopped_the_job") : "None", hint],
    ["Verdicts", "On each row", failingRows(found)],
  );
}

function suite(found, opened) {
  const { topic, check, suite: name, batches, stopped } = found;
  const expectations = found.expectations.map((each, at) => ({ ...each, key: JSON.stringify([topic, check, at]) }));
  const passed = batches.filter((each) => each.success).length;
  const columns = [
    [
      "Expectation",
      (each) => [
        h("div.strong", title(each.expectation)),
        muted(each.detail),
        " ",
        each.severity !== "critical" && tag(each.severity),
      ],
      "prose",
    ],
    ["Latest", (each) => badge(each.latest.success ? "pass" : each.severity === "critical" ? "fail" : "warn")],
    ["Observed", (each) => each.latest.observed],
    ["Last failure", ({ last_failure: failure }) => (failure ? second(failure.timestamp) : muted("None"))],
    ["Batches, oldest first", (each) => strip(each.history, batches)],
    [
      "Passed",
      ({ history }) => percent(history.filter(Boolean).length, history.filter((each) => each != null).length),
      "number",
    ],
  ];
  const details = ({ latest, last_failure: failure }) =>
    h("div.columns.top", result("Latest result", latest), failure && result("Last failure", failure));
  const latest = stopped ? "stopped_the_job" : batches.at(-1).success ? "passing" : "failing";
  const total = batches.length + Boolean(stopped);
  return [
    stats(
      ["Suite", name, ["in ", topicLink(topic)]],
      ["Batches passed", percent(passed, total), `${count(passed)} of the latest ${count(total)}`],
      ["Records checked", count(sum(batches.map((each) => each.records))), failingRows(found) ?? "in those batches"],
      ["Latest batch", badge(latest), second((stopped ?? batches.at(-1)).timestamp)],
    ),
    card(stopped && "The batches before it", null, table(columns, expectations, { details, ...opened })),
  ];
}

const title = (expectation) => sentence(expectation.replace(/^expect_/, ""));

function strip(history, batches) {
  const failed = history.filter((each) => each === false).length;
  const cell = (success, at) => {
    const [tone, word] = success == null ? ["plain", "not run"] : success ? ["good", "passed"] : ["bad", "failed"];
    return h(`i.${tone}`, { title: `${second(batches[at].timestamp)}: ${word}` });
  };
  return h(
    "span.strip",
    { role: "img", "aria-label": `${failed} of ${history.length} batches failed` },
    history.map(cell),
  );
}

function result(label, { timestamp, result: text }) {
  return h("div.payload", h("h3", label, muted(second(timestamp))), h("pre", coloured(text)));
}
