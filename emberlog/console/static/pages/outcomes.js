// An application's decided records: the latest, or those behind one of its figures.

import { act, call, live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, plural, second } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { badge, card, confirm, empty, muted, notice, tag } from "../lib/widgets.js";

const STATUSES = { VALIDATED: "Validated records", FAILED: "Failed records", ERROR: "Records that wait for a retry" };
const RESULTS = { FAIL: "that failed", ERROR: "with an error in", WARN: "with a warning from" };

/** The filter may have a status, or a result with a check and a reason, and the time `since` which they count. */
export const outcomesHref = (application, filter) => href("journey", application, filter);

export function reasonLink(application, { result, check, reason }, since) {
  const filter = { result, check, reason: reason === "(other reasons)" ? null : reason, since };
  return h("a", { href: outcomesHref(application, filter), title: reason }, reason);
}

export function outcomes(application, { status, result, check, reason, since, before }, signal) {
  const filter = { status, result, check, reason, since };
  const said = h("div.stack");
  const columns = [
    ["Id", (each) => h("a.strong", { href: href("journey", application, { id: each.id }) }, each.id)],
    ["Status", (each) => badge(each.status)],
    ["Reasons", findings, "prose"],
    ["Decided", (each) => moment(each.timestamp), "time"],
  ];
  const retryButton = () => h("button.writes", { onclick: () => retry(application, said) }, "Retry errors");
  // A new page of the latest records each moment would move the one that is about to be clicked.
  return [
    said,
    live("statuses", { application, ...filter, before }, { signal }, ({ statuses, older, ...page }, reload) => [
      page.unsure && notice("Some errors here are too old to tell whether they were retried. Their journeys show it."),
      page.limited && notice("The console read its limit before this page was full. Older goes on from there."),
      card(
        title(filter),
        [
          statuses.some((each) => each.status === "ERROR") && retryButton(),
          before && h("a.button", { href: outcomesHref(application, filter) }, "Newest"),
          !before && h("button", { onclick: reload }, "Refresh"),
          older && h("a.button", { href: outcomesHref(application, { ...filter, before: older }) }, "Older"),
        ],
        statuses.length ? table(columns, statuses) : nothing(filter, page.limited),
      ),
    ]),
  ];
}

function title({ status, result, check, reason, since }) {
  const found = result && `Records ${RESULTS[result]} ${check ?? "a check"}${reason == null ? "" : `: ${reason}`}`;
  return (found || STATUSES[status] || "Latest records") + (since ? `, since ${second(Number(since))}` : "");
}

function nothing(filter, isLimited) {
  if (isLimited) return empty("None was found so far");
  if (Object.values(filter).some(Boolean)) return empty("There is no such record");
  return empty("No record has been decided yet", "Statuses appear as the job commits its batches.", "journey");
}

function findings({ errors, failed_checks: failures, warnings }) {
  const named = (each) => tag(`${each.check}: ${each.reason}`);
  const message = (each) => h("div", named(each), " ", muted(each.detail?.split("\n")[0]));
  return [errors.map(message), h("span.tags", [...failures, ...warnings].map(named))];
}

function retry(application, said) {
  const total = (errors) =>
    plural(
      errors.reduce((all, each) => all + each.total, 0),
      "error",
    );
  return act(said, "The retry failed", async () => {
    const { errors } = await call("errors", { application });
    if (!errors.length) return notice("Every error has been handed back already.", "plain");
    const kinds = errors.map((each) => `${count(each.total)} × ${each.check}: ${each.reason}`).join(", ");
    const text = `The job judges their records again, with the code that it runs then, and any that err meanwhile: ${kinds}.`;
    if (!(await confirm(`Retry ${total(errors)}?`, text, "Retry"))) return null;
    const done = await call("retry", { application }, { body: {} });
    return notice(`Handed ${total(done.errors)} back to ${application}.`, "good");
  });
}
