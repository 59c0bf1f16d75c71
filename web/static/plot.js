// Charts with two axes: dots on logarithmic scales, and a level over time.

import { area, colour, keepDrawn, penFor, write } from "./canvas.js";
import { h, styled } from "./dom.js";
import { clamp, most, time } from "./format.js";
import { hideTip, showTip } from "./tooltip.js";

const [TOP, RIGHT, BOTTOM, LEFT] = [28, 16, 38, 84];
/** A dot's radius, from the lightest to the heaviest. */
const [LEAST_RADIUS, MOST_RADIUS] = [3, 11];
const [NAMED_DOTS, NAME_WIDTH, LINE_HEIGHT] = [5, 160, 14];

/** @typedef {import("./canvas.js").Pen} Pen */
/** @typedef {{title: string, format: (value: number) => string}} Label */
/** `share` gives a value's place, from 0 to 1. @typedef {Label & {ticks: number[], share: (value: number) => number}} Axis */
/**
 * A hollow dot's `y` is only a lower bound. `lines` are its tooltip.
 * @typedef {{x: number, y: number, weight: number, colour: string, hollow?: boolean, name: string, lines: string[]}} Dot
 */
/** In pixels. @typedef {{dot: Dot, x: number, y: number, radius: number}} DrawnDot */

/** @param {number[]} values Above 0. @param {Label} label @returns {Axis & {low: number, high: number}} */
function logAxis(values, label) {
  const first = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))) - 0.05);
  const last = Math.ceil(Math.log10(most(values)) + 0.05);
  const ticks = Array.from({ length: last - first + 1 }, (_, at) => 10 ** (first + at));
  return { ...label, ticks, low: 10 ** first, high: 10 ** last, share: (value) => (Math.log10(value) - first) / (last - first) };
}

/** From 0. @param {number} high @param {Label} label @returns {Axis} */
function linearAxis(high, label) {
  const power = 10 ** Math.floor(Math.log10(high / 5));
  const tick = power * ([1, 2, 5].find((factor) => 5 * factor * power >= high) ?? 10);
  const ticks = Array.from({ length: Math.floor(high / tick) + 1 }, (_, at) => at * tick);
  return { ...label, ticks, share: (value) => value / high };
}

/** Draws the axes, and gives the pen and the way from values to pixels. @param {HTMLCanvasElement} canvas @param {Axis} across @param {Axis} up */
function frame(canvas, across, up) {
  const pen = penFor(canvas);
  const [width, height] = [canvas.clientWidth - LEFT - RIGHT, canvas.clientHeight - TOP - BOTTOM];
  const x = (/** @type {number} */ value) => LEFT + across.share(value) * width;
  const y = (/** @type {number} */ value) => TOP + (1 - up.share(value)) * height;
  pen.fillStyle = colour("line");
  across.ticks.forEach((tick) => pen.fillRect(Math.round(x(tick)), TOP, 1, height));
  up.ticks.forEach((tick) => pen.fillRect(LEFT, Math.round(y(tick)), width, 1));
  pen.fillStyle = colour("muted");
  pen.fillText(up.title, 0, 7);
  pen.textAlign = "right";
  up.ticks.forEach((tick) => pen.fillText(up.format(tick), LEFT - 6, y(tick)));
  pen.textAlign = "center";
  pen.fillText(across.title, LEFT + width / 2, TOP + height + 30);
  let reached = 0;
  for (const tick of across.ticks) {
    const half = pen.measureText(across.format(tick)).width / 2;
    const middle = Math.min(x(tick), canvas.clientWidth - half);
    if (middle - half < reached + 8) continue;
    pen.fillText(across.format(tick), middle, TOP + height + 12);
    reached = middle + half;
  }
  pen.textAlign = "left";
  return { pen, x, y };
}

/** @param {string} id @param {string} label @param {number} height */
function canvasFor(id, label, height) {
  return styled(h("canvas", { id, role: "img", "aria-label": label, mouseleave: hideTip }), { height: `${height}px` });
}

/** Names a few, below them, where the names do not overlap. @param {Pen} pen @param {DrawnDot[]} heaviestFirst @param {number} canvasWidth */
function nameDots(pen, heaviestFirst, canvasWidth) {
  /** @type {{left: number, right: number, top: number}[]} */
  const taken = [];
  pen.fillStyle = colour("text");
  for (const { dot, x, y, radius } of heaviestFirst) {
    const width = Math.min(NAME_WIDTH, pen.measureText(dot.name).width + 1);
    const left = clamp(x - width / 2, LEFT, canvasWidth - width);
    const box = { left, right: left + width, top: y + radius + LINE_HEIGHT / 2 };
    if (taken.some((it) => it.left < box.right && box.left < it.right && Math.abs(it.top - box.top) < LINE_HEIGHT)) continue;
    write(pen, dot.name, left, box.top, width);
    if (taken.push(box) === NAMED_DOTS) return;
  }
}

