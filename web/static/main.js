// Shows the page that the URL names.

import { Refused, ask, get, isStored } from "./api.js";
import { byId, fill, h, keepingFocus, visible } from "./dom.js";
import { showHeader } from "./header.js";
import { onKey } from "./keys.js";
import { collectivesPage } from "./pages/collectives.js";
import { diffPage } from "./pages/diff.js";
import { flamePage } from "./pages/flame.js";
import { memoryPage } from "./pages/memory.js";
import { nodePage } from "./pages/node.js";
import { opsPage } from "./pages/ops.js";
import { overviewPage } from "./pages/overview.js";
import { sessionsPage } from "./pages/sessions.js";
import { stepsPage } from "./pages/steps.js";
import { unstoredPage } from "./pages/unstored.js";
import { workerPage } from "./pages/worker.js";
import { startTheme } from "./theme.js";
import { timelinePage } from "./timeline/page.js";
import { hideTip } from "./tooltip.js";
import { currentView, pageLink, remember } from "./view.js";
import { empty, failure } from "./widgets.js";

/** @type {Map<string, (context: Context) => Child | Promise<Child>>} */
const PAGES = new Map(Object.entries({
  overview: overviewPage, timeline: timelinePage, steps: stepsPage, worker: workerPage, ops: opsPage,
  collectives: collectivesPage, flame: flamePage, node: nodePage, memory: memoryPage, diff: diffPage,
}));

let leaving = new AbortController();
let shownPage = "";

/** A viewer of one profile has no list worth showing. @param {AbortSignal} signal */
async function skipToOnlySession(signal) {
  /** @type {[ServerInfo, SessionList]} */
  const [{ live }, { sessions }] = await Promise.all([get("info", signal), get("sessions", signal)]);
  if (!live && sessions.length === 1 && isStored(sessions[0])) remember({ session: sessions[0].session_id });
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const main = byId("main");
  main.ariaBusy = "true";
  let [view, page] = [currentView(), "sessions"];
  /** @type {HostState[] | null} */
  let hosts = null;
  /** @type {Child} */
  let content;
  try {
    if (!location.hash) await skipToOnlySession(signal);
    view = currentView();
    if (view.get("session")) {
      page = view.get("page") ?? "overview";
      /** @type {Overview} */
      const overview = await ask({ view, signal }, "overview");
      hosts = overview.hosts;
      content = await (PAGES.get(page)?.({ view, overview, signal }) ??
        empty("There is no such page", h("a", { href: pageLink("overview") }, "Go to the overview")));
    } else content = await sessionsPage(view, signal);
  } catch (error) {
    const session = view.get("session");
    const mayBeUnstored = session && !hosts && error instanceof Refused && [404, 409].includes(error.status);
    content = (mayBeUnstored && (await unstoredPage(session, signal, show))) || failure(error, show);
  }
  if (signal.aborted) return;
  document.title = visible([view.get("session"), page, "fleetprof"].filter(Boolean).join(" · "));
  hideTip();
  showHeader(view, page, hosts);
  keepingFocus(() => fill(main, content));
  if (page !== shownPage) scrollTo(0, 0);
  main.dataset.page = shownPage = page;
  main.ariaBusy = "false";
}

startTheme();
showHeader(currentView(), "", null);
addEventListener("keydown", onKey);
addEventListener("hashchange", show);
show();
