// The frame around the pages: the menu, the theme, and which page an address shows.

import { h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { href, route } from "./lib/routes.js";
import { empty } from "./lib/widgets.js";
import { application } from "./pages/application.js";
import { applications } from "./pages/applications.js";
import { brokers } from "./pages/brokers.js";
import { deadLetterTopic, deadLetterTopics } from "./pages/dead-letters.js";
import { group, groups } from "./pages/groups.js";
import { journey } from "./pages/journey.js";
import { quality } from "./pages/quality.js";
import { review } from "./pages/review.js";
import { subject, subjects } from "./pages/schemas.js";
import { topic } from "./pages/topic.js";
import { topics } from "./pages/topics.js";

// `list` shows the section, and `item` one thing in it.
const SECTIONS = {
  applications: { label: "Applications", heading: "Pipelines", list: applications, item: application },
  journey: { label: "Record journey", list: journey, item: journey },
  review: { label: "Review queue", list: review, item: review },
  "dead-letters": { label: "Dead letters", list: deadLetterTopics, item: deadLetterTopic },
  quality: { label: "Quality", list: quality },
  topics: { label: "Topics", heading: "Cluster", list: topics, item: topic },
  groups: { label: "Consumer groups", list: groups, item: group },
  schemas: { label: "Schemas", list: subjects, item: subject },
  brokers: { label: "Brokers", list: brokers },
};

const main = document.querySelector("main");
const menu = document.querySelector("nav");
let leaving = new AbortController();
let shown = null;

function show() {
  const { section, name, query } = route();
  const key = section || "applications";
  const entry = Object.hasOwn(SECTIONS, key) ? SECTIONS[key] : {};
  const page = (name ? entry.item : entry.list) ?? missing;
  const [place, focused] = [`${key}/${name}`, document.activeElement.id];
  leaving.abort();
  leaving = new AbortController();
  document.title = [name, entry.label, "Emberlog"].filter(Boolean).join(" · ");
  for (const link of menu.querySelectorAll("a")) link.ariaCurrent = link.dataset.section === key ? "page" : null;
  main.replaceChildren(h("div.page", page({ name, query, signal: leaving.signal, isHome: !section })));
  if (shown) ((place === shown && document.getElementById(focused)) || main).focus({ preventScroll: true });
  scrollTo(0, 0);
  shown = place;
}

function missing() {
  return empty("There is no such page", h("a", { href: href("applications") }, "Go to the applications"));
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  const other = theme === "dark" ? "light" : "dark";
  const button = document.querySelector("#theme");
  button.replaceChildren(icon(other), h("span", other === "dark" ? "Dark theme" : "Light theme"));
  button.onclick = () => {
    setTheme(other);
    storage()?.setItem("theme", other);
  };
}

function storage() {
  try {
    return localStorage;
  } catch {
    return null; // the browser may forbid it
  }
}

for (const [section, { label, heading }] of Object.entries(SECTIONS)) {
  if (heading) menu.append(h("h2", heading));
  menu.append(h("a", { href: href(section), "data-section": section }, icon(section), label));
}
setTheme(storage()?.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
document.querySelector("#skip").onclick = () => main.focus();
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
show();
