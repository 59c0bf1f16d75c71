// The connected hosts, and each worker's pace.

import { sparkline } from "../canvas.js";
import { fill, h, patch } from "../dom.js";
import { count, counted, time } from "../format.js";
import { changingTable, numbers } from "../table.js";
import { badge, card, caveats, empty, named, note } from "../widgets.js";

/** A worker stands still if its step has been open for this many usual steps, and for at least this long. */
const [STILL_STEPS, LEAST_STILL_NS] = [3, 5e9];

/** @typedef {{host: LiveHost, worker: LiveWorker | null, blamed: boolean}} Row */

/** @param {Row} row */
function stateOf({ host, worker }) {
  if (!host.connected) return badge("disconnected");
  const age = worker?.last_step_age_ns ?? 0;
  return age > Math.max(LEAST_STILL_NS, STILL_STEPS * (worker?.step_ns ?? 0)) && badge("stalled", `no step for ${time(age)}`);
}

/** @type {import("../table.js").Column<Row>[]} */
const COLUMNS = [
  { title: "Host", kind: "short", key: "host", by: (it) => it.host.name, cell: (it) => named(it.host.name) },
  { title: "Worker", kind: "short", cell: (it) => named(it.worker?.name ?? "none attached") },
  { title: "", cell: stateOf },
  { title: "Job", kind: "short", key: "job", by: (it) => it.worker?.job ?? "", cell: (it) => named(it.worker?.job ?? "") },
  numbers("Step", (it) => it.worker?.last_step ?? null, count),
  numbers("Step time", (it) => it.worker?.step_ns ?? null, time),
  numbers("Wait", (it) => it.worker?.wait_ns ?? null, time),
  { title: "Recent steps", cell: (it) => sparkline((it.worker?.recent_step_ns ?? []).map((ns, at) => [at, ns]), 110, 20, "Recent step times") },
];

/** The blamed come first. @param {FleetStatus} status @returns {Row[]} */
function rowsOf({ hosts, alerts }) {
  const culprits = alerts.flatMap((alert) => alert.workers).filter((worker) => worker.blamed);
  const rows = hosts.flatMap((host) => (host.workers.length ? host.workers : [null]).map((worker) =>
    ({ host, worker, blamed: culprits.some((it) => it.host === host.name && it.worker === worker?.name) })));
  return rows.sort((a, b) => Number(b.blamed) - Number(a.blamed));
}

export function liveHosts() {
  const workers = changingTable("live", COLUMNS, (row) => row.blamed);
  const nobody = empty("No host is connected", "Start the job on each host with ", h("code", {}, "fleetprof run --aggregator ADDRESS -- COMMAND"), ".");
  const [total, body, notes] = [note(), h("div", { class: "stack" }), h("div", { class: "stack" })];

  /** @param {FleetStatus} status */
  function update(status) {
    const isEmpty = status.hosts.length === 0;
    const shown = isEmpty ? nobody : workers.element;
    workers.update(rowsOf(status));
    if (body.firstChild !== shown) fill(body, shown);
    patch(total, !isEmpty && counted(status.hosts.length, "host"));
    patch(notes, !isEmpty && caveats(status.caveats, true));
  }
  return { element: h("div", { class: "stack" }, card("Live hosts", total, body), notes), update };
}
