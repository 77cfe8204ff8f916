// Calls the API, and keeps a part of a page filled from it.

import { fill, h } from "./dom.js";
import { queryText } from "./routes.js";
import { failure, notice } from "./widgets.js";

const FOCUSABLE = "a, button, input, select, summary, [tabindex]";
const RETRY_SECONDS = 3;

export async function call(path, query = {}, { signal, body } = {}) {
  const write = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  // Without the user and password that the page's own address may hold, which fetch refuses.
  const address = new URL(`api/${path}?${queryText(query)}`, location.origin + location.pathname);
  const response = await fetch(address, { signal, ...write }).catch(() => {
    throw new Error("the console's server does not answer");
  });
  document.body.classList.toggle("read-only", response.headers.get("emberlog-rights") === "read");
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.message ?? `the console's server answered HTTP ${response.status}: its log has the cause`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** Shows in `holder` what an action resolves to, or why it failed. */
export async function act(holder, failed, action) {
  fill(holder, notice("Working…", "plain"));
  fill(holder, await action().catch((error) => notice(`${failed}: ${error.message}.`, "bad")));
}

/**
 * An element that shows render(answer, reload), and asks again every `seconds`. When that fails, the last answer
 * stays under a warning, and even one with no `seconds` is asked for again.
 */
export function live(path, query, { signal, seconds }, render) {
  const warning = h("div.stack");
  const content = h("div.stack", h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i")));
  let last, timer;
  let asked = 0;

  async function load() {
    const turn = ++asked;
    let pause = seconds;
    clearTimeout(timer);
    try {
      const answer = await call(path, query, { signal });
      const text = JSON.stringify(answer);
      if (turn < asked) return; // a later answer is on its way
      const isHeld = text !== last && last && isInUse(content);
      fill(warning, isHeld && h("div.paused", notice("Paused while you select. There is newer data.", "plain")));
      if (Object.keys(answer.searching ?? {}).length) pause = 0.1; // a search goes on only while it is asked
      if (isHeld) pause = 1;
      else if (text !== last) refill(content, render(answer, load));
      last = isHeld ? last : text;
    } catch (error) {
      if (signal.aborted || turn < asked) return;
      if (last && error.status !== 404) fill(warning, notice(`Not up to date: ${error.message}.`, "bad"));
      else if (last !== null || !content.contains(document.activeElement)) fill(content, failure(error, load));
      if (!last || error.status === 404) last = null;
      if (!error.status || error.status >= 500) pause ||= RETRY_SECONDS;
    }
    wait(pause);
  }

  function wait(pause) {
    if (!pause || signal.aborted) return;
    // One that a newer answer has replaced, as in a row's details, stops asking.
    timer = setTimeout(() => (document.hidden ? wait(pause) : content.isConnected && load()), pause * 1000);
  }

  signal.addEventListener("abort", () => clearTimeout(timer));
  load();
  return h("div.stack", warning, content);
}

/** New content would take away a selection, or what is being clicked. */
function isInUse(element) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && element.contains(selection.anchorNode);
  return isSelected || element.querySelector(":active") !== null;
}

/** Keeps the keyboard's place, and how far each part was scrolled. */
function refill(element, children) {
  const focus = [...element.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolls = [...element.querySelectorAll(".scroll")].map((part) => part.scrollLeft);
  fill(element, children);
  element.querySelectorAll(FOCUSABLE)[focus]?.focus({ preventScroll: true });
  element.querySelectorAll(".scroll").forEach((part, index) => (part.scrollLeft = scrolls[index] ?? 0));
}
