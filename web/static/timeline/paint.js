// Draws the timeline.

import { area, colour, penFor, write } from "../canvas.js";
import { PARTS, most, reading } from "../format.js";
import { HEAD, ROW } from "./model.js";

/** @typedef {import("../canvas.js").Pen} Pen */
/** @typedef {import("./model.js").Model} Model */
/** @typedef {import("./model.js").Block} Block */
/** @typedef {{pen: Pen, model: Model, width: number, x: (ns: number) => number}} Scene */

/** The colours of the kinds of span that stand out. @type {Record<string, string>} */
const COLOURS = {
  op: "sky", kernel: "sky", compile: "sky", checkpoint: "sky", callback: "sky",
  transfer: "transfer", copy: "transfer", collective: "transfer",
  input: "input", sync: "wait", dequeue: "wait",
};
export const [BAND_TOP, BAND, CALL] = [4, 16, 5];

/** @param {HTMLCanvasElement} canvas @param {Model} model @returns {Scene} */
function sceneOf(canvas, model) {
  const width = canvas.clientWidth;
  return { pen: penFor(canvas), model, width, x: (ns) => ((ns - model.from) / (model.to - model.from)) * width };
}

/** Fills an interval's box, cut to the canvas, and gives its left and width. @param {Scene} scene @param {number[]} interval @param {number} top @param {number} height */
function box({ pen, x, width }, [start, duration], top, height) {
  const [left, right] = [Math.max(-2, x(start)), Math.min(width + 2, x(start + duration))];
  if (right < left) return [0, 0];
  const wide = Math.max(1, right - left - (right - left > 4 ? 1 : 0));
  pen.fillRect(left, top, wide, height);
  return [left, wide];
}

/** @param {Scene} scene @param {number[][]} spans @param {string[]} names @param {number} top @param {number} height */
function paintSpans(scene, spans, names, top, height) {
  const { pen, model } = scene;
  const { find } = model;
  for (const span of spans) {
    const [, duration, name, kind, count] = span;
    const found = find && duration >= model.soughtNs && (model.soughtText === "" || model.isSought(names[name]));
    pen.fillStyle = colour(found ? "hot" : COLOURS[scene.model.kinds[kind]] ?? "idle");
    pen.globalAlpha = found ? 0.8 : find ? 0.25 : 0.55;
    const [left, wide] = box(scene, span, top, height - 1);
    pen.globalAlpha = 1;
    pen.fillStyle = colour("text");
    write(pen, count > 1 ? `${names[name]} and ${count - 1} more` : names[name], Math.max(0, left) + 4, top + height / 2, wide - 8);
  }
}

/** @param {Scene} scene @param {DrawnCounter} counter @param {number} top @param {number} height */
function paintCounter({ pen, x, width }, { points, unit }, top, height) {
  const peak = most(points.map(([, value]) => value));
  const scale = unit === "percent" ? Math.max(100, peak) : peak || 1;
  const line = points.map(([ns, value]) => [x(ns), top + height - 1 - (value / scale) * (height - 5)]);
  if (line.length) line.push([Math.max(width, line[line.length - 1][0]), line[line.length - 1][1]]);
  area(pen, line, top + height, "input");
  pen.fillStyle = colour("text");
  write(pen, `up to ${reading(peak, unit)}`, 4, top + height / 2 + 2, width);
}

/** @param {Scene} scene @param {Block} block */
function paintBlock(scene, { loaded, lines, top, height }) {
  const { pen, x } = scene;
  pen.fillStyle = colour("line");
  pen.fillRect(0, top + height - 1, scene.width, 1);
  if (!loaded) return;
  const { track, names } = loaded;
  for (const band of track.bands) {
    pen.fillStyle = colour(PARTS[band[2]]);
    const [left, wide] = box(scene, band, top + BAND_TOP, BAND);
    pen.fillStyle = band[2] === 0 ? "#fff" : band[2] === 4 ? colour("text") : "#000";
    if (wide > 64) pen.fillText(PARTS[band[2]], Math.max(0, left) + 5, top + BAND_TOP + BAND / 2 + 1);
  }
  for (const call of track.calls) {
    pen.fillStyle = colour(call[2] === scene.model.collective ? "text" : "transfer");
    box(scene, call, top + BAND_TOP + BAND + 2, CALL - 2);
  }
  pen.fillStyle = colour("muted");
  for (const [start, duration] of track.steps) if (x(start + duration) - x(start) > 8) pen.fillRect(x(start), top, 1, HEAD);
  for (const line of lines) {
    if (line.spans) paintSpans(scene, line.spans, names, top + line.top, line.height);
    if (line.counter) paintCounter(scene, line.counter, top + line.top, line.height);
  }
}

