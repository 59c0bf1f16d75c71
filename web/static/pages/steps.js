// Each worker's mean step, by part.

import { h } from "../dom.js";
import { PARTS, capital, counted, most, ranges, sum, time } from "../format.js";
import { numbers, sortedTable, table } from "../table.js";
import { pageLink } from "../view.js";
import { badge, card, caveats, empty, legend, named, note, partsBar, toolbar } from "../widgets.js";

/** @param {JobWorker[]} workers @returns {import("../table.js").Column<JobWorker>[]} */
function columnsOf(workers) {
  const scale = most(workers.map((worker) => sum(worker.parts)));
  return [
    { title: "Worker", kind: "short", key: "worker", by: (it) => it.label, cell: (it) => named(it.label, pageLink("worker", { id: it.id })) },
    { title: "", cell: (it) => it.blamed && badge("blamed") },
    { title: "", kind: "widest", cell: (it) => partsBar(it.label, it.parts, scale) },
    numbers("Step", (it) => sum(it.parts), time),
  ];
}

/** Which steps the means are over. @param {DiagnosisAnswer} diagnosis */
export function meanOf({ steps }) {
  return steps.length === 0 ? "The mean of all steps" : `The mean of ${counted(steps.length, "step")} (${ranges(steps)})`;
}

/** @param {JobWorker[]} workers */
export function workerBars(workers) {
  return table(workers, columnsOf(workers));
}

/** @param {Context} context */
export function stepsPage({ overview }) {
  const workers = overview.workers.toSorted((a, b) => Number(b.blamed) - Number(a.blamed));
  if (!workers.some((worker) => sum(worker.parts))) {
    return [toolbar("Steps"), h("div", { class: "card" }, empty("No steps were traced", "The timeline and the op tables do not need them.")), caveats(overview.caveats, true)];
  }
  const parts = PARTS.map((name, part) =>
    numbers(capital(name), (/** @type {JobWorker} */ it) => it.parts[part], time));
  return [
    toolbar("Steps"),
    caveats(overview.caveats),
    card("A mean step of each worker", legend(),
      note(`${meanOf(overview.diagnosis)}. `, "In synchronous training every worker has the same step time, and the slow one is the one that waits least."),
      sortedTable("workers", workers, [...columnsOf(workers), ...parts], (worker) => worker.blamed)),
  ];
}
