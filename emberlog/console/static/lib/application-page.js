// The frame of a page about one validating application, which the user chooses.

import { live } from "./api.js";
import { go, href } from "./routes.js";
import { card, code, empty, field, notice, select } from "./widgets.js";

/** Shows render(application, chooser). It asks again only until there is one, or typing would be lost. */
export function applicationPage(section, name, signal, render) {
  const found = new AbortController();
  const asking = { signal: AbortSignal.any([signal, found.signal]), seconds: 2 };
  return live("applications", {}, asking, ({ applications, problems }) => {
    const names = applications.filter((each) => each.checks.length).map((each) => each.name);
    const application = name || names[0];
    if (!application) return problems.length ? problems.map((each) => notice(each, "bad")) : noApplications();
    found.abort();
    const onchange = (event) => go(href(section, event.target.value));
    const options = [...new Set([...names, application])].map((each) => [each, each]);
    return render(application, field("Application", select({ onchange }, options, application)));
  });
}

export function noApplications() {
  const hint = ["A job appears here once Spark has started it. Run one with ", code("emberlog submit job.py"), "."];
  return card(null, null, empty("No application has run yet", hint, "applications"));
}
