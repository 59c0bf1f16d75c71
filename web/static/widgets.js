// The small pieces that pages are made of.

import { sentence } from "./api.js";
import { h, styled } from "./dom.js";
import { PARTS, counted, time } from "./format.js";
import { tip } from "./tooltip.js";

const GOOD = ["healthy", "faster", "complete"];
const BAD = ["straggler", "imbalance", "bottleneck", "network", "hang", "slower", "failed", "partial", "stall", "stalled", "slowdown", "blamed", "disconnected"];

/** @param {string} word A verdict or a state. */
function tone(word) {
  return GOOD.includes(word) ? "good" : BAD.includes(word) ? "bad" : "muted";
}

/** @param {string} word */
export function badge(word, text = word) {
  return h("span", { class: `badge ${tone(word)}` }, text);
}

/** A sentence with its `commands` as code. @param {string} text */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((piece, at) => (at % 2 === 1 ? h("code", {}, piece) : piece));
}

/** A message of the server, with a paragraph for each of its lines. @param {string} message */
export function prose(message) {
  return message.split("\n").map((line) => h("p", {}, withCode(line)));
}

/** Names and their values. Those with no value are left out. @param {[string, Child][]} entries */
export function facts(entries) {
  return h("dl", {}, entries.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {string} word @param {string} summary @param {Child[]} more */
export function verdict(word, summary, ...more) {
  return h("section", { class: `card verdict ${tone(word)}` }, h("h1", {}, word), h("p", { class: "lead" }, withCode(summary)), more);
}

/** @param {string} title @param {Child} aside @param {Child[]} body */
export function card(title, aside, ...body) {
  return h("section", { class: "card" }, h("div", { class: "row" }, h("h2", { class: "grow" }, title), aside), body);
}

/** @param {string} title @param {Child[]} controls */
export function toolbar(title, ...controls) {
  return h("div", { class: "row" }, h("h1", { class: "grow" }, title), controls);
}

/** @param {Child[]} text */
export function note(...text) {
  return h("p", { class: "muted small" }, text);
}

/** @param {string} title @param {Child[]} advice */
export function empty(title, ...advice) {
  return h("div", { class: "state" }, h("h2", {}, title), h("p", {}, advice));
}

/** @param {unknown} error @param {() => void} retry */
export function failure(error, retry) {
  return h("div", { class: "card state", role: "alert" },
    h("h2", {}, "This could not be shown"), prose(sentence(error)),
    h("div", { class: "row" }, h("button", { click: retry }, "Try again"), h("a", { href: "#page=sessions" }, "All sessions")));
}

/** @param {string[]} sentences @param {boolean} open */
export function caveats(sentences, open = false) {
  const distinct = [...new Set(sentences)];
  return distinct.length > 0 && h("details", { class: "card caveats", open: open && distinct.length <= 4 },
    h("summary", { class: "clip" }, counted(distinct.length, "caveat"), h("span", { class: "muted" }, ": ", withCode(distinct[0]))),
    h("ul", {}, distinct.map((text) => h("li", {}, withCode(text)))));
}

/** @param {[string, string][]} entries Each a colour's class and its meaning. */
export function legend(entries = PARTS.map((part) => [part, part])) {
  return h("div", { class: "row legend" }, entries.map(([name, text]) => h("span", {}, h("i", { class: name }), text)));
}

/** @param {number} value @param {number} scale @param {string} name */
function segment(value, scale, name) {
  return value > 0 && styled(h("i", { class: name }), { width: `${(100 * value) / (scale || 1)}%` });
}

/** @param {number} value @param {number} scale @param {string} name */
export function bar(value, scale, name = "compute") {
  return h("div", { class: "bar" }, segment(value, scale, name));
}

/** @param {number[]} parts */
export function partLines(parts) {
  return parts.map((ns, part) => `${PARTS[part]} ${time(ns)}`);
}

/** @param {string} title @param {number[] | null} parts @param {number} scale */
export function partsBar(title, parts, scale) {
  const lines = partLines(parts ?? []);
  return h("div", { class: "bar", role: "img", "aria-label": lines.join(", "), ...tip([title, ...lines]) },
    parts?.map((ns, part) => segment(ns, scale, PARTS[part])));
}

/** A name that may be cut short, with all of it on hover. @param {string} name @param {string | null} href */
export function named(name, href = null, shown = name) {
  return h(href ? "a" : "span", { href, title: name }, shown);
}

/** @param {string} label @param {[string, string][]} options Each a value and its text. @param {string} chosen @param {(value: string) => void} choose */
export function select(label, options, chosen, choose) {
  const id = `select-${label.toLowerCase().replaceAll(" ", "-")}`;
  const menu = h("select", { id }, options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
  menu.addEventListener("change", () => choose(menu.value));
  return h("span", { class: "row" }, h("label", { class: "muted", for: id }, label), menu);
}
