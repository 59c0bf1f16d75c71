import { byId, fill, h, styled } from "./dom.js";

/** Shows `lines` by the pointer, or hides the tooltip if there are none. @param {MouseEvent} event @param {string[] | null | undefined} lines */
export function showTip(event, lines) {
  const tip = byId("tooltip");
  tip.hidden = !lines;
  if (!lines) return;
  fill(styled(tip, { left: "0" }), lines.map((line) => h("div", {}, line)));
  const left = Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20));
  const below = event.clientY + 16;
  const top = below + tip.offsetHeight > innerHeight ? event.clientY - tip.offsetHeight - 10 : below;
  styled(tip, { left: `${left}px`, top: `${top}px` });
}

export function hideTip() {
  byId("tooltip").hidden = true;
}

/** The listeners that give an element a tooltip. @param {string[]} lines */
export function tip(lines) {
  return { mousemove: (/** @type {MouseEvent} */ event) => showTip(event, lines), mouseleave: hideTip };
}
