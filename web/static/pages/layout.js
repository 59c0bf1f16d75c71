// The workers as the job lays them out: a row for each pipeline stage, with its replicas side by side.

import { h, styled } from "../dom.js";
import { change, clamp, most, time } from "../format.js";
import { tip } from "../tooltip.js";
import { pageLink } from "../view.js";
import { card, note } from "../widgets.js";
import { LEAST_SCALE } from "./heat.js";

/** Up to this many workers, a cell has room for its rank. Past the next, cells are as small as can be aimed at. */
const [NUMBERED, CROWD] = [128, 1024];

/** @param {Overview} overview */
export function layoutCard({ workers, excess_ns: excesses, diagnosis }) {
  if (workers.length < 2) return null;
  const scale = Math.max(most(excesses), LEAST_SCALE * diagnosis.step_ns, 1);
  const cells = workers.map((worker, at) => ({ worker, excess: excesses[at] }));
  cells.sort((a, b) => (a.worker.rank ?? Infinity) - (b.worker.rank ?? Infinity) || a.worker.id - b.worker.id);
  const stages = [...new Set(workers.map((worker) => worker.stage))].sort((a, b) => (a ?? Infinity) - (b ?? Infinity));

  /** @param {typeof cells[0]} cell */
  function cellOf({ worker, excess }) {
    const [compute, input, , , idle] = worker.parts;
    const lines = [worker.label, excess === null ? "Not compared" : `Own time ${time(compute + input + idle)}, ${change(excess)} against its peers`];
    const link = h("a", {
      href: pageLink("worker", { id: worker.id }), tabindex: worker.blamed ? 0 : -1, "aria-label": lines.join(". "),
      class: [worker.blamed && "blamed", excess === null && "absent"].filter(Boolean).join(" "), ...tip(lines),
    }, workers.length <= NUMBERED && `${worker.rank ?? ""}`);
    const heat = Math.round(100 * clamp((excess ?? 0) / scale, 0, 1));
    return heat > 0 ? styled(link, { background: `color-mix(in srgb, var(--hot) ${heat}%, var(--fill))` }) : link;
  }

  const size = workers.length <= NUMBERED ? "numbered" : workers.length <= CROWD ? "small" : "tiny";
  return card("Ranks in their layout", h("div", { class: "row" }, note("0"), h("span", { class: "ramp" }), note(change(scale))),
    h("div", { id: "layout", class: `layout ${size}` }, stages.map((stage) => [
      h("span", { class: "muted small" }, stage !== null ? `Stage ${stage}` : stages.length > 1 && "No stage"),
      h("div", {}, cells.filter((cell) => cell.worker.stage === stage).map(cellOf)),
    ])),
    note(stages.length > 1 && "Each stage's replicas are in the order of their ranks. ",
      "Colour is own time above the peers' in a mean step. Blamed workers have an outline."));
}
