// The selected span, and the ways to its launching op, its kernels and its collective's other members.

import { h } from "../dom.js";
import { bytes, count, flops, inputs, time } from "../format.js";
import { table } from "../table.js";
import { pageLink } from "../view.js";
import { badge, facts, note } from "../widgets.js";

/** @typedef {(span: SpanAddress) => void} Follow */

/** @param {SpanLink} link @param {Follow} follow */
function linkTo(link, follow) {
  return h("button", { class: "link clip", title: link.text, click: () => follow(link) }, link.text);
}

/** @param {SpanAnswer} answer @param {Follow} follow */
function factsOf(answer, follow) {
  const { span, collective } = answer;
  const group = collective && [collective.description, collective.group && `#${collective.group}`, collective.ranks && `ranks ${collective.ranks}`];
  return facts([
    ["Duration", time(span.duration_ns) + (answer.self_ns < span.duration_ns ? `, of which ${time(answer.self_ns)} is its own` : "")],
    ["Launched by", answer.launched_by && linkTo(answer.launched_by, follow)],
    ["Collective", collective && `${collective.kind} ${collective.dtype}`],
    ["Group", group && group.filter(Boolean).join(", ")],
    ["Inputs", answer.shapes && inputs(answer.shapes, answer.input_types)],
    ["Bytes", answer.bytes !== null && bytes(answer.bytes)],
    ["Allocated", answer.allocated_bytes !== null && bytes(answer.allocated_bytes)],
    ["Flops", answer.flops !== null && flops(answer.flops)],
    ["Module", answer.module && h("code", {}, answer.module)],
    ["Source", answer.source && h("code", {}, answer.source)],
    ["Whole name", answer.name !== span.text && h("div", { class: "long" }, answer.name)],
  ]);
}

/** @param {SpanAnswer} answer @param {Follow} follow */
function launchedOf({ launched, launched_left_out: leftOut }, follow) {
  return launched.length > 0 && h("div", { id: "launched" }, table(launched, [
    { title: "It launched", kind: "name widest", cell: (it) => linkTo(it, follow) },
    { title: "Duration", kind: "number", cell: (it) => time(it.duration_ns) },
  ]), leftOut > 0 && note(`and ${count(leftOut)} more`));
}

/** @param {SpanAnswer} answer @param {Follow} follow */
function membersOf({ collective, span }, follow) {
  if (!collective) return null;
  const { members, members_left_out: leftOut } = collective;
  if (members.length < 2) return note("No other member's call is in this profile.");
  return h("div", { id: "members" }, table(members, [
    { title: "Member", kind: "name widest", cell: (it) => linkTo(it.call, follow) },
    { title: "", cell: (it) => it === members[0] && badge("came last") },
    { title: "Waited", kind: "number", cell: (it) => time(it.wait_ns) },
    { title: "Duration", kind: "number", cell: (it) => time(it.call.duration_ns) },
  ], { marked: (it) => it.call.worker === span.worker }), leftOut > 0 && note(`and ${count(leftOut)} that came earlier`));
}

/** @param {SpanAnswer} answer @param {JobWorker | undefined} worker @param {{follow: Follow, close: () => void}} actions */
export function detailsOf(answer, worker, { follow, close }) {
  const place = [answer.kind.replace("_", " "), worker?.label, answer.lane, answer.step !== null && `step ${answer.step}`];
  const hasPage = ["op", "kernel", "collective", "copy"].includes(answer.kind);
  return [
    h("div", { class: "row" }, h("h2", {}, answer.span.text), h("span", { class: "muted small grow" }, place.filter(Boolean).join(" · ")),
      hasPage && h("a", { href: pageLink("node", { name: answer.name }) }, "All its runs"),
      h("button", { click: close, "aria-label": "Close the details", title: "Close the details" }, "×")),
    h("div", { class: "columns even" }, factsOf(answer, follow), h("div", { class: "stack" }, launchedOf(answer, follow), membersOf(answer, follow))),
  ];
}
