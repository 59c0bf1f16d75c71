// Time or memory by name scope or by Python stack, with the root on top.

import { ask } from "../api.js";
import { h, styled } from "../dom.js";
import { bytes, percent, time } from "../format.js";
import { tip } from "../tooltip.js";
import { go, pageLink } from "../view.js";
import { card, caveats, empty, legend, note, select, toolbar } from "../widgets.js";

const ROW = 24;

/** The frames from the root to the one that `names` lead to, or as far as they exist. @param {FlameFrame} root @param {string[]} names */
function descend(root, names) {
  const path = [root];
  for (const name of names) {
    const child = path[path.length - 1].children.find((frame) => frame.name === name);
    if (!child) break;
    path.push(child);
  }
  return path;
}

/** @param {FlameFrame[]} zoomed @param {(value: number) => string} format */
function graph(zoomed, format) {
  const [root, top] = [zoomed[0], zoomed[zoomed.length - 1]];
  const holder = h("div", { class: "flame" });
  let deepest = 0;

  /** `left` and `width` are shares of the graph. @param {FlameFrame[]} path @param {number} left @param {number} width */
  function place(path, left, width) {
    const frame = path[path.length - 1];
    const [name, value] = [frame.name || "all", `${format(frame.value)}, ${percent(frame.value, root.value)}`];
    const above = path.length < zoomed.length;
    const leaf = frame.node && frame.children.length === 0;
    const click = () => (leaf ? (location.hash = pageLink("node", { name: frame.node })) : go({ zoom: path.slice(1).map((it) => it.name) }));
    const button = h("button", { id: frame === top && "zoomed", class: above ? "above" : frame.node ? "op" : "scope", "aria-label": `${name}, ${value}`, click, ...tip([name, value]) },
      width > 0.02 && name, width * innerWidth > 7 * (name.length + value.length + 4) && ` (${value})`);
    holder.append(styled(button, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${(path.length - 1) * ROW}px` }));
    deepest = Math.max(deepest, path.length);
    if (above) return place(zoomed.slice(0, path.length + 1), 0, 1);
    for (const child of frame.children) {
      const share = child.value / (top.value || 1);
      if (share > 0) place([...path, child], left, share);
      left += share;
    }
  }

  place([root], 0, 1);
  return styled(holder, { height: `${deepest * ROW}px` });
}

/** @param {Context} context */
export async function flamePage(context) {
  const [view, metric] = [context.view.get("view") ?? "scope", context.view.get("metric") ?? "time"];
  /** @type {FlameAnswer} */
  const answer = await ask(context, "flame", { view, metric });
  const path = descend(answer.root, context.view.getAll("zoom"));
  const { node } = path[path.length - 1];
  const lack = metric === "bytes" ? "The trace records no allocations." : view === "code" ? "The trace has no Python stacks. Capture with Python calls." : "No ops were traced.";
  return [
    toolbar("Flame graph",
      select("Group by", [["scope", "scope"], ["code", "code"]], view, (value) => go({ view: value, zoom: null })),
      select("Show", [["time", "time"], ["bytes", "memory"]], metric, (value) => go({ metric: value }))),
    caveats(answer.caveats),
    card(`${metric === "bytes" ? "Memory" : "Time"} of a mean step, by ${view}`, legend([["scope", view === "code" ? "Python call" : "scope"], ["op", "op"]]),
      !answer.root.value ? empty("Nothing to draw", lack) : [
        graph(path, metric === "bytes" ? bytes : time),
        note("Figures are summed over the workers and over CPU and device, as the scope command gives them. Click a frame to zoom in, and one above it to zoom out. An innermost op opens its page. ",
          node && h("a", { href: pageLink("node", { name: node }) }, `Open ${node}`)),
      ]),
  ];
}