/** Joins the calls of each collective where their waits end. In a crowd, only the one under the pointer. @param {Scene} scene @param {Block[]} blocks */
function paintLinks({ pen, x, model, width }, blocks) {
  /** @type {Map<number, number[][]>} */
  const links = new Map();
  for (const { loaded, top } of blocks) {
    for (const [start, , collective, wait] of loaded?.track.calls ?? []) {
      if (collective === null) continue;
      if (!links.has(collective)) links.set(collective, []);
      links.get(collective)?.push([x(start + wait), top + BAND_TOP + BAND + 3.5]);
    }
  }
  pen.strokeStyle = pen.fillStyle = colour("text");
  for (const [collective, points] of links) {
    const chosen = collective === model.collective;
    if (points.length < 2 || (!chosen && links.size > width / 25)) continue;
    pen.globalAlpha = chosen ? 1 : 0.55;
    pen.setLineDash(chosen ? [] : [3, 3]);
    pen.beginPath();
    points.forEach(([left, top]) => pen.lineTo(left, top));
    pen.stroke();
    points.forEach(([left, top]) => pen.fillRect(left - 2, top - 2, 4, 4));
  }
}

/** Outlines the selected span, and what a link points to on the first worker. @param {Scene} scene */
function paintOutlines({ pen, x, model, width }) {
  /** @param {number} startNs @param {number} endNs @param {number} top @param {number} height */
  function outline(startNs, endNs, top, height) {
    const [left, right] = [Math.max(-4, x(startNs)), Math.min(width + 4, x(endNs))];
    if (left <= right) pen.strokeRect(left - 1, top, right - left + 2, height);
  }
  const [first] = model.blocks;
  const selectedTop = model.selectedTop();
  pen.lineWidth = 2;
  pen.strokeStyle = colour("hot");
  if (model.mark && first) outline(model.mark[0], model.mark[1], first.top + 1, first.height - 3);
  pen.strokeStyle = colour("text");
  if (model.selected && selectedTop !== null) outline(model.selected.start_ns, model.selected.start_ns + model.selected.duration_ns, selectedTop, ROW - 1);
  pen.lineWidth = 1;
}

/** @param {HTMLCanvasElement} canvas @param {Model} model @param {number} scroll */
export function paintTracks(canvas, model, scroll) {
  const scene = sceneOf(canvas, model);
  const blocks = model.onScreen(scroll, canvas.clientHeight);
  scene.pen.translate(0, -scroll);
  blocks.forEach((block) => paintBlock(scene, block));
  paintOutlines(scene);
  paintLinks(scene, blocks);
}

/** Time since the capture began, and the first worker's steps. @param {HTMLCanvasElement} canvas @param {Model} model */
export function paintRuler(canvas, model) {
  const scene = sceneOf(canvas, model);
  const { pen, x, width } = scene;
  const least = ((model.to - model.from) * 110) / Math.max(width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const tick = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const [size, unit] = /** @type {[number, string]} */ (model.to >= 1e10 ? [1e9, "s"] : [1e6, "ms"]);
  const digits = Math.max(0, Math.ceil(-Math.log10(tick / size) - 1e-9));
  pen.fillStyle = colour("muted");
  for (let at = Math.ceil(model.from / tick); at * tick <= model.to; at++) {
    pen.fillRect(Math.round(x(at * tick)), 2, 1, 16);
    const label = `${((at * tick) / size).toFixed(digits)} ${unit}`;
    if (x(at * tick) + 5 + pen.measureText(label).width < width) pen.fillText(label, x(at * tick) + 5, 11);
  }
  for (const step of model.blocks.find((block) => block.loaded?.track.steps.length)?.loaded?.track.steps ?? []) {
    pen.fillStyle = colour("fill");
    const [left, wide] = box(scene, step, 21, 16);
    pen.fillStyle = colour("text");
    write(pen, wide > 70 ? `Step ${step[2]}` : `${step[2]}`, Math.max(0, left) + 5, 30, wide - 6);
  }
}
