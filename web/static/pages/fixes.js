// The findings, in the order in which to fix them.

import { h } from "../dom.js";
import { percent, time } from "../format.js";
import { pageLink, windowAround } from "../view.js";
import { badge, card, facts, withCode } from "../widgets.js";

/** The timeline's settings that show a finding. @param {Place} place @param {FindingAnswer} [finding] */
export function placeParams(place, finding) {
  return { first: place.worker, ...windowAround(place.start_ns, place.end_ns), mark: place.mark?.join(","), find: finding?.op };
}

/** @param {Fix} fix @param {number} rank From 0. @param {DiagnosisAnswer} diagnosis */
function fixOf({ finding: at, place }, rank, diagnosis) {
  const finding = diagnosis.findings[at];
  const saving = finding.saving_ns_per_step;
  const isInVerdict = diagnosis.summary.includes(finding.summary);
  return h("div", { class: "finding" },
    h("p", {}, h("strong", {}, `${rank + 1}. `), badge(finding.cause), " ",
      saving > 0 && h("strong", {}, `Saves ${time(saving)} a step (${percent(saving, diagnosis.step_ns)})`)),
    (!isInVerdict || diagnosis.findings.length > 1) && h("p", {}, withCode(finding.summary)),
    facts([
      ["Module", finding.module && h("code", {}, finding.module)],
      ["Source", finding.source && h("code", {}, finding.source)],
      ["Try", withCode(finding.advice)],
    ]),
    finding.evidence.length > 0 && h("details", { open: isInVerdict || rank === 0 },
      h("summary", { class: "muted" }, "Evidence"), h("ul", {}, finding.evidence.map((text) => h("li", {}, withCode(text))))),
    place && h("div", { class: "row onward" },
      h("a", { class: "button primary", href: pageLink("timeline", placeParams(place, finding)) }, "See it in the timeline"),
      h("a", { class: "button", href: pageLink("worker", { id: place.worker, step: place.step }) }, "See its step")));
}

/** @param {Overview} overview */
export function fixesCard({ diagnosis, fixes }) {
  return card("Fixes, by what each would save", null,
    fixes.map((fix, rank) => fixOf(fix, rank, diagnosis)),
    fixes.length === 0 && h("p", {}, withCode(diagnosis.advice ?? "No fix was found that would save a notable part of the step.")));
}
