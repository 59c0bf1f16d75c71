// The devices' time and flops by launching op, module or category, and a roofline of them.

import { h } from "../dom.js";
import { bandwidth, count, counted, flopRate, flops, inputs, most, percent, time } from "../format.js";
import { dotPlot } from "../plot.js";
import { numbers, sortedTable } from "../table.js";
import { pageLink } from "../view.js";
import { bar, card, empty, named, note } from "../widgets.js";

/** @type {Record<Grouping, string>} */
const HEADINGS = { op: "Op", module: "Module", category: "Category" };

/** @typedef {Omit<ShapeRow, "shapes" | "input_types">} Figures */
/** @typedef {Figures & {op: TopRow, inputs: string}} OpWithInputs */

/** @param {number} part Of 1. */
function share(part) {
  return percent(part, 1);
}

/** @template {Figures} Row @param {Row[]} rows @param {TopByAnswer} answer @returns {import("../table.js").Column<Row>[]} */
function figureColumns(rows, answer) {
  const scale = most(rows.map((row) => row.device_ns));
  return [
    numbers("Calls", (row) => row.count, count),
    numbers("Time", (row) => row.device_ns, time),
    { title: "Share", kind: "number", cell: (row) => percent(row.device_ns, answer.device_ns) },
    { title: "", kind: "narrow", cell: (row) => bar(row.device_ns, scale) },
    numbers("Flops", (row) => row.flops, flops),
    numbers("Rate", (row) => row.flops_per_s, flopRate),
    numbers("Of peak", (row) => row.peak_share, share),
  ];
}

/** The costliest first. @param {TopByAnswer} answer @returns {OpWithInputs[]} */
function opsWithInputs({ ops }) {
  const rows = ops.flatMap((op) => op.by_shape.map((row) => ({ ...row, op, inputs: inputs(row.shapes, row.input_types) })));
  return rows.sort((a, b) => b.device_ns - a.device_ns);
}

/** @param {TopByAnswer} answer @param {AbortSignal} signal */
function rooflineCard(answer, signal) {
  const { peak_flops_per_s: top, peak_bytes_per_s: slope } = answer;
  const dotOf = (/** @type {Figures} */ row, /** @type {string[]} */ names) => {
    const [x, y] = [row.flops_per_byte, row.flops_per_s];
    if (!x || !y) return [];
    const lines = [...names, `${flopRate(y)} at ${count(Number(x.toPrecision(3)))} flops a byte`, `${time(row.device_ns)} in ${counted(row.count, "call")}`];
    return [{ x, y, weight: row.device_ns, colour: "compute", name: names[0], lines }];
  };
  const dots = answer.ops.flatMap((op) =>
    (op.by_shape.length > 0 ? op.by_shape.flatMap((row) => dotOf(row, [op.short_name, inputs(row.shapes, row.input_types)])) : dotOf(op, [op.short_name])));
  if (dots.length === 0) return note("There is no roofline, because no op has known flops. They need ops with their shapes, or the compiler's own counts.");
  const limits = top === null ? "The device's peak is not known, so there is no roof. The setting device_peaks gives it one." :
    `The line is the device's limit: ${flopRate(top)}${slope === null ? "" : `, and ${bandwidth(slope)} from memory. Memory limits what lies under its slope`}.`;
  return card("Roofline", null,
    dotPlot("roofline", dots, { across: { title: "Flops a byte", format: count }, up: { title: "Rate", format: flopRate }, roof: top ? { top, slope } : null }, signal),
    note(`A larger dot takes more time. ${limits} Bytes count each input and the output once.`));
}

/** @param {TopByAnswer} answer */
function shapesCard(answer) {
  const rows = opsWithInputs(answer);
  const leftOut = answer.ops.filter((op) => op.shapes_left_out > 0).length;
  return rows.length > 0 && card("By op and shapes", leftOut > 0 && note(`Only the costliest shapes are listed for ${counted(leftOut, "op")}.`),
    sortedTable("shapes", rows, [
      { title: "Op", kind: "short", key: "name", by: (row) => row.op.name, cell: (row) => named(row.op.name, null, row.op.short_name) },
      { title: "Inputs", kind: "name", cell: (row) => named(row.inputs) },
      ...figureColumns(rows, answer),
    ]));
}

/** @param {TopByAnswer} answer @param {AbortSignal} signal */
export function workCards(answer, signal) {
  const { by, ops } = answer;
  if (ops.length === 0) return h("div", { class: "card" }, empty("No ops were traced"));
  const onDevice = answer.on === "device";
  const link = (/** @type {TopRow} */ row) => (by === "op" ? pageLink("timeline", { find: row.name, order: "longest" }) : null);
  return [
    rooflineCard(answer, signal),
    card(`${onDevice ? "Device" : "CPU"} time by ${onDevice && by === "op" ? "launching op" : by}`, null,
      note(`${time(answer.device_ns)} in all, over the whole capture and all chosen workers.`,
        answer.flops !== null && answer.covered !== null && ` Flops are known for ${share(answer.covered)} of the ${onDevice ? "kernel" : "ops'"} time.`,
        answer.ops_left_out > 0 && ` ${count(answer.ops_left_out)} lighter rows are left out.`),
      sortedTable("work", ops, [
        { title: HEADINGS[by], kind: "name", key: "name", by: (row) => row.name, cell: (row) => named(row.name, link(row), row.short_name) },
        ...figureColumns(ops, answer),
      ])),
    shapesCard(answer),
  ];
}