/**
 * A `roof` is the most that `y` can be: `top`, and at most `slope` times `x`.
 * @param {string} id @param {Dot[]} dots At least one.
 * @param {{across: Label, up: Label, roof?: {top: number, slope: number | null} | null}} options @param {AbortSignal} signal
 */
export function dotPlot(id, dots, { across, up, roof }, signal) {
  const ridge = roof?.slope ? roof.top / roof.slope : null;
  const xAxis = logAxis([...dots.map((dot) => dot.x), ...(ridge ? [ridge] : [])], across);
  const yAxis = logAxis([...dots.map((dot) => dot.y), ...(roof ? [roof.top] : [])], up);
  const canvas = canvasFor(id, `${up.title} against ${across.title}`, 300);
  const heaviest = most(dots.map((dot) => dot.weight)) || 1;
  /** @type {DrawnDot[]} */
  let drawn = [];

  function draw() {
    const { pen, x, y } = frame(canvas, xAxis, yAxis);
    if (roof) {
      const start = roof.slope ? Math.max(xAxis.low, yAxis.low / roof.slope) : xAxis.low;
      pen.beginPath();
      for (const at of [start, ridge ?? start, xAxis.high]) pen.lineTo(x(at), y(Math.min(roof.top, at * (roof.slope ?? Infinity))));
      pen.strokeStyle = colour("text");
      pen.stroke();
    }
    drawn = dots.map((dot) => ({ dot, x: x(dot.x), y: y(dot.y), radius: Math.max(LEAST_RADIUS, MOST_RADIUS * Math.sqrt(dot.weight / heaviest)) }));
    drawn.sort((a, b) => b.dot.weight - a.dot.weight);
    for (const { dot, x, y, radius } of drawn) {
      pen.beginPath();
      pen.arc(x, y, radius, 0, 2 * Math.PI);
      pen.fillStyle = pen.strokeStyle = colour(dot.colour);
      pen.globalAlpha = dot.hollow ? 0 : 0.55;
      pen.fill();
      pen.globalAlpha = 1;
      pen.stroke();
    }
    nameDots(pen, drawn, canvas.clientWidth);
  }

  canvas.addEventListener("mousemove", (event) => {
    const distance = (/** @type {DrawnDot} */ { x, y }) => Math.hypot(x - event.offsetX, y - event.offsetY);
    const [nearest] = drawn.filter((it) => distance(it) < it.radius + 4).sort((a, b) => distance(a) - distance(b));
    showTip(event, nearest?.dot.lines);
  });
  keepDrawn(canvas, draw, signal);
  return canvas;
}

/**
 * A level over the capture, with its peak marked.
 * @param {string} id @param {number[][]} points Each a time and a value, and at least one.
 * @param {number} endNs @param {Label} up @param {AbortSignal} signal
 */
export function levelPlot(id, points, endNs, up, signal) {
  const [peakNs, peak] = points.reduce((best, point) => (point[1] > best[1] ? point : best));
  const xAxis = linearAxis(endNs, { title: "Time since the capture began", format: time });
  const yAxis = linearAxis(1.15 * peak || 1, up);
  const canvas = canvasFor(id, `${up.title} over time, with a peak of ${up.format(peak)}`, 260);

  function draw() {
    const { pen, x, y } = frame(canvas, xAxis, yAxis);
    // A level holds until the next one.
    const corners = points.flatMap(([ns, value], at) => [[x(ns), y(value)], [x(points[at + 1]?.[0] ?? ns), y(value)]]);
    area(pen, corners, y(0), "compute");
    pen.fillStyle = colour("hot");
    pen.beginPath();
    pen.arc(x(peakNs), y(peak), 4, 0, 2 * Math.PI);
    pen.fill();
    const label = `Peak ${up.format(peak)}`;
    const width = pen.measureText(label).width;
    pen.fillStyle = colour("text");
    pen.fillText(label, clamp(x(peakNs) - width / 2, LEFT + 4, canvas.clientWidth - width), y(peak) - 13);
  }

  canvas.addEventListener("mousemove", (event) => {
    const ns = ((event.offsetX - LEFT) / (canvas.clientWidth - LEFT - RIGHT)) * endNs;
    const point = points.findLast(([at]) => at <= ns);
    showTip(event, point && [up.format(point[1]), `at ${time(point[0])}`]);
  });
  keepDrawn(canvas, draw, signal);
  return canvas;
}
