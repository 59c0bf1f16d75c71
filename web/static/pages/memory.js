// Memory by op, by worker and over time.

import { ask } from "../api.js";
import { sparkline } from "../canvas.js";
import { h } from "../dom.js";
import { bytes, count, most, reading } from "../format.js";
import { numbers, sortedTable } from "../table.js";
import { pageLink } from "../view.js";
import { bar, card, caveats, empty, named, toolbar } from "../widgets.js";

/** @param {Context} context */
export async function memoryPage(context) {
  /** @type {MemoryAnswer} */
  const answer = await ask(context, "memory");
  const { ops, counters } = answer;
  const workers = answer.workers.filter((worker) => worker.requested_bytes || worker.allocator_peak_bytes);
  const scale = most(ops.map((op) => op.requested_bytes));
  const peak = (/** @type {DrawnCounter} */ counter) => most(counter.points.map(([, value]) => value));
  const low = (/** @type {DrawnCounter} */ counter) => counter.points.reduce((least, [, value]) => Math.min(least, value), peak(counter));
  return [
    toolbar("Memory"),
    caveats(answer.caveats),
    workers.length > 0 && card("Workers", null, sortedTable("workers", workers, [
      { title: "Worker", kind: "name", cell: (it) => named(it.label) },
      numbers("Requested a step", (it) => it.requested_bytes, bytes),
      numbers("Allocator peak", (it) => it.allocator_peak_bytes, bytes),
    ])),
    counters.length > 0 && card("Over the capture", null, sortedTable("counters", counters, [
      { title: "Host", kind: "short", key: "host", by: (it) => it.host, cell: (it) => named(it.host) },
      { title: "Counter", kind: "short", key: "name", by: (it) => it.name, cell: (it) => named(it.name) },
      { title: "", cell: (it) => sparkline(it.points, 480, 28, `${it.name} over time`) },
      { title: "Least", kind: "number", key: "least", by: low, cell: (it) => reading(low(it), it.unit) },
      { title: "Most", kind: "number", key: "most", by: peak, cell: (it) => reading(peak(it), it.unit) },
    ])),
    ops.length === 0 ? h("div", { class: "card" }, empty("No op records an allocation", "In the capture form, set Detail to memory.")) :
      card("Ops that request most", null, sortedTable("memory", ops, [
        { title: "Op", kind: "name", key: "name", by: (op) => op.name, cell: (op) => named(op.name, pageLink("node", { name: op.name })) },
        { title: "", kind: "wide", cell: (op) => bar(op.requested_bytes, scale) },
        numbers("Requested", (op) => op.requested_bytes, bytes),
        numbers("Peak", (op) => op.peak_bytes, bytes),
        numbers("Output", (op) => op.output_bytes, bytes),
        numbers("Calls", (op) => op.count, count),
      ])),
  ];
}
