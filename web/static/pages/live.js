// The running job: its alerts, and each worker's pace.

import { sparkline } from "../canvas.js";
import { h } from "../dom.js";
import { count, counted, time } from "../format.js";
import { numbers, sortedTable } from "../table.js";
import { sessionLink } from "../view.js";
import { badge, card, caveats, empty, named, note } from "../widgets.js";

/** @param {Alert[]} open */
export function alerts(open) {
  return open.map((alert) => {
    const stack = alert.workers.find((worker) => worker.blamed && worker.stack.length > 0)?.stack;
    return h("section", { class: "card verdict bad alert" },
      h("p", {}, badge(alert.kind), " ", alert.summary, " ",
        alert.session_id && h("a", { href: sessionLink(alert.session_id) }, "Open its capture")),
      stack && h("pre", {}, stack.slice(-8).map((frame) => h("div", {}, frame))));
  });
}

/** @param {FleetStatus} status */
export function liveHosts(status) {
  if (status.hosts.length === 0) {
    return card("Live hosts", null,
      empty("No host is connected", "Start the job on each host with ", h("code", {}, "fleetprof run --aggregator ADDRESS -- COMMAND"), "."));
  }
  const blamed = status.alerts.flatMap((alert) => alert.workers).filter((worker) => worker.blamed);
  /** @type {{host: LiveHost, worker: LiveWorker | null}[]} */
  const rows = status.hosts.flatMap((host) => (host.workers.length ? host.workers : [null]).map((worker) => ({ host, worker })));
  const isBlamed = (/** @type {typeof rows[0]} */ { host, worker }) => blamed.some((it) => it.host === host.name && it.worker === worker?.name);
  const recent = (/** @type {LiveWorker | null} */ worker) =>
    sparkline((worker?.recent_step_ns ?? []).map((ns, at) => [at, ns]), 110, 20, "Recent step times");
  return [card("Live hosts", note(counted(status.hosts.length, "host")),
    sortedTable("live", rows.toSorted((a, b) => Number(isBlamed(b)) - Number(isBlamed(a))), [
      { title: "Host", kind: "name", key: "host", by: (it) => it.host.name, cell: (it) => named(it.host.name) },
      { title: "Worker", kind: "short", cell: (it) => !it.host.connected ? badge("disconnected") : named(it.worker?.name ?? "none attached") },
      numbers("Step", (it) => it.worker?.last_step ?? null, count),
      numbers("Step time", (it) => it.worker?.step_ns ?? null, time),
      numbers("Wait", (it) => it.worker?.wait_ns ?? null, time),
      { title: "Recent steps", cell: (it) => recent(it.worker) },
    ], isBlamed)), caveats(status.caveats, true)];
}
