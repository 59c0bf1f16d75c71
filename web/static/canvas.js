// What the canvases share: sharp pixels, the theme's colours, and text that fits.

import { h, styled, visible } from "./dom.js";
import { most } from "./format.js";

/** @typedef {CanvasRenderingContext2D} Pen */

/** @type {Map<string, string>} */
const colours = new Map();
addEventListener("themechange", () => colours.clear());

/** @param {string} name A variable of base.css. */
export function colour(name) {
  const value = colours.get(name) ?? getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
  colours.set(name, value);
  return value;
}

/** Clears the canvas, and gives a pen that counts in CSS pixels. @param {HTMLCanvasElement} canvas */
export function penFor(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = /** @type {Pen} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

/** Calls `draw` once the element shows, and when its size or the theme changes. @param {Element} element @param {() => void} draw @param {AbortSignal} signal */
export function keepDrawn(element, draw, signal) {
  const observer = new ResizeObserver(() => requestAnimationFrame(() => signal.aborted || draw()));
  observer.observe(element);
  addEventListener("themechange", draw, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
}

/** Writes as much of `text` as fits. @param {Pen} pen @param {string} text @param {number} x @param {number} y @param {number} width */
export function write(pen, text, x, y, width) {
  if (width < 20) return;
  const whole = visible(text);
  const needed = pen.measureText(whole).width;
  const kept = Math.max(1, Math.floor((whole.length * width) / needed) - 2);
  pen.fillText(needed <= width ? whole : `${whole.slice(0, kept)}…`, x, y, width);
}

/** A line over a shaded area. @param {Pen} pen @param {number[][]} points In pixels. @param {number} floor @param {string} name */
export function area(pen, points, floor, name) {
  if (!points.length) return;
  pen.beginPath();
  points.forEach(([x, y]) => pen.lineTo(x, y));
  pen.strokeStyle = pen.fillStyle = colour(name);
  pen.stroke();
  pen.lineTo(points[points.length - 1][0], floor);
  pen.lineTo(points[0][0], floor);
  pen.globalAlpha = 0.18;
  pen.fill();
  pen.globalAlpha = 1;
}

/** A small chart from zero, drawn at once. @param {number[][]} points @param {number} width @param {number} height @param {string} label */
export function sparkline(points, width, height, label) {
  const size = { width: width * devicePixelRatio, height: height * devicePixelRatio };
  const canvas = styled(h("canvas", { ...size, role: "img", "aria-label": label }), { width: `${width}px`, height: `${height}px` });
  if (!points.length) return canvas;
  const pen = /** @type {Pen} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const line = points.length > 1 ? points : [points[0], [points[0][0] + 1, points[0][1]]];
  const [first, last, top] = [line[0][0], line[line.length - 1][0], most(line.map(([, y]) => y)) || 1];
  area(pen, line.map(([x, y]) => [((x - first) / (last - first)) * width, height - 1 - (y / top) * (height - 3)]), height, "sky");
  return canvas;
}
