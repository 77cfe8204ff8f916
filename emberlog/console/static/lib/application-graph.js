// An application's description and activity, as nodes and edges.

import { compact, percent, rate, sentence, sum } from "./format.js";
import { graph } from "./graph.js";
import { href } from "./routes.js";

const KINDS = {
  record: "Python",
  column: "Spark column",
  frame: "pandas",
  keyed: "Keyed",
  reserving: "Reserving",
  awaiting: "Awaiting",
  async: "Async call",
  expectations: "Expectations",
};

const FINDINGS = { FAIL: ["fail", "bad"], ERROR: ["raise", "bad"], WARN: ["warn", "warn"] };

export const kindOf = ({ key, kind, severity }) =>
  (severity === "shadow" ? "Shadow · " : "") + (key ? `By ${key}` : (KINDS[kind] ?? kind));

export function applicationGraphs(activity) {
  const { checks, stream_inputs: inputs, stream_outputs: outputs } = activity.application;
  return [checks.length > 0 && validation(activity), inputs.length + outputs.length > 0 && streams(activity)];
}

function validation(activity) {
  const { application, statuses, reasons } = activity;
  const decided = sum(Object.values(statuses).flat());
  const [inputs, outputs] = [application.inputs, application.outputs].map((ports) => topicNodes(activity, ports));
  const isBusy = application.state === "running" && outputs[0].isBusy;
  const checks = application.checks.map((check) => {
    const total = (result) =>
      sum(reasons.filter((each) => each.check === check.name && each.result === result).map((each) => each.total));
    const found = Object.keys(FINDINGS).filter(total).slice(0, 2);
    const shares = found.map((result) => `${percent(total(result), decided)} ${FINDINGS[result][0]}`);
    // Statuses don't name shadow checks, nor tell a check that passed from one that was not run.
    // Nor do they show that a suite failed on a whole batch.
    const quiet = decided && check.severity !== "shadow" ? "no record failed" : "";
    const filter = { result: found[0] ?? "FAIL", check: check.name, since: activity.start_ms };
    return {
      title: check.name,
      note: kindOf(check),
      figure: shares.join(", ") || quiet,
      tone: FINDINGS[found[0]]?.[1] ?? "good",
      kind: "check",
      needs: check.needs,
      href: check.severity !== "shadow" && href("journey", application.name, filter),
    };
  });
  const aggregator = {
    title: "Aggregator",
    note: `By ${application.id_field}`,
    figure: decided ? `${percent(sum(statuses.VALIDATED), decided)} valid` : "",
    tone: "good",
    kind: "stage",
    href: href("journey", application.name),
  };
  const feeds = (check) => inputs.filter((input, index) => index === 0 || check.needs.includes(input.title));
  return graph(
    `How ${application.name} validates`,
    [inputs, checks, [aggregator], outputs],
    [
      ...checks.flatMap((check) => feeds(check).map((input) => [input, check, isBusy && input.isBusy])),
      ...checks.map((check) => [check, aggregator, isBusy]),
      ...outputs.map((output) => [aggregator, output, isBusy && output.isBusy]),
    ],
  );
}

function streams(activity) {
  const { application } = activity;
  const inputs = topicNodes(
    activity,
    application.stream_inputs.map((topic) => ({ topic, role: "input" })),
  );
  const outputs = topicNodes(activity, application.stream_outputs);
  const queries = { title: "Streaming queries", note: "Spark", figure: "", kind: "stage" };
  const flows = (topic) => application.state === "running" && topic.isBusy;
  return graph(
    `What ${application.name} reads and writes`,
    [inputs, [queries], outputs],
    [...inputs.map((each) => [each, queries, flows(each)]), ...outputs.map((each) => [queries, each, flows(each)])],
  );
}

function topicNodes({ topics }, ports) {
  return ports.map(({ topic, role }) => ({
    title: topic,
    note: sentence(role) + (topics[topic].lag == null ? "" : ` · lag ${compact(topics[topic].lag)}`),
    figure: rate(topics[topic].rate),
    kind: "topic",
    href: href(role === "dead_letters" ? "dead-letters" : "topics", topic),
    isBusy: topics[topic].rate > 0,
  }));
}
