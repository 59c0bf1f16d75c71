// What a link shows whose session is not stored: one that is gone, has failed, or is still being captured.

import { get, isAbsent, isStored, poll, sessionPath } from "../api.js";
import { h, patch } from "../dom.js";
import { count } from "../format.js";
import { table } from "../table.js";
import { badge, card, named, note, prose } from "../widgets.js";

const REFRESH_MS = 500;

/** @param {Session} session */
export function progressOf(session) {
  return [
    h("p", { role: "status" }, badge(session.state), " ", session.session_id),
    session.error && h("div", { class: "bad", role: "alert" }, prose(session.error)),
    table(session.hosts, [
      { title: "Host", kind: "short", cell: (host) => named(host.name) },
      { title: "Status", cell: (host) => host.status },
      { title: "Events", kind: "number", cell: (host) => count(host.events) },
      { title: "", kind: "name", cell: (host) => named(host.reason) },
    ]),
  ];
}

/** @param {string} id */
export function goneNotice(id) {
  return `This server has no session named ${id}. It may have been removed, or the link may be for another server.`;
}

/** @param {string} id */
function gonePage(id) {
  return h("div", { class: "card state", role: "alert" },
    h("h2", {}, "There is no such session"), h("p", {}, goneNotice(id)), h("a", { href: "#page=sessions" }, "All sessions"));
}

/**
 * Null if the session is stored, or cannot be asked about. `reload` is called once there is something else to show.
 * @param {string} id @param {AbortSignal} signal @param {() => void} reload
 */
export async function unstoredPage(id, signal, reload) {
  /** @type {Session} */
  let session;
  try {
    session = await get(sessionPath(id), signal);
  } catch (error) {
    return isAbsent(error) ? gonePage(id) : null;
  }
  if (isStored(session)) return null;
  const progress = h("div", { id: "progress", class: "stack" }, progressOf(session));
  if (session.state === "failed") return card("This capture failed", null, progress);

  const update = (/** @type {Session} */ later) => (isStored(later) || later.state === "failed" ? reload() : patch(progress, progressOf(later)));
  poll(() => get(sessionPath(id), signal).then(update, () => (signal.aborted ? undefined : reload())), REFRESH_MS, signal);
  return card("This capture is still running", note("Its pages open when it is stored."), progress);
}
