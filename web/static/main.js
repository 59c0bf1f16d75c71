// Shows the page that the URL names.

import { ask, get, isStored } from "./api.js";
import { byId, fill, h, keepingFocus, visible } from "./dom.js";
import { showHeader } from "./header.js";
import { onKey } from "./keys.js";
import { diffPage } from "./pages/diff.js";
import { flamePage } from "./pages/flame.js";
import { memoryPage } from "./pages/memory.js";
import { nodePage } from "./pages/node.js";
import { opsPage } from "./pages/ops.js";
import { overviewPage } from "./pages/overview.js";
import { sessionsPage } from "./pages/sessions.js";
import { stepsPage } from "./pages/steps.js";
import { workerPage } from "./pages/worker.js";
import { startTheme } from "./theme.js";
import { timelinePage } from "./timeline/page.js";
import { hideTip } from "./tooltip.js";
import { currentView, pageLink, remember } from "./view.js";
import { empty, failure } from "./widgets.js";

/** @type {Map<string, (context: Context) => Child | Promise<Child>>} */
const PAGES = new Map(Object.entries({
  overview: overviewPage, timeline: timelinePage, steps: stepsPage, worker: workerPage, ops: opsPage,
  flame: flamePage, node: nodePage, memory: memoryPage, diff: diffPage,
}));

let leaving = new AbortController();
let shownPage = "";
/** Every page needs the overview, and a stored session does not change. @type {{key: string, overview: Overview} | null} */
let known = null;

/** @param {URLSearchParams} view @param {AbortSignal} signal @returns {Promise<Overview>} */
async function overviewOf(view, signal) {
  const key = JSON.stringify([view.get("session"), view.getAll("host")]);
  if (known?.key !== key) known = { key, overview: await ask({ view, signal }, "overview") };
  return known.overview;
}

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
  /** @type {HostState[]} */
  let hosts = [];
  /** @type {Child} */
  let content;
  try {
    if (!location.hash) await skipToOnlySession(signal);
    view = currentView();
    if (view.get("session")) {
      page = view.get("page") ?? "overview";
      const overview = await overviewOf(view, signal);
      hosts = overview.hosts;
      content = await (PAGES.get(page)?.({ view, overview, signal }) ??
        empty("There is no such page", h("a", { href: pageLink("overview") }, "Go to the overview")));
    } else content = await sessionsPage(view, signal);
  } catch (error) {
    content = failure(error, show);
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
showHeader(currentView(), "", []);
addEventListener("keydown", onKey);
addEventListener("hashchange", show);
show();
