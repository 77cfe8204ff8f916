// One record's way through an application. With no id, the page lists records to choose from.

import { call, live } from "../lib/api.js";
import { kindOf } from "../lib/application-graph.js";
import { applicationPage } from "../lib/application-page.js";
import { fill, h } from "../lib/dom.js";
import { duration, moment, second } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { coloured, panel } from "../lib/payload.js";
import { go, href, recordHref } from "../lib/routes.js";
import { badge, card, code, empty, field, header, muted, notice, searching, toneOf } from "../lib/widgets.js";
import { outcomes } from "./outcomes.js";
import { WAITS_FOR } from "./review.js";

const FATES = {
  judged: ["good", "Received"],
  unread: ["plain", "Received, and not yet read by the job"],
  repeat: ["plain", "Sent again, and dropped as a repeat"],
  resent: ["plain", "Sent again: a repeat, unless the job had forgotten its id by then"],
  tombstone: ["plain", "Received as a tombstone, which is not judged"],
  earlier: ["plain", "Judged before, and its id was forgotten since"],
  rejected: ["bad", "Rejected as a dead letter"],
};

export function journey({ name, query, signal }) {
  const about = "Follow one record by its id, from its topic through each check to its status.";
  const states = new Map(); // by check and key; they outlast each new answer
  return [
    header("Record journey", { about }),
    applicationPage("journey", name, signal, (application, chooser) => [
      finder(application, chooser, query.id),
      query.id
        ? live("journey", { application, id: query.id }, { signal, seconds: 1 }, (found) => steps(found, states))
        : outcomes(application, query, signal),
    ]),
  ];
}

function finder(application, chooser, id) {
  const input = h("input", { type: "search", value: id, spellcheck: "false" });
  function onsubmit(event) {
    event.preventDefault();
    go(href("journey", application, { id: input.value.trim() && input.value }));
  }
  return h("form.controls", { onsubmit }, chooser, field("Record id", input), h("button.primary", "Trace"));
}

function steps(found, states) {
  const { application, id, record, copies, waits, answers, status } = found;
  const topicOf = (role) => [...application.inputs, ...application.outputs].find((port) => port.role === role).topic;
  const isComplete = !Object.keys(found.searching).length;
  if (!copies.length && !status) {
    const hint = [
      "Nothing in ",
      code(topicOf("source")),
      " has ",
      code(id),
      " as its ",
      code(application.id_field),
      ".",
    ];
    return isComplete ? card(null, null, empty("No record with this id was found", hint)) : searching(found.searching);
  }
  const place = (role, { partition, offset, timestamp }) => [
    h("a", { href: recordHref(topicOf(role), partition, offset) }, `${topicOf(role)} ${partition}:${offset}`),
    muted(` at ${moment(timestamp)}`),
  ];
  function arrival(copy) {
    const letters = href("dead-letters", topicOf("dead_letters"), { reason: copy.why?.reason });
    const why = copy.why && h("div", h("a", { href: letters }, code(copy.why.reason)), " ", copy.why.detail);
    return step(...FATES[copy.fate], place("source", copy), why);
  }
  const took = record && status && status.timestamp - record.timestamp;
  const isDropped = !record && !status && isComplete;
  const unjudged = copies.some((each) => each.why) ? "rejected" : "not_judged";
  const timeline = h(
    "ol.timeline",
    copies.length ? copies.map(arrival) : step("plain", "Received", muted("The record itself has not been found.")),
    !isDropped && checks(found, isComplete),
    answers.map(answer),
    status &&
      step(
        toneOf(status.status),
        ["Decided", badge(status.status), took > 0 && muted(`after ${duration(took)}`)],
        place("status", status),
      ),
    !status && !isDropped && step("plain", isComplete ? "No status yet" : "No status was found so far"),
  );
  const state = waits?.length ? "waiting" : (status?.status ?? (isDropped ? unjudged : "undecided"));
  return [
    searching(found.searching),
    found.problem && notice(`The record is shown undecoded: ${found.problem}.`),
    found.clipped && notice("This id is in the log too often to show all. Only the first and the latest are here."),
    !waits && notice("Too many records wait for the console to tell whether this one does."),
    h(
      "div.columns.top",
      card(id, badge(state), timeline),
      record && h("div.stack", card(null, null, h("div.padded", panel("Record", record.value))), kept(found, states)),
    ),
  ];
}

function checks({ application, verdicts, waits, status }, isComplete) {
  const names = new Set([...application.checks.map((each) => each.name), ...verdicts.map((each) => each.check)]);
  return [...names].map((name) => {
    const check = application.checks.find((each) => each.name === name);
    const verdict = verdicts.find((each) => each.check === name);
    const wait = waits?.find((each) => each.check === name);
    const title = [name, (wait || verdict) && badge(wait ? "waiting" : verdict.result), check && muted(kindOf(check))];
    const said = ({ reason, detail }) => [reason && code(reason), detail && [" ", h("span.lines", detail)]];
    if (wait) {
      const until = wait.until == null ? "with no deadline" : `until ${second(wait.until)}`;
      const queue = href("review", application.name, { kind: wait.kind });
      const link = h("a", { href: queue }, `Waits for ${WAITS_FOR[wait.kind]}`);
      return step("warn", title, link, ` since ${second(wait.since)}, ${until}. `, said(wait));
    }
    if (verdict) return step(check?.severity === "shadow" ? "plain" : toneOf(verdict.result), title, said(verdict));
    const absent = status ? "It gave no verdict, or that has expired." : "Its verdict comes with the status.";
    return step("plain", title, muted(isComplete ? absent : "No verdict was found so far."));
  });
}

function answer({ kind, by, why, findings, timestamp }) {
  const results = findings.map((each) => [each.check, badge(each.result)]);
  const title = kind === "decision" ? `${by} decided` : "A call was answered";
  return step("plain", [title, results], why && `${why} `, muted(`at ${moment(timestamp)}`));
}

/** What each check keeps for the record's key. It is read on request, since that starts Spark. */
function kept({ application, keys }, states) {
  function block([check, key]) {
    const name = JSON.stringify([check, key]);
    const shown = states.get(name) ?? states.set(name, h("div.stack")).get(name);
    async function onclick() {
      fill(shown, notice("Reading the checkpoint, which takes some seconds…", "plain"));
      try {
        const { text } = await call("state", { application: application.name, check, key }, { body: {} });
        fill(
          shown,
          h("pre", coloured(text)),
          muted(`As the last finished batch had left it at ${second(Date.now())}.`),
        );
      } catch (error) {
        fill(shown, notice(`The state is not known: ${error.message}.`, "bad"));
      }
    }
    const button = key == null ? muted("The record has no key") : h("button.small", { onclick }, "Show state");
    return h("div.payload", h("h3", h("span", check, " ", key != null && code(key)), button), shown);
  }
  const blocks = Object.entries(keys).map(block);
  return blocks.length > 0 && card("State for its keys", null, h("div.padded.stack", blocks));
}

function step(tone, title, ...text) {
  return h("li", h(`span.mark.${tone}`, icon(tone)), h("div", h("h3", title), h("div.said", text)));
}
