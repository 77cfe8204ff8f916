// The records that wait, where a person passes or fails those that are held.

import { act, call, live } from "../lib/api.js";
import { applicationPage } from "../lib/application-page.js";
import { h } from "../lib/dom.js";
import { count, second, sentence } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { card, choices, confirm, empty, field, header, muted, notice, tag } from "../lib/widgets.js";

export const WAITS_FOR = { decision: "a person", event: "an event", call: "a call" };

export function review({ name, query, signal }) {
  const kind = Object.hasOwn(WAITS_FOR, query.kind) ? query.kind : "decision";
  const said = h("div.stack");
  return [
    header("Review queue", { about: "The records that wait, the oldest first. Only the first decision counts." }),
    applicationPage("review", name, signal, (application, chooser) => [
      h("div.controls", chooser),
      said,
      live("queue", { application, kind }, { signal, seconds: 2 }, (found, reload) => {
        const tabs = Object.entries(WAITS_FOR).map(([each, words]) => [
          `For ${words} (${count(found.counts[each])})`,
          href("review", application, { kind: each }),
          each === kind,
        ]);
        const onDecide = (id, result) => decide(application, id, result, said).then(reload);
        return [
          found.state !== "running" && notice("The job is not running. Decisions are logged, and count when it is."),
          choices("tabs", "What records wait for", tabs),
          card(null, null, queue(application, kind, found, onDecide)),
        ];
      }),
    ]),
  ];
}

function queue(application, kind, { records, counts }, onDecide) {
  if (!records.length) return empty(`No record waits for ${WAITS_FOR[kind]}`, null, "good");
  const own = (record) => record.waits.filter((each) => each.kind === kind);
  const deadline = (record) => Math.min(...own(record).map((each) => each.until ?? Infinity));
  const why = ({ check, reason, detail }) => h("div", tag(reason ? `${check}: ${reason}` : check), " ", muted(detail));
  function actions(record) {
    const by = own(record).find((each) => each.decided_by)?.decided_by;
    if (by) return muted(`Decided by ${by}`);
    // A decision names an id, and goes to the oldest record that waits with it.
    if (records.find((each) => each.id === record.id) !== record) return muted("Behind another with this id");
    const button = (result) =>
      h("button.small.writes", { onclick: () => onDecide(record.id, result) }, sentence(result.toLowerCase()));
    return kind === "decision" && [button("PASS"), " ", button("FAIL")];
  }
  const columns = [
    ["Id", (each) => h("a.strong", { href: href("journey", application, { id: each.id }) }, each.id)],
    ["Why", (each) => own(each).map(why)],
    ["", actions, "time"],
    ["Since", (each) => second(own(each)[0].since), "time"],
    ["Until", (each) => (deadline(each) < Infinity ? second(deadline(each)) : muted("No deadline")), "time"],
  ];
  const rest = records.length < counts[kind] && `The oldest ${count(records.length)} of ${count(counts[kind])}.`;
  return [table(columns, records), rest && h("p.foot", muted(rest))];
}

async function decide(application, id, result, said) {
  const verb = sentence(result.toLowerCase());
  const why = h("input", { required: true, pattern: ".*\\S.*", maxlength: 1000, autofocus: true });
  if (!(await confirm(`${verb} ${id}?`, "Your login and your reason go into its verdict.", verb, field("Why", why))))
    return;
  await act(said, "The decision was not taken", async () => {
    const { by, checks } = await call("decide", { application }, { body: { id, result, why: why.value } });
    return notice(
      `${by} has decided that ${id} ${result === "PASS" ? "passes" : "fails"} ${checks.join(", ")}.`,
      "good",
    );
  });
}
