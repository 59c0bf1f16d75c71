// The pointer and the keys on the timeline.

import { PARTS, count, reading, time } from "../format.js";
import { isShortcut } from "../keys.js";
import { hideTip, showTip } from "../tooltip.js";
import { HEAD } from "./model.js";
import { BAND, BAND_TOP } from "./paint.js";

/** @typedef {import("./model.js").Model} Model */
/** @typedef {{lines: string[], interval?: number[], collective?: number, span?: SpanAddress}} Hit */

/** A press that moves by no more pixels than this is a click. */
const CLICK_PIXELS = 4;

/** What is at an instant and a height. @param {Model} model @param {number} ns @param {number} y @param {number} slack @returns {Hit | undefined} */
function hit(model, ns, y, slack) {
  const [block] = model.onScreen(y, 1);
  if (!block?.loaded) return;
  const { track, names } = block.loaded;
  const within = (/** @type {number[][]} */ items, /** @type {number} */ by) => items.find(([start, duration]) => start - by <= ns && ns <= start + duration + by);
  const under = (/** @type {number[][]} */ items) => within(items, 0) ?? within(items, slack);
  const step = under(track.steps);
  const where = block.worker.label + (step ? `, step ${step[2]}` : "");
  const address = (/** @type {number[]} */ [start_ns, duration_ns]) => ({ worker: block.worker.id, start_ns, duration_ns });
  y -= block.top;
  if (y < HEAD) {
    const [band, call] = [under(track.bands), under(track.calls)];
    const about = call ? [`Collective: ${time(call[1])}, with a wait of ${time(call[3])} for the others`] : [];
    if (call && (!band || y > BAND_TOP + BAND)) return { lines: [...about, where], interval: call, collective: call[2], span: address(call) };
    return band && { lines: [`${PARTS[band[2]]}: ${time(band[1])}`, ...about, where], interval: band, collective: call?.[2], span: call && address(call) };
  }
  const line = block.lines.find(({ top, height }) => top <= y && y < top + height);
  const point = line?.counter?.points.findLast(([at]) => at <= ns);
  if (line?.counter && point) return { lines: [line.counter.name, reading(point[1], line.counter.unit), block.worker.host] };
  const span = under(line?.spans ?? []);
  if (!span) return;
  if (span[4] > 1) return { lines: [names[span[2]], `${time(span[1])}, the sum of ${count(span[4])} spans. Double-click to see them.`, where], interval: span };
  return { lines: [names[span[2]], time(span[1]), where], interval: span, span: { ...address(span), row: line?.row } };
}

/** @type {Record<string, (model: Model) => void>} */
const KEYS = {
  w: (model) => model.zoom(0.7),
  s: (model) => model.zoom(1 / 0.7),
  a: (model) => model.pan(-0.15),
  d: (model) => model.pan(0.15),
  f: (model) => model.show(model.start, model.end),
};
/** @type {Record<string, string>} */
const ALIASES = { "+": "w", "=": "w", "-": "s", ArrowLeft: "a", ArrowRight: "d" };

/**
 * @param {HTMLCanvasElement} canvas @param {HTMLElement} scroller @param {Model} model
 * @param {{moved: () => void, draw: () => void, select: (span: SpanAddress | null) => void}} page @param {AbortSignal} signal
 */
export function listen(canvas, scroller, model, { moved, draw, select }, signal) {
  /** @param {MouseEvent} event */
  function hitBy({ offsetX, offsetY }) {
    const perPixel = (model.to - model.from) / canvas.clientWidth;
    return hit(model, model.from + offsetX * perPixel, offsetY + scroller.scrollTop, 2 * perPixel);
  }

  /** @type {{x: number, y: number} | null} */
  let grip = null;
  let pressed = { x: 0, y: 0 };
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    grip = pressed = { x: event.clientX, y: event.clientY };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("lostpointercapture", () => (grip = null));
  canvas.addEventListener("pointerleave", hideTip);
  canvas.addEventListener("pointermove", (event) => {
    const found = grip ? undefined : hitBy(event);
    showTip(event, found?.lines);
    if (grip) {
      model.pan((grip.x - event.clientX) / canvas.clientWidth);
      scroller.scrollTop += grip.y - event.clientY;
      grip = { x: event.clientX, y: event.clientY };
      moved();
    } else if (model.collective !== (found?.collective ?? null)) {
      model.collective = found?.collective ?? null;
      draw();
    }
  });
  canvas.addEventListener("click", (event) => {
    const span = hitBy(event)?.span;
    if (span && Math.hypot(event.clientX - pressed.x, event.clientY - pressed.y) <= CLICK_PIXELS) select(span);
  });
  canvas.addEventListener("dblclick", (event) => {
    const interval = hitBy(event)?.interval;
    if (!interval) return;
    model.show(interval[0] - interval[1] / 10, interval[0] + interval[1] * 1.1);
    moved();
  });
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) model.zoom(Math.exp(event.deltaY / 250), event.offsetX / canvas.clientWidth);
    else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) model.pan((event.deltaX || event.deltaY) / canvas.clientWidth);
    else return;
    event.preventDefault();
    hideTip();
    moved();
  }, { passive: false });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && isShortcut(event)) select(null);
    const action = KEYS[ALIASES[event.key] ?? event.key];
    if (!action || !isShortcut(event)) return;
    event.preventDefault();
    action(model);
    moved();
  }, { signal });
}
