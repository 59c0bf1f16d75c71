// The open alerts, with the stacks of the workers that they name.

import { h } from "../dom.js";
import { counted } from "../format.js";
import { sessionLink } from "../view.js";
import { badge, prose } from "../widgets.js";

const MOST_STACKS = 3;

/** The job's own frames stand out. Of library frames in a row, all but the innermost are folded. @param {AlertWorker} worker */
function framesOf({ stack, own_frames: own }) {
  /** @type {HTMLElement[]} */
  const lines = [];
  /** @type {string[]} */
  let folded = [];
  stack.forEach((frame, at) => {
    const isOwn = own.includes(at);
    if (!isOwn && at + 1 < stack.length && !own.includes(at + 1)) return folded.push(frame);
    if (folded.length > 0) {
      lines.push(h("details", { class: "muted" }, h("summary", {}, `${counted(folded.length, "frame")} in libraries`), folded.map((it) => h("div", {}, it))));
    }
    folded = [];
    lines.push(h("div", { class: isOwn ? "own" : "muted" }, frame));
  });
  return lines;
}

/** Workers that stand at the same place show it once. The blamed come first. @param {AlertWorker[]} workers */
function stacksOf(workers) {
  const withStacks = workers.filter((worker) => worker.stack.length > 0);
  const distinct = withStacks.filter((worker) => worker === withStacks.find((other) => `${other.stack}` === `${worker.stack}`));
  return distinct.slice(0, MOST_STACKS).map((worker) => [
    h("h2", {}, `Stack of ${worker.worker} on ${worker.host}${worker.blamed ? ", which never arrived" : ""}`),
    h("pre", { class: "frames" }, framesOf(worker)),
  ]);
}

/** @param {Alert[]} open */
export function alerts(open) {
  return open.map((alert) => h("section", { class: "card verdict bad alert" },
    h("div", { class: "row" }, badge(alert.kind), h("strong", { class: "grow" }, alert.job && `Job ${alert.job}`),
      alert.session_id && h("a", { href: sessionLink(alert.session_id) }, "Open its capture")),
    h("div", {}, prose(alert.summary)),
    stacksOf(alert.workers)));
}
