// A session's first page: the verdict, why, and where.

import { h } from "../dom.js";
import { most, percent, sum, time } from "../format.js";
import { table } from "../table.js";
import { pageLink } from "../view.js";
import { badge, bar, card, caveats, legend, named, note, verdict } from "../widgets.js";
import { heatCard } from "./heat.js";
import { workerBars } from "./steps.js";

const SHOWN_WORKERS = 6;

/** @param {FindingAnswer} finding @param {Overview} overview */
function findingOf(finding, { workers, diagnosis, culprit, focus }) {
  // The verdict at the top of the page already tells of the first finding, unless it is unknown.
  const isInVerdict = finding === diagnosis.findings[0] && diagnosis.verdict !== "unknown";
  const worker = workers.find((it) =>
    it.blamed && finding.hosts.includes(it.host) && (finding.ranks.length === 0 || finding.ranks.includes(it.rank ?? -1)));
  const saving = finding.saving_ns_per_step;
  return h("div", { class: "finding" },
    h("p", {}, badge(finding.cause), " ",
      saving ? h("strong", {}, `A fix saves ${time(saving)} a step (${percent(saving, diagnosis.step_ns)})`) : null),
    !isInVerdict && h("p", {}, finding.summary),
    finding.module && h("p", {}, h("strong", {}, "Module. "), finding.module),
    finding.source && h("p", {}, h("strong", {}, "Source. "), finding.source),
    h("ul", {}, finding.evidence.map((text) => h("li", {}, text))),
    finding.advice && h("p", {}, h("strong", {}, "What to do. "), finding.advice),
    worker && h("div", { class: "row" },
      h("a", { class: "button primary", href: pageLink("worker", { id: worker.id, step: worker.id === culprit ? focus?.step : null }) }, "See its step"),
      h("a", { class: "button", href: pageLink("timeline", worker.id === culprit ? {} : { first: worker.id }) }, "See the timeline")));
}

/** @param {Overview} overview */
function workersCard({ workers, peer }) {
  const rank = (/** @type {JobWorker} */ worker) => (worker.id === peer ? 0 : worker.blamed ? 1 : 2);
  const stepping = workers.filter((worker) => sum(worker.parts) > 0);
  const chosen = stepping.length <= SHOWN_WORKERS ? stepping : stepping.toSorted((a, b) => rank(a) - rank(b)).slice(0, SHOWN_WORKERS);
  return stepping.length > 0 && card("A mean step", legend(), workerBars(chosen),
    stepping.length > chosen.length && note(h("a", { href: pageLink("steps") }, `All ${stepping.length} workers`)));
}

/** @param {DiagnosisAnswer["heaviest_ops"]} ops */
function heaviestCard(ops) {
  const scale = most(ops.map((op) => op.ns_per_step));
  return ops.length > 0 && card("Heaviest ops", note(h("a", { href: pageLink("ops") }, "All ops")), table(ops, [
    { title: "Op", kind: "name widest", cell: (op) => named(op.name, pageLink("ops", { search: op.name })) },
    { title: "", kind: "wide", cell: (op) => bar(op.ns_per_step, scale) },
    { title: "A step", kind: "number", cell: (op) => time(op.ns_per_step) },
  ]));
}

/** @param {DiagnosisAnswer} diagnosis */
function jobCard({ layout, utilization: { mfu, covered } }) {
  const axes = Object.entries(layout).filter(([, size]) => (size ?? 1) > 1).map(([axis, size]) => `${axis} ${size}`);
  return (axes.length > 0 || mfu !== null) && card("The job", null,
    axes.length > 0 && h("p", {}, h("strong", {}, "Layout. "), axes.join(" × ")),
    mfu !== null && h("p", {}, h("strong", {}, "MFU. "),
      `${percent(mfu, 1)}, from the ${percent(covered ?? 0, 1)} of the kernel time whose flops are known`));
}

/** @param {Context} context */
export function overviewPage(context) {
  const { overview } = context;
  const { diagnosis } = overview;
  const troubled = overview.hosts.filter((host) => host.status !== "complete");
  return [
    verdict(diagnosis.verdict, diagnosis.summary),
    caveats(overview.caveats, true),
    h("div", { class: "columns" },
      h("div", { class: "stack" }, heatCard(context), workersCard(overview)),
      h("div", { class: "stack" },
        diagnosis.findings.length > 0 && card("Findings", null, diagnosis.findings.map((finding) => findingOf(finding, overview))),
        diagnosis.advice && card("What to do", null, h("p", {}, diagnosis.advice)),
        troubled.length > 0 && card("Incomplete hosts", null,
          troubled.map((host) => h("p", {}, badge(host.status), ` ${host.name}: ${host.reason}`))),
        jobCard(diagnosis),
        heaviestCard(diagnosis.heaviest_ops))),
  ];
}
