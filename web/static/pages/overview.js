// A session's first page: the verdict, where the step goes, the fixes, and which job this is.

import { h } from "../dom.js";
import { PARTS, capital, count, counted, date, most, percent, sum, time } from "../format.js";
import { table } from "../table.js";
import { pageLink } from "../view.js";
import { badge, bar, card, caveats, facts, legend, named, note, partsBar, verdict, withCode } from "../widgets.js";
import { fixesCard } from "./fixes.js";
import { heatCard } from "./heat.js";
import { layoutCard } from "./layout.js";
import { meanOf, workerBars } from "./steps.js";

const SHOWN_WORKERS = 6;
const SHOWN_VARIANTS = 3;
/** An instant below this, in 2001, counts from a boot and gives no date. */
const LEAST_DATE_NS = 1e18;

/** @param {DiagnosisAnswer} diagnosis */
function stepCard(diagnosis) {
  const { compute_ns, input_ns, transfer_ns, wait_ns, idle_ns } = diagnosis.parts;
  const parts = [compute_ns, input_ns, transfer_ns, wait_ns, idle_ns];
  const whole = sum(parts);
  return whole > 0 && card(`Where a step of ${time(whole)} goes`, note(`${meanOf(diagnosis)}, on the mean worker`),
    h("div", { id: "parts", class: "stack tall" }, partsBar("The mean step", parts, whole),
      legend(PARTS.map((name, part) => [name, `${capital(name)} ${time(parts[part])} (${percent(parts[part], whole)})`]))));
}

/** @param {Overview} overview */
function workersCard({ workers, peer }) {
  const rank = (/** @type {JobWorker} */ worker) => (worker.id === peer ? 0 : worker.blamed ? 1 : 2);
  const stepping = workers.filter((worker) => sum(worker.parts) > 0);
  const chosen = stepping.length <= SHOWN_WORKERS ? stepping : stepping.toSorted((a, b) => rank(a) - rank(b)).slice(0, SHOWN_WORKERS);
  return stepping.length > 1 && card("A mean step", legend(), workerBars(chosen),
    stepping.length > chosen.length && note(h("a", { class: "onward", href: pageLink("steps") }, `All ${count(stepping.length)} workers`)));
}

/** @param {Overview} overview */
function heaviestCard({ diagnosis: { heaviest_ops: ops }, short_op_names: shortNames }) {
  const scale = most(ops.map((op) => op.ns_per_step));
  return ops.length > 0 && card("Heaviest ops", note(h("a", { class: "onward", href: pageLink("ops") }, "All ops")), h("div", { id: "heaviest" }, table(ops, [
    { title: "Op", kind: "name widest", cell: (op) => named(op.name, pageLink("node", { name: op.name }), shortNames[ops.indexOf(op)]) },
    { title: "", kind: "wide", cell: (op) => bar(op.ns_per_step, scale) },
    { title: "A step", kind: "number", cell: (op) => time(op.ns_per_step) },
  ])));
}

/** What the workers say, which is mostly one thing. @param {string[]} texts */
function variants(texts) {
  const more = texts.length - SHOWN_VARIANTS;
  return texts.length > 0 && [texts.slice(0, SHOWN_VARIANTS).map((text) => h("div", { class: "long" }, text)), more > 0 && `and ${count(more)} more`];
}

/** @param {Overview} overview */
function jobCard({ job, diagnosis, facts: sentences, origin_ns: origin, end_ns: length }) {
  const ofWorld = (job.world_size ?? 0) > job.processes ? ` of ${count(job.world_size ?? 0)}` : "";
  return card("The job", null, h("div", { id: "job", class: "stack" }, facts([
    ["Name", variants(job.names)],
    ["Command", variants(job.commands)],
    ["Framework", variants(job.frameworks)],
    ["Devices", variants(job.devices.map(([model, number]) => `${count(number)} × ${model}`))],
    ["Traced", `${counted(job.processes, "worker")}${ofWorld} on ${counted(job.hosts, "host")}, for ${time(length)}`],
    ["Captured", origin > LEAST_DATE_NS && date(origin)],
  ]), sentences.map((text) => h("p", {}, text)),
  job.devices.length > 0 && diagnosis.utilization.flops_per_s === null && note("There is no MFU, because the trace has no flops.")));
}

/** @param {Context} context */
export function overviewPage(context) {
  const { overview } = context;
  const { diagnosis } = overview;
  const hasPeers = overview.workers.length > 1 || overview.job.processes > 1;
  const troubled = overview.hosts.filter((host) => host.status !== "complete");
  return [
    verdict(diagnosis.verdict, diagnosis.summary),
    caveats(overview.caveats, true),
    stepCard(diagnosis),
    h("div", { class: "columns" },
      h("div", { class: "stack" }, fixesCard(overview), hasPeers && heatCard(context), heaviestCard(overview)),
      h("div", { class: "stack" },
        troubled.length > 0 && card("Incomplete hosts", null,
          troubled.map((host) => h("p", {}, badge(host.status), ` ${host.name}: `, withCode(host.reason)))),
        jobCard(overview), layoutCard(overview), workersCard(overview))),
  ];
}
