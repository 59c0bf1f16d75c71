// The list of sessions and, on an aggregator, the live job and the capture form.

import { get, isStored, poll, sentence } from "../api.js";
import { fill, h, keepingFocus } from "../dom.js";
import { count, date, sum } from "../format.js";
import { numbers, sortedTable } from "../table.js";
import { sessionLink } from "../view.js";
import { badge, card, caveats, empty, named } from "../widgets.js";
import { captureCard } from "./capture.js";
import { alerts, liveHosts } from "./live.js";

/** @param {SessionList} answer @param {boolean} live */
function sessionList(answer, live) {
  const link = (/** @type {Session} */ session) =>
    isStored(session) ? sessionLink(session.session_id) : live ? `#page=sessions&capture=${encodeURIComponent(session.session_id)}` : null;
  const advice = live ? "Start a capture, and it will be listed here." : "Give `fleetprof ui` a profile or a folder of sessions.";
  return [card("Sessions", null, answer.sessions.length === 0 ? empty("No sessions yet", advice) :
    sortedTable("sessions", answer.sessions.toReversed(), [
      { title: "Session", kind: "name", key: "name", by: (it) => it.session_id, cell: (it) => named(it.session_id, link(it)) },
      { title: "State", cell: (it) => badge(it.state) },
      numbers("Created", (it) => it.created_ns, date),
      numbers("Hosts", (it) => it.hosts.length, count),
      numbers("Events", (it) => sum(it.hosts.map((host) => host.events)), count),
    ])), caveats(answer.caveats)];
}

/** An element that is rebuilt only when its data has changed. @template Data @param {(data: Data) => Child} build */
function section(build) {
  const element = h("div", { class: "stack" });
  let shown = "";
  const update = (/** @type {Data} */ data) => {
    const text = JSON.stringify(data);
    if (text !== shown) keepingFocus(() => fill(element, build(data)));
    shown = text;
  };
  return { element, update };
}

/** @param {URLSearchParams} view @param {AbortSignal} signal */
export async function sessionsPage(view, signal) {
  /** @type {ServerInfo} */
  const { live } = await get("info", signal);
  if (!live) return sessionList(await get("sessions", signal), live);

  const list = section((/** @type {SessionList} */ answer) => sessionList(answer, live));
  const [alarms, hosts] = [section(alerts), section(liveHosts)];
  const trouble = h("p", { class: "card bad", role: "alert", hidden: true });
  async function refresh() {
    /** @type {[SessionList, FleetStatus]} */
    const [sessions, status] = await Promise.all([get("sessions", signal), get("status", signal)]);
    list.update(sessions);
    alarms.update(status.alerts);
    hosts.update(status);
    trouble.hidden = true;
  }
  await refresh();
  poll(() => refresh().catch((error) => {
    fill(trouble, `${sentence(error)} What is shown may be out of date.`);
    trouble.hidden = false;
  }), 1000, signal);
  return [trouble, alarms.element,
    h("div", { class: "columns even" }, h("div", { class: "stack" }, captureCard(view, signal), list.element), hosts.element)];
}
