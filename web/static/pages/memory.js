// Memory over time, by worker and by op.

import { ask } from "../api.js";
import { sparkline } from "../canvas.js";
import { h } from "../dom.js";
import { bytes, count, most, percent, reading } from "../format.js";
import { levelPlot } from "../plot.js";
import { numbers, sortedTable } from "../table.js";
import { numberIn, pageLink, windowAround } from "../view.js";
import { bar, card, caveats, empty, named, note, toolbar } from "../widgets.js";

/** @type {Record<MemorySource, string>} */
const SOURCES = {
  allocations: "What the allocator had given out, on the fullest device if there is one.",
  device_peaks: "Each step's peak on the fullest device. For the level inside a step, capture with memory detail.",
  process_peaks: "Each step's peak of the process's resident memory. For the allocator's level inside a step, capture with memory detail.",
};

/** @param {WorkerMemory} worker @param {Context} context */
function levelCard(worker, { overview, signal }) {
  const { peak_bytes: peak, capacity_bytes: capacity, peak_op: op, peak_between_ns: [start, end] } = worker;
  const link = pageLink("timeline", { first: worker.id, ...windowAround(start, end, 1), mark: `${start},${end}` });
  return card(`Over time: ${worker.label}`, h("a", { class: "button", href: link }, "See the peak in the timeline"),
    h("p", { id: "peak" }, h("strong", {}, `The peak is ${bytes(peak)}`), capacity !== null && `, ${percent(peak, capacity)} of the device's ${bytes(capacity)}`,
      op && [", in ", named(op, pageLink("node", { name: op }))], "."),
    levelPlot("level", worker.points, overview.end_ns, { title: "In use", format: (value) => (value ? bytes(value) : "0") }, signal),
    note(SOURCES[worker.source]));
}

/** @param {MemoryAnswer} answer */
function workersCard({ workers, workers_left_out: leftOut }) {
  return workers.length > 1 && card("Workers", leftOut > 0 && note(`${count(leftOut)} more have lower peaks.`), sortedTable("workers", workers, [
    { title: "Worker", kind: "name", cell: (it) => named(it.label, pageLink("memory", { id: it.id })) },
    { title: "", cell: (it) => sparkline(it.points, 320, 24, `Memory of ${it.label} over time`) },
    numbers("Peak", (it) => it.peak_bytes, bytes),
  ]));
}

/** @param {HostCounter[]} counters */
function countersCard(counters) {
  const peak = (/** @type {HostCounter} */ counter) => most(counter.points.map(([, value]) => value));
  const low = (/** @type {HostCounter} */ counter) => counter.points.reduce((least, [, value]) => Math.min(least, value), peak(counter));
  return counters.length > 0 && card("The hosts' counters", null, sortedTable("counters", counters, [
    { title: "Host", kind: "short", key: "host", by: (it) => it.host, cell: (it) => named(it.host) },
    { title: "Counter", kind: "short", key: "name", by: (it) => it.name, cell: (it) => named(it.name) },
    { title: "", cell: (it) => sparkline(it.points, 320, 24, `${it.name} over time`) },
    { title: "Least", kind: "number", key: "least", by: low, cell: (it) => reading(low(it), it.unit) },
    { title: "Most", kind: "number", key: "most", by: peak, cell: (it) => reading(peak(it), it.unit) },
  ]));
}

/** @param {MemoryAnswer} answer */
function opsCard({ ops, ops_left_out: leftOut }) {
  if (ops.length === 0) {
    return h("div", { class: "card" }, empty("No op records an allocation", "Capture with memory detail, or record the trace with profile_memory=True."));
  }
  const scale = most(ops.map((op) => op.requested_bytes));
  return card("Ops that request most", null,
    note("In a mean step and summed over the workers, as the scope command gives them.", leftOut > 0 && ` ${count(leftOut)} more request less.`),
    sortedTable("memory", ops, [
      { title: "Op", kind: "name", key: "name", by: (op) => op.name, cell: (op) => named(op.name, pageLink("node", { name: op.name }), op.short_name) },
      { title: "", kind: "wide", cell: (op) => bar(op.requested_bytes, scale) },
      numbers("Requested", (op) => op.requested_bytes, bytes),
      ...(ops.some((op) => op.output_bytes > 0) ? [numbers("Output", (/** @type {OpMemory} */ op) => op.output_bytes, bytes)] : []),
      numbers("Calls", (op) => op.count, count),
    ]));
}

/** @param {Context} context */
export async function memoryPage(context) {
  /** @type {MemoryAnswer} */
  const answer = await ask(context, "memory");
  const chosen = answer.workers.find((worker) => worker.id === numberIn(context.view, "id")) ?? answer.workers[0];
  return [toolbar("Memory"), caveats(answer.caveats), chosen && levelCard(chosen, context), workersCard(answer), opsCard(answer), countersCard(answer.counters)];
}
