// The heat map of workers by steps.

import { colour, keepDrawn, penFor, write } from "../canvas.js";
import { fill, h, styled, visible } from "../dom.js";
import { change, clamp, most, time } from "../format.js";
import { hideTip, showTip } from "../tooltip.js";
import { pageLink } from "../view.js";
import { card, empty, note } from "../widgets.js";

const [TOP, TALLEST, MOST_ROWS] = [24, 384, 96];
/** The full colour is at least this share of a step, so that the noise of a healthy job stays pale. */
export const LEAST_SCALE = 0.25;
/** @type {Record<string, number[]>} */
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** Rows of `size` workers. A cell is the index of its worst one, so that no culprit is averaged away. @param {Overview} overview @param {number} size */
function rowsOf({ workers, heat }, size) {
  return Array.from({ length: Math.ceil(workers.length / size) }, (_, row) => {
    const members = workers.slice(row * size, (row + 1) * size);
    const excess = (/** @type {number} */ at, /** @type {number} */ column) => heat.excess_ns[at][column] ?? -Infinity;
    const cells = heat.columns.map((_, column) =>
      members.map((_, at) => row * size + at).reduce((worst, at) => (excess(at, column) > excess(worst, column) ? at : worst)));
    return { cells, label: members.find((worker) => worker.blamed) ?? members[0] };
  });
}

/** @param {Context} context */
export function heatCard({ overview, signal }) {
  const { workers, heat } = overview;
  const title = "Own time above peers, by worker and step";
  if (!workers.length || !heat.columns.length) return card(title, null, empty("No steps to compare", "The timeline and the op tables show what was traced."));
  const size = Math.ceil(workers.length / MOST_ROWS);
  const rows = rowsOf(overview, size);
  const height = Math.min(34, Math.floor(TALLEST / rows.length));
  const scale = Math.max(most(heat.excess_ns.map(most)), LEAST_SCALE * (overview.diagnosis.step_ns || most(heat.own_ns.map(most))), 1);
  const left = clamp(most(rows.map(({ label }) => visible(label.label).length)) * 7 + 16, 60, 230);
  const cursor = {
    row: Math.floor(Math.max(0, workers.findIndex((worker) => worker.id === overview.culprit)) / size),
    column: Math.max(0, heat.columns.findIndex(([, last]) => last >= (overview.focus?.step ?? 0))),
  };
  const canvas = styled(h("canvas", { id: "heat", tabindex: 0, role: "application", "aria-label": `${title}. Arrows choose a cell, and Enter opens it.` }),
    { height: `${TOP + rows.length * height + 6}px` });
  const hint = h("p", { class: "muted small grow", "aria-live": "polite" },
    "Own time is a step less transfer and wait.", h("span", { class: "onward" }, " Click a cell to see that step."), size > 1 && ` A row shows the worst of ${size} workers.`);
  const cellWidth = () => (canvas.clientWidth - left) / heat.columns.length;

  /** @param {import("../canvas.js").Pen} pen */
  function drawLabels(pen) {
    const width = cellWidth();
    const every = Math.ceil((pen.measureText(`${heat.columns.at(-1)?.[0]}`).width + 14) / width);
    pen.fillStyle = colour("muted");
    pen.textAlign = "center";
    heat.columns.forEach(([step], at) => at % every === 0 && pen.fillText(`${step}`, left + (at + 0.5) * width, 9));
    pen.textAlign = "right";
    pen.fillText("Step", left - 14, 9);
    // Where labels would overlap, those of blamed workers win.
    /** @type {number[]} */
    const taken = [];
    for (const blamed of [true, false]) {
      pen.fillStyle = colour(blamed ? "bad" : "muted");
      rows.forEach(({ label }, at) => {
        const y = TOP + (at + 0.5) * height;
        if (label.blamed !== blamed) return;
        if (blamed) pen.fillRect(left - 7, TOP + at * height, 3, height - 1);
        if (taken.some((other) => Math.abs(other - y) < (height < 14 && !blamed ? 28 : 14))) return;
        taken.push(y);
        write(pen, label.label, left - 14, y, left - 16);
      });
    }
  }

  function draw() {
    const [pen, width] = [penFor(canvas), cellWidth()];
    const [gapX, gapY] = [width > 6 ? 1 : 0, height > 6 ? 1 : 0];
    drawLabels(pen);
    pen.textAlign = "center";
    rows.forEach(({ cells }, row) => cells.forEach((at, column) => {
      if (heat.own_ns[at][column] === null) return;
      const [x, y, excess] = [Math.round(left + column * width), TOP + row * height, heat.excess_ns[at][column] ?? 0];
      const wide = Math.max(1, Math.round(left + (column + 1) * width) - x - gapX);
      for (const [name, alpha] of /** @type {const} */ ([["fill", 1], ["hot", clamp(excess / scale, 0, 1)]])) {
        pen.fillStyle = colour(name);
        pen.globalAlpha = alpha;
        pen.fillRect(x, y, wide, height - gapY);
      }
      pen.globalAlpha = 1;
      pen.fillStyle = excess > scale * 0.8 ? "#000" : colour("text");
      if (height >= 16 && excess > scale / 5 && pen.measureText(change(excess)).width + 8 < wide) pen.fillText(change(excess), x + wide / 2, y + height / 2);
    }));
    pen.strokeStyle = colour("text");
    pen.lineWidth = 2;
    if (document.activeElement === canvas) pen.strokeRect(left + cursor.column * width, TOP + cursor.row * height, width - 1, height - 1);
  }

  /** @param {typeof cursor} cell */
  function describe({ row, column }) {
    const [at, [first, last]] = [rows[row].cells[column], heat.columns[column]];
    const [own, excess] = [heat.own_ns[at][column], heat.excess_ns[at][column]];
    return [`${workers[at].label}, ${first === last ? `step ${first}` : `steps ${first} to ${last}`}`,
      own === null ? "Not traced" : `Own time ${time(own)}${excess === null ? "" : `, ${change(excess)} against its peers`}`];
  }

  /** @param {typeof cursor | null} cell */
  function open(cell) {
    if (!cell) return;
    const [at, [step, last]] = [rows[cell.row].cells[cell.column], heat.columns[cell.column]];
    const steps = heat.own_ns[at][cell.column] === null ? {} : { step, last: last > step ? last : null };
    location.hash = pageLink("worker", { id: workers[at].id, ...steps });
  }

  /** @param {MouseEvent} event */
  function cellAt({ offsetX, offsetY }) {
    const [row, column] = [Math.floor((offsetY - TOP) / height), Math.floor((offsetX - left) / cellWidth())];
    return rows[row]?.cells[column] === undefined ? null : { row, column };
  }

  canvas.addEventListener("mousemove", (event) => {
    const cell = cellAt(event);
    canvas.style.cursor = cell ? "pointer" : "";
    showTip(event, cell && describe(cell));
  });
  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Enter") open(cursor);
    if (!MOVES[event.key] || event.altKey) return;
    event.preventDefault();
    cursor.row = clamp(cursor.row + MOVES[event.key][0], 0, rows.length - 1);
    cursor.column = clamp(cursor.column + MOVES[event.key][1], 0, heat.columns.length - 1);
    fill(hint, describe(cursor).join(": "));
    draw();
  });
  canvas.addEventListener("click", (event) => open(cellAt(event)));
  canvas.addEventListener("mouseleave", hideTip);
  canvas.addEventListener("focus", draw);
  canvas.addEventListener("blur", draw);
  keepDrawn(canvas, draw, signal);
  return card(title, h("div", { class: "row" }, note("0"), h("span", { class: "ramp" }), note(change(scale))), canvas, hint);
}
