// One step of one worker, beside its peers'.

import { ask } from "../api.js";
import { h, styled } from "../dom.js";
import { PARTS, capital, change, counted, most, sum, time } from "../format.js";
import { numbers, sortedTable, table } from "../table.js";
import { tip } from "../tooltip.js";
import { go, numberIn, pageLink, remember, windowAround } from "../view.js";
import { badge, bar, card, caveats, empty, legend, named, note, partLines, partsBar, select, toolbar } from "../widgets.js";

/** An op is marked if its excess is this share of the step. */
const NOTABLE = 0.05;

/** @param {number} id @param {WorkerStep[]} steps @param {WorkerStep} chosen */
function stepChart(id, steps, chosen) {
  const scale = most(steps.map((step) => sum(step.parts))) || 1;
  const column = (/** @type {WorkerStep} */ step) => h("a", {
    href: pageLink("worker", { id, step: step.step }), tabindex: -1, "aria-label": `Step ${step.step}`, "aria-current": step === chosen && "step",
    ...tip([`Step ${step.step}: ${time(step.duration_ns)}`, ...partLines(step.parts)]),
  }, step.parts.map((ns, part) => styled(h("i", { class: PARTS[part] }), { height: `${(100 * ns) / scale}%` })));
  return styled(h("div", { class: "steps" }, steps.map(column)), { gap: steps.length > 100 ? "0" : "2px" });
}

/**
 * @param {string} id @param {string} title @param {StepOp[]} ops @param {WorkerStep} step
 * @param {number} mostDelayNs The most that an op's excess can have delayed the step.
 */
function opsCard(id, title, ops, step, mostDelayNs = Infinity) {
  const scale = most(ops.flatMap((op) => [op.ns, op.peers_ns]));
  const excess = (/** @type {StepOp} */ op) => (op.peers_ns === null ? null : op.ns - op.peers_ns);
  return card(`${title} in step ${step.step}`, legend([["compute", "this worker"], ["idle", "its peers"]]),
    ops.length === 0 ? empty("No ops were traced in this step") : sortedTable(id, ops, [
      { title: "Op", kind: "name", key: "name", by: (op) => op.name, cell: (op) => named(op.name, op.kind === "op" ? pageLink("node", { name: op.name }) : null, op.short_name) },
      { title: "Kind", cell: (op) => op.kind },
      { title: "", kind: "wide", cell: (op) => h("div", { class: "pair" }, bar(op.ns, scale), bar(op.peers_ns ?? 0, scale, "idle")) },
      numbers("Here", (op) => op.ns, time),
      numbers("Peers", (op) => op.peers_ns, time),
      numbers("Excess", excess, change),
    ], (op) => Math.min(excess(op) ?? 0, mostDelayNs) > NOTABLE * step.duration_ns));
}

/** @param {WorkerAnswer} answer @param {WorkerStep} step */
function opsCards({ ops, cpu_ops }, step) {
  if (cpu_ops.length === 0) return opsCard("step-ops", "Ops", ops, step);
  const [, input, , , idle] = step.parts;
  return [
    opsCard("step-ops", "The device's ops", ops, step),
    note(`The CPU runs beside the device, and delays the step only while that is idle. Outside collectives, it was idle for ${time(input + idle)}.`),
    opsCard("cpu-ops", "The CPU's ops", cpu_ops, step, input + idle),
  ];
}

/** The view's step, or the one with most own time from there to `last`. @param {Context} context @param {number} id @returns {Promise<WorkerAnswer>} */
async function chosenStep(context, id) {
  const [first, last] = [numberIn(context.view, "step"), numberIn(context.view, "last")];
  /** @type {WorkerAnswer} */
  const answer = await ask(context, "worker", { id, step: first });
  if (first === null || last === null) return answer;
  const own = (/** @type {WorkerStep} */ { parts: [compute, input, , , idle] }) => compute + input + idle;
  const [worst] = answer.steps.filter(({ step }) => first <= step && step <= last).sort((a, b) => own(b) - own(a));
  remember({ step: worst?.step, last: null });
  return ask(context, "worker", { id, step: worst?.step });
}

/** @param {Context} context */
export async function workerPage(context) {
  const { view, overview } = context;
  const id = numberIn(view, "id") ?? overview.culprit ?? overview.workers[0]?.id;
  const worker = overview.workers.find((it) => it.id === id);
  if (!worker) return h("div", { class: "card" }, empty("That worker is not among the chosen hosts", h("a", { href: pageLink("steps") }, "Choose another")));
  const answer = await chosenStep(context, id);
  const step = answer.steps.find((it) => it.step === answer.step);
  const workers = select("Worker", overview.workers.map((it) => [`${it.id}`, it.label]), `${id}`, (value) => go({ id: value, step: null }));
  if (!step) return [toolbar(worker.label, workers), h("div", { class: "card" }, empty("This worker has no steps")), caveats(answer.caveats, true)];

  const sides = [{ name: "This worker", parts: step.parts }, ...(answer.peer_parts ? [{ name: "Its peers", parts: answer.peer_parts }] : [])];
  const scale = most(sides.map((side) => sum(side.parts)));
  const around = { first: id, ...windowAround(step.start_ns, step.start_ns + step.duration_ns) };
  return [
    h("div", { class: "row" }, h("h1", {}, `${worker.label}, step ${step.step}`), worker.blamed && badge("blamed"), h("span", { class: "grow" }), workers,
      select("Step", answer.steps.map((it) => [`${it.step}`, `${it.step}`]), `${step.step}`, (value) => go({ step: value })),
      h("a", { class: "button", href: pageLink("timeline", around) }, "See the timeline")),
    caveats(answer.caveats),
    h("div", { class: "columns level" },
      card(`This step took ${time(step.duration_ns)}`, legend(), table(sides, [
        { title: "", cell: (side) => side.name },
        { title: "", kind: "widest", cell: (side) => partsBar(side.name, side.parts, scale) },
        ...PARTS.map((name, part) => numbers(capital(name), (/** @type {typeof sides[0]} */ side) => side.parts[part], time)),
      ])),
      card("Its steps", note(`${answer.steps[0].step} to ${answer.steps.at(-1)?.step}`), stepChart(id, answer.steps, step))),
    opsCards(answer, step),
    note("Ops that take notably longer than on the peers come first, and then the longest. Collectives count as transfer and wait, and are on ",
      h("a", { href: pageLink("collectives") }, "their own page"), ".", answer.ops_left_out > 0 && ` ${counted(answer.ops_left_out, "shorter op")} did not fit.`),
  ];
}
