// One op: where it ran, what feeds it and what it feeds.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { counted, most, time } from "../format.js";
import { numbers, sortedTable } from "../table.js";
import { pageLink } from "../view.js";
import { badge, bar, card, caveats, facts, named, note, toolbar } from "../widgets.js";

/** Only a trace with a graph has any. @param {string} title @param {NodeSummary[]} nodes */
function neighbours(title, nodes) {
  return nodes.length > 0 && card(title, null,
    sortedTable(title.toLowerCase(), nodes, [
      { title: "Node", kind: "name widest", key: "name", by: (it) => it.name, cell: (it) => named(it.name, pageLink("node", { name: it.name })) },
      { title: "Op", kind: "short", cell: (it) => named(it.op) },
      numbers("Self", (it) => it.self_ns, time),
    ]));
}

/** @param {NodeRuns} runs */
function runsCard({ on, count: calls, self_ns: ns, hosts }) {
  const scale = most(hosts.map((host) => host.self_ns));
  return card(on === "cpu" ? "On the CPU" : "On the device", note(`${counted(calls, on === "cpu" ? "call" : "run")}, with ${time(ns)} of self time in all`),
    sortedTable(`hosts-${on}`, hosts, [
      { title: "Host", kind: "name", key: "name", by: (it) => it.name, cell: (it) => named(it.name) },
      { title: "", cell: (it) => !it.is_comparable && badge("partial", "other steps or lost events") },
      { title: "", kind: "wide", cell: (it) => bar(it.self_ns, scale, it.is_comparable ? "compute" : "idle") },
      numbers("Its mean worker", (it) => it.self_ns, time),
    ]));
}

/** @param {Context} context */
export async function nodePage(context) {
  /** @type {NodeAnswer} */
  const node = await ask(context, "node", { name: context.view.get("name") ?? "" });
  const about = facts([
    ["Whole name", node.name !== node.short_name && h("div", { class: "long" }, node.name)],
    ["Op", node.op !== node.name && node.op],
    ["Self time", time(node.self_ns)],
    ["Devices", node.devices.join(", ")],
    ["Shapes", node.shapes.join(", ")],
  ]);
  return [
    toolbar(node.short_name, h("a", { class: "button", href: pageLink("timeline", { find: node.name, order: "longest" }) }, "Find in the timeline")),
    caveats(node.caveats),
    h("div", { class: "columns even" },
      card("About", null, about, node.runs.length === 0 && note("The trace has no run of it. It may have been fused into another op, or pruned.")),
      node.runs.map(runsCard),
      neighbours("Inputs", node.inputs),
      neighbours("Consumers", node.consumers)),
    node.stack.length > 0 && card("Python stack", null, h("pre", {}, node.stack.map((frame) => h("div", {}, frame)))),
  ];
}
