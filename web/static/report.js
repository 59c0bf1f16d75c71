// The page of `diagnose --html`. It is made of the other pages' parts, and its answers are in the file.

import { byId, fill, h } from "./dom.js";
import { collectivesCards } from "./pages/collectives.js";
import { placeParams } from "./pages/fixes.js";
import { overviewPage } from "./pages/overview.js";
import { workCards } from "./pages/work.js";
import { startTheme } from "./theme.js";
import { timelinePage } from "./timeline/page.js";
import { merged } from "./view.js";
import { caveats, note, toolbar } from "./widgets.js";

/** @type {ReportAnswers} */
const { title, overview, ops, collectives, step } = JSON.parse(byId("answers").textContent ?? "");
const context = { view: new URLSearchParams(), overview, signal: new AbortController().signal };

/** Those that the top of the page has not shown. @param {string[]} sentences */
function moreCaveats(sentences) {
  return caveats(sentences.filter((text) => !overview.caveats.includes(text)), true);
}

/** @param {ReportStep} shown */
function timelineOf({ place, timeline }) {
  const fix = overview.fixes.find((it) => it.place?.worker === place.worker && it.place.step === place.step);
  const view = merged({ ...placeParams(place, fix && overview.diagnosis.findings[fix.finding]), open: timeline.workers.map(({ id }) => id).join(",") });
  return [timelinePage({ ...context, view, window: timeline }), moreCaveats(timeline.caveats)];
}

startTheme();
fill(byId("main"),
  h("div", { class: "row" }, h("strong", { class: "grow" }, `fleetprof: ${title}`), note("For every step and worker, open the profile with ", h("code", {}, "fleetprof ui"), ".")),
  overviewPage(context),
  step && timelineOf(step),
  toolbar("Ops"), moreCaveats(ops.caveats), workCards(ops, context.signal),
  collectives.collectives.length > 0 && [toolbar("Collectives"), moreCaveats(collectives.caveats), collectivesCards(collectives, context)]);
