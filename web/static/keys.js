// The keys that work on every page.

import { h } from "./dom.js";
import { toggleTheme } from "./theme.js";

const HELP = [
  ["1 to 8", "A session's pages"],
  ["0", "Sessions"],
  ["h", "Host filter"],
  ["/", "Search"],
  ["t", "Light or dark"],
  ["Arrows, Enter", "Heat map: choose a cell, and open it"],
  ["w s, + −", "Timeline: zoom in and out (or Ctrl and the wheel)"],
  ["a d, ← →", "Timeline: pan (or drag)"],
  ["f", "Timeline: the whole capture"],
  ["Enter", "Timeline: open a worker, or find the next match. With Shift, the one before"],
  ["Escape", "Timeline: close a span's details"],
];

export function showKeys() {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": "Keys", close: () => dialog.remove() }, h("div", { class: "stack" },
    h("h2", {}, "Keys"),
    h("dl", {}, HELP.map(([keys, effect]) => [h("dt", {}, h("kbd", {}, keys)), h("dd", {}, effect)])),
    h("button", { click: () => dialog.close() }, "Close")));
  document.body.append(dialog);
  dialog.showModal();
}

/** Whether a key is a shortcut, and not typing or the browser's own. @param {KeyboardEvent} event */
export function isShortcut(event) {
  const typing = event.target instanceof Element && event.target.closest("input:not([type=checkbox]), select, dialog");
  return !(typing || event.ctrlKey || event.metaKey || event.altKey);
}

/** @param {string} selector */
function find(selector) {
  return /** @type {HTMLElement | null} */ (document.querySelector(selector));
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const { key } = event;
  if (key === "Escape" && find(".menu[open]")) {
    find(".menu")?.removeAttribute("open");
    find("#hosts")?.focus();
  }
  if (!isShortcut(event)) return;
  if (key === "0") find("#tab-sessions")?.click();
  else if (/^[1-9]$/.test(key)) find(`nav a:nth-child(${key})`)?.click();
  else if (key === "/") find("#search")?.focus();
  else if (key === "t") toggleTheme();
  else if (key === "?") showKeys();
  else if (key === "h") {
    find("#hosts")?.focus();
    find("#hosts")?.click();
  } else return;
  event.preventDefault();
}
