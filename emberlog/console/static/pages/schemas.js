import { live } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural, sentence } from "../lib/format.js";
import { coloured } from "../lib/payload.js";
import { go, href } from "../lib/routes.js";
import { table } from "../lib/table.js";
import { card, code, empty, field, header, muted, nameFilter, notice, select, stats, tag } from "../lib/widgets.js";

const TYPES = { AVRO: "Avro", JSON: "JSON Schema", PROTOBUF: "Protobuf" };
const MOST_LINES = 5000;
const CONTEXT = 8;

const COLUMNS = [
  ["Subject", (each) => h("a.strong", { href: href("schemas", each.name) }, each.name), "wide"],
  ["Format", (each) => each.type && tag(TYPES[each.type] ?? each.type), "time"],
  ["Latest version", (each) => count(each.version), "number"],
  ["Schema id", (each) => each.id ?? "–", "number"],
];

export function subjects({ signal }) {
  const filter = nameFilter("Filter subjects");
  const nothing = () =>
    empty("No schemas yet", ["Add one with ", code("emberlog schema register SUBJECT FILE"), "."], "schemas");
  return [
    header("Schemas", { tools: filter.input }),
    live("subjects", {}, { signal }, ({ subjects: found, detailed }) => [
      found.length > detailed &&
        notice(`Only the first ${detailed} subjects show their versions here. Open any other to see its own.`),
      card(null, null, found.length ? filter.over(found, (rows) => table(COLUMNS, rows)) : nothing()),
    ]),
  ];
}

export function subject({ name, query: { version, against }, signal }) {
  return [
    header(name, { parent: ["Schemas", href("schemas")] }),
    live("subject", { name, version, against }, { signal }, (found) => {
      const options = [...found.versions].reverse().map((each) => [each, `Version ${each}`]);
      const onchange = () => go(href("schemas", name, { version: shown.value, against: other.value }));
      const shown = select({ onchange }, options, found.version);
      const other = select({ onchange, disabled: options.length < 2 }, [["", "Nothing"], ...options], against);
      const lines = found.diff?.lines ?? found.text.split("\n").map((text, at) => [" ", null, at + 1, text]);
      const total = (mark) => lines.filter((line) => line[0] === mark).length;
      const changes = found.diff && [
        h("span.badge.good", `${total("+")} added`),
        h("span.badge.bad", `${total("-")} removed`),
      ];
      return [
        stats(
          ["Format", TYPES[found.type] ?? found.type],
          ["Compatibility", sentence(found.compatibility.toLowerCase())],
          ["Versions", count(found.versions.length)],
          ["Schema id", found.id],
        ),
        h("div.controls", field("Show", shown), field("Compare with", other)),
        found.diff?.coarse && notice("These versions differ too widely to be compared line by line."),
        card(
          found.diff ? `From version ${against} to ${found.version}` : `Version ${found.version}`,
          changes,
          listing(found.diff ? folded(lines) : lines),
        ),
      ];
    }),
  ];
}

/** Each run of lines far from any change becomes its length. */
function folded(lines) {
  const kept = [];
  lines.forEach((line, at) => {
    if (lines.slice(Math.max(at - CONTEXT, 0), at + CONTEXT + 1).some(([mark]) => mark !== " ")) kept.push(line);
    else kept.push(typeof kept.at(-1) === "number" ? kept.pop() + 1 : 1);
  });
  return kept;
}

function listing(lines) {
  function row(line) {
    if (typeof line === "number") return h("div.fold", plural(line, "unchanged line"));
    const [mark, before, after, text] = line;
    const style = { "+": "added", "-": "removed" }[mark] ?? "";
    return h(
      `div.${style}`,
      h("span.gutter", before),
      h("span.gutter", after),
      h("span.sign", mark),
      h("span", coloured(text)),
    );
  }
  const rest = lines.length - MOST_LINES;
  return [
    h("div.listing", lines.slice(0, MOST_LINES).map(row)),
    rest > 0 &&
      h("p.foot", muted(`${plural(rest, "more line")} not shown. emberlog schema show prints a whole version.`)),
  ];
}
