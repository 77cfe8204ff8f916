import { live } from "../lib/api.js";
import { applicationGraphs } from "../lib/application-graph.js";
import { chart, legend, swatch } from "../lib/chart.js";
import { fill, h } from "../lib/dom.js";
import { count, percent, plural, rate, second, sum } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { badge, card, choices, empty, header, muted, notice, stats } from "../lib/widgets.js";
import { outcomesHref, reasonLink } from "./outcomes.js";
import { shadows } from "./shadows.js";

const WINDOWS = { 5: "5 min", 15: "15 min", 60: "1 hour", 360: "6 hours", 1440: "24 hours" };
const STATUSES = { VALIDATED: ["Validated", "good"], FAILED: ["Failed", "bad"], ERROR: ["Error", "warn"] };
const COLOURED_REASONS = 6;
const FEWEST_STEPS = 18;

export function application({ name, query, signal }) {
  const minutes = Object.hasOwn(WINDOWS, query.minutes) ? query.minutes : "5";
  const windows = Object.entries(WINDOWS).map(([each, label]) => [
    label,
    href("applications", name, { minutes: each }),
    each === minutes,
  ]);
  const [state, tried] = [h("span.tags"), h("div")];
  return [
    header(name, {
      parent: ["Applications", href("applications")],
      beside: state,
      tools: choices("segments", "Time shown", windows),
    }),
    live("application", { name, minutes }, { signal, seconds: 2 }, (answer) => {
      const activity = minutes === "5" ? sinceFirstRecord(answer) : answer;
      const { application: job, counted_since_ms: since } = activity;
      fill(state, badge(job.state), muted(`${job.state === "running" ? "on" : "last on"} ${job.host}`));
      if (!job.checks.some((check) => check.severity === "shadow")) fill(tried);
      else if (!tried.firstChild) fill(tried, shadows(name, minutes, signal));
      return [
        job.state !== "running" && notice(absence(job), job.state === "stopped" ? "plain" : "bad"),
        since && notice(`There were too many records to count them all: statuses before ${second(since)} are partial.`),
        figures(activity, `in the last ${WINDOWS[minutes].replace(/^1 /, "")}`),
        card(null, null, applicationGraphs(activity)),
        h("div.columns", throughput(activity), job.checks.length > 0 && lag(activity)),
        job.checks.length > 0 && reasons(activity),
      ];
    }),
    tried,
  ];
}

/** A job that has just started would otherwise be a sliver at each chart's edge. */
function sinceFirstRecord(activity) {
  const { arrived, lag, statuses, reasons } = activity;
  const first = arrived.findIndex((_, at) => [arrived, lag, ...Object.values(statuses)].some((each) => each[at]));
  const skipped = Math.min(Math.max(first, 0), arrived.length - FEWEST_STEPS);
  return {
    ...activity,
    start_ms: activity.start_ms + skipped * activity.step_ms,
    arrived: arrived.slice(skipped),
    lag: lag.slice(skipped),
    statuses: Object.fromEntries(Object.entries(statuses).map(([status, counts]) => [status, counts.slice(skipped)])),
    reasons: reasons.map((each) => ({ ...each, counts: each.counts.slice(skipped) })),
  };
}

function absence({ state, heard_ms: heard, failure }) {
  if (state === "silent") return `Not heard from since ${second(heard)}. It was killed, or can't reach the broker.`;
  return state === "failed"
    ? `It failed at ${second(heard)}. ${failure ?? "Its log has the cause."}`
    : `It stopped at ${second(heard)}.`;
}

function figures({ application: job, topics, statuses, raised, start_ms: since }, period) {
  const [validated, failed, erred] = Object.keys(STATUSES).map((status) => sum(statuses[status]));
  const decided = validated + failed + erred;
  const sources = job.inputs.length ? [job.inputs[0].topic] : job.stream_inputs;
  const lags = Object.values(topics).map((each) => each.lag);
  const validates = job.checks.length > 0;
  const records = (filter) => outcomesHref(job.name, { ...filter, since });
  const alsoFailed = raised > erred ? `; ${count(raised - erred)} of them failed` : "";
  return stats(
    [
      "Arriving",
      rate(sum(sources.map((topic) => topics[topic].rate))),
      "over the last 30 s",
      href("topics", sources[0]),
    ],
    [
      "Lag",
      count(lags.some((each) => each != null) ? sum(lags) : null),
      "records not yet read",
      href("groups", job.name),
    ],
    validates && ["Decided", count(decided), period, records({})],
    validates && [
      "Validated",
      percent(validated, decided),
      plural(validated, "record"),
      records({ status: "VALIDATED" }),
    ],
    validates && ["Failed", percent(failed, decided), plural(failed, "record"), records({ status: "FAILED" })],
    validates && ["Errors", count(raised), `a check raised${alsoFailed}`, records({ result: "ERROR" })],
  );
}

/** The last step is still filling, and would show as a dip. */
function perSecond(counts, step) {
  return counts.slice(0, -1).map((each) => (1000 * each) / step);
}

function throughput({ application: job, start_ms: start, step_ms: step, statuses, arrived }) {
  const bars = Object.entries(job.checks.length ? STATUSES : {}).map(([status, [label, colour]]) => ({
    label,
    colour,
    values: perSecond(statuses[status], step),
  }));
  const line = { label: "Arrived", colour: "ink", values: perSecond(arrived, step) };
  const label = "Records a second";
  return card(label, legend([...bars, line]), chart({ label, start, step, bars, line, unit: rate }));
}

function lag({ start_ms: start, step_ms: step, lag: values }) {
  const line = { label: "Records", colour: "series-0", values };
  return card("Lag", muted("Records not yet read"), chart({ label: "Lag", start, step, line }));
}

function reasons({ application: job, start_ms: start, step_ms: step, reasons: found }) {
  const label = "Failure reasons";
  if (!found.length)
    return card(label, null, empty("No failures", "No record has a failure or a warning in this time.", "good"));
  const colourOf = (reason) => (found.indexOf(reason) < COLOURED_REASONS ? `series-${found.indexOf(reason)}` : "other");
  const bars = found
    .slice(0, COLOURED_REASONS)
    .map((each) => ({ label: each.reason, colour: colourOf(each), values: each.counts }));
  if (found.length > COLOURED_REASONS) {
    const values = found[0].counts.map((_, at) => sum(found.slice(COLOURED_REASONS).map((each) => each.counts[at])));
    bars.push({ label: "Others", colour: "other", values });
  }
  const columns = [
    ["Reason", (each) => [swatch(colourOf(each)), reasonLink(job.name, each, start)], "clip"],
    ["Check", (each) => [muted(each.check), " ", each.result !== "FAIL" && badge(each.result)]],
    ["Records", (each) => count(each.total), "number"],
  ];
  return card(label, null, h("div.columns.split", chart({ label, start, step, bars }), table(columns, found)));
}
