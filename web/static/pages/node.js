// One op: where it ran, what feeds it and what it feeds.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { count, most, time } from "../format.js";
import { numbers, sortedTable } from "../table.js";
import { pageLink } from "../view.js";
import { bar, card, caveats, named, note, toolbar } from "../widgets.js";

/** @param {string} title @param {NodeSummary[]} nodes */
function neighbours(title, nodes) {
  return card(title, null, nodes.length === 0 ? note("None are recorded. Only a trace with a graph has them.") :
    sortedTable(title.toLowerCase(), nodes, [
      { title: "Node", kind: "name widest", key: "name", by: (it) => it.name, cell: (it) => named(it.name, pageLink("node", { name: it.name })) },
      { title: "Op", kind: "short", cell: (it) => named(it.op) },
      numbers("Self", (it) => it.self_ns, time),
    ]));
}

/** @param {Context} context */
export async function nodePage(context) {
  /** @type {NodeAnswer} */
  const node = await ask(context, "node", { name: context.view.get("name") ?? "" });
  const scale = most(node.hosts.map((host) => host.self_ns));
  const facts = [["Op", node.op], ["Calls", count(node.count)], ["Self time", time(node.self_ns)], ["Devices", node.devices.join(", ")], ["Shapes", node.shapes.join(", ")]];
  return [
    toolbar(node.name, h("a", { class: "button", href: pageLink("timeline", { find: node.name }) }, "Find in the timeline")),
    caveats(node.caveats),
    h("div", { class: "columns even" },
      card("About", null, h("dl", {}, facts.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]))),
      card("Self time by host", null, node.count === 0 ? note("The trace has no run of it. It may have been fused into another op, or pruned.") : sortedTable("by-host", node.hosts, [
        { title: "Host", kind: "name", key: "name", by: (it) => it.name, cell: (it) => named(it.name) },
        { title: "", kind: "widest", cell: (it) => bar(it.self_ns, scale) },
        numbers("Self", (it) => it.self_ns, time),
      ])),
      neighbours("Inputs", node.inputs),
      neighbours("Consumers", node.consumers)),
    node.stack.length > 0 && card("Python stack", null, h("pre", {}, node.stack.map((frame) => h("div", {}, frame)))),
  ];
}
