// The list of sessions and, on an aggregator, the live job and the capture form.

import { get, isStored, poll, sentence } from "../api.js";
import { fill, h, patch } from "../dom.js";
import { count, date, sum } from "../format.js";
import { changingTable, numbers } from "../table.js";
import { sessionLink } from "../view.js";
import { badge, card, caveats, empty, named } from "../widgets.js";
import { alerts } from "./alerts.js";
import { captureCard } from "./capture.js";
import { liveHosts } from "./live.js";

const REFRESH_MS = 1000;

/** @param {boolean} live */
function sessionList(live) {
  const link = (/** @type {Session} */ session) =>
    live && !isStored(session) ? `#page=sessions&capture=${encodeURIComponent(session.session_id)}` : sessionLink(session.session_id);
  const sessions = changingTable("sessions", /** @type {import("../table.js").Column<Session>[]} */ ([
    { title: "Session", kind: "name", key: "name", by: (it) => it.session_id, cell: (it) => named(it.session_id, link(it)) },
    { title: "State", cell: (it) => badge(it.state) },
    numbers("Created", (it) => it.created_ns, date),
    numbers("Hosts", (it) => it.hosts.length, count),
    numbers("Events", (it) => sum(it.hosts.map((host) => host.events)), count),
  ]));
  const none = live ? empty("No sessions yet", "Start a capture, and it will be listed here.") :
    empty("No sessions yet", "Give ", h("code", {}, "fleetprof ui"), " a profile or a folder of sessions.");
  const [body, notes] = [h("div", { class: "stack" }), h("div", { class: "stack" })];

  /** @param {SessionList} answer */
  function update(answer) {
    const shown = answer.sessions.length === 0 ? none : sessions.element;
    sessions.update(answer.sessions.toReversed());
    if (body.firstChild !== shown) fill(body, shown);
    patch(notes, caveats(answer.caveats));
  }
  return { element: h("div", { class: "stack" }, card("Sessions", null, body), notes), update };
}

/** All that the server's answer to a new capture depends on. @param {FleetStatus} status */
function situationOf({ hosts, sessions }) {
  const attached = hosts.map((host) => [host.name, host.connected, host.workers.map((worker) => worker.job)]);
  return JSON.stringify([attached, sessions.map((session) => session.session_id)]);
}

/** @param {URLSearchParams} view @param {AbortSignal} signal */
export async function sessionsPage(view, signal) {
  /** @type {ServerInfo} */
  const { live } = await get("info", signal);
  const list = sessionList(live);
  if (!live) {
    list.update(await get("sessions", signal));
    return list.element;
  }

  const [capture, hosts, alarms] = [captureCard(view, signal), liveHosts(), h("div", { class: "stack" })];
  const trouble = h("p", { class: "card bad", role: "alert", hidden: true });
  let situation = "";

  /** @param {string | null} fault */
  function showTrouble(fault) {
    patch(trouble, fault && `${fault} What is shown may be out of date.`);
    trouble.hidden = !fault;
    [list.element, hosts.element, alarms].forEach((element) => element.classList.toggle("stale", Boolean(fault)));
  }

  async function refresh() {
    /** @type {[SessionList, FleetStatus]} */
    const [sessions, status] = await Promise.all([get("sessions", signal), get("status", signal)]);
    list.update(sessions);
    hosts.update(status);
    patch(alarms, alerts(status.alerts));
    if (situationOf(status) !== situation || !trouble.hidden) capture.forgetRefusal();
    situation = situationOf(status);
    showTrouble(null);
  }
  await refresh();
  poll(() => refresh().catch((error) => showTrouble(sentence(error))), REFRESH_MS, signal);
  return [trouble, alarms, h("div", { class: "columns live" }, h("div", { class: "stack" }, capture.element, list.element), hosts.element)];
}
