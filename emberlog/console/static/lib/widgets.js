// The small parts that every page is made of.

import { fill, h } from "./dom.js";
import { percent, sentence } from "./format.js";
import { icon } from "./icons.js";
import { href, route } from "./routes.js";

const TONES = {
  good: ["running", "stable", "healthy", "up", "validated", "pass", "passing", "redriven"],
  bad: ["failed", "fail", "failing", "error", "rejected", "stopped_the_job", "offline", "down"],
  warn: [
    "silent",
    "degraded",
    "warn",
    "waiting",
    "under-replicated",
    "moving",
    "preparing_rebalancing",
    "completing_rebalancing",
  ],
};

export function toneOf(state) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(state.toLowerCase())) ?? "plain";
}

export const badge = (state) => h(`span.badge.${toneOf(state)}`, sentence(state.toLowerCase()));
export const tag = (text) => h("span.tag", text);
export const muted = (...text) => h("span.muted", text);
export const code = (text) => h("code", text);
export const topicLink = (name) => h("a", { href: href("topics", name) }, name);
export const notice = (text, tone = "warn") =>
  h(`p.notice.${tone}`, { role: "status" }, icon({ good: "good", plain: "info" }[tone] ?? "alert"), h("span", text));

/** Takes the share of each topic that a search has covered. */
export function searching(shares) {
  const parts = Object.entries(shares).map(([topic, share]) => `${percent(share, 1)} of ${topic}`);
  return parts.length > 0 && notice(`Still searching, so this may change. Read so far: ${parts.join(", ")}.`, "plain");
}

/** `parent` is [label, address]. */
export function header(title, { parent, about, beside, tools } = {}) {
  return h(
    "header",
    h(
      "div",
      parent && h("a.parent", { href: parent[1] }, parent[0], icon("chevron")),
      h("div.title", h("h1", title), beside),
      about && h("p.muted", about),
    ),
    tools && h("div.tools", tools),
  );
}

export function card(title, aside, ...content) {
  return h("section.card", title && h("div.card-head", h("h2", title), h("div.tools", aside)), content);
}

/** Each is [label, value, remark, address]. */
export function stats(...figures) {
  const figure = ([label, value, remark, address]) =>
    h(
      "div",
      h("dt", label),
      h("dd", address ? h("a", { href: address }, value) : value),
      remark && h("dd.remark", remark),
    );
  return h("dl.stats.card", figures.filter(Boolean).map(figure));
}

export function empty(title, hint, picture = "search") {
  return h("div.empty", icon(picture), h("h2", title), hint && h("p", hint));
}

export function failure(error, retry) {
  const [title, picture] = error.status === 404 ? ["Not found", "search"] : ["This can't be shown", "alert"];
  const button = h("button", { onclick: retry }, "Try again");
  const message = error.message.replace(/^(the|there|no|a|can't|partition) /, (start) => sentence(start));
  return h("div.empty.card.failure", { role: "alert" }, icon(picture), h("h2", title), h("p", message), button);
}

/** Links, of which one is current. Each is [label, address, isCurrent]. */
export function choices(style, label, options) {
  const link = ([text, address, isCurrent], index) =>
    h("a", { id: `${style}-${index}`, href: address, "aria-current": isCurrent && "true" }, text);
  return h(`div.${style}`, { role: "group", "aria-label": label }, options.map(link));
}

/** Each option is [value, label]. */
export function select(attributes, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text);
  return h("select", attributes, options.map(option));
}

export const field = (label, control) => h("label.field", h("span", label), control);

/** A box that narrows a list as one types. `over(rows, render)` gives the element that follows it. */
export function nameFilter(label) {
  let redraw = () => {};
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value: route().query.filter });
  input.addEventListener("input", () => {
    const { section, name, query } = route();
    history.replaceState(null, "", href(section, name, { ...query, filter: input.value }));
    redraw();
  });
  function over(rows, render) {
    const holder = h("div");
    redraw = () => {
      const matches = rows.filter((row) => row.name.toLowerCase().includes(input.value.trim().toLowerCase()));
      fill(holder, matches.length ? render(matches) : empty("Nothing matches", `No name contains “${input.value}”.`));
    };
    redraw();
    return holder;
  }
  return { input, over };
}

export function meter(part, whole, tone = "") {
  return h(`span.meter.${tone}`, h("i", { style: { width: `${whole ? (100 * part) / whole : 0}%` } }));
}

/** Resolves to whether the user agreed. */
export function confirm(title, text, action, ...fields) {
  function onsubmit(event) {
    event.preventDefault();
    dialog.close("yes");
  }
  const buttons = [
    h("button", { type: "button", onclick: () => dialog.close("") }, "Cancel"),
    h("button.primary", action),
  ];
  const form = h("form", { onsubmit }, h("h2", title), h("p", text), fields, h("div.tools", buttons));
  const dialog = h("dialog", { "aria-label": title }, form);
  document.querySelector(".page").append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

/** Broker ids, with those that are out of sync marked. */
export function replicas({ replicas: all, in_sync: inSync }) {
  const chip = (id) =>
    inSync.includes(id) ? tag(id) : h("span.tag.bad", { title: "Out of sync" }, `broker ${id} out of sync`);
  return h("span.tags", all.map(chip));
}
