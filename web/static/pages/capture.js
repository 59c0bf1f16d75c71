// The capture form, and the progress of the capture that it started.

import { get, isStored, poll, post, sentence, sessionPath } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { table } from "../table.js";
import { remember, sessionLink } from "../view.js";
import { badge, card, named } from "../widgets.js";

/** @type {Record<string, object>} */
const DETAILS = {
  ops: {},
  memory: { host_tracer_level: 3 },
  "Python calls": { python_tracer_level: 1 },
  everything: { host_tracer_level: 3, python_tracer_level: 1 },
};

/** @param {string} label @param {string} name @param {Record<string, string | number | boolean>} attributes */
function field(label, name, attributes) {
  return h("label", {}, label, h("input", { name, ...attributes }));
}

/** @param {HTMLFormElement} form */
function requestOf(form) {
  const data = new FormData(form);
  const text = (/** @type {string} */ name) => `${data.get(name) ?? ""}`.trim();
  const length = Number(text("length"));
  return {
    ...(text("unit") === "steps" ? { steps: length } : { duration_ms: length * 1000 }),
    hosts: text("hosts").split(",").map((host) => host.trim()).filter(Boolean),
    job: text("job") || undefined,
    session_id: text("session_id") || undefined,
    ...DETAILS[text("detail")],
  };
}

/** @param {Session} session */
function progressOf(session) {
  return [
    h("p", { role: "status" }, badge(session.state), " ", session.session_id),
    session.error && h("p", { class: "bad", role: "alert" }, session.error),
    table(session.hosts, [
      { title: "Host", kind: "short", cell: (host) => named(host.name) },
      { title: "Status", cell: (host) => host.status },
      { title: "Events", kind: "number", cell: (host) => count(host.events) },
      { title: "", kind: "name", cell: (host) => named(host.reason) },
    ]),
  ];
}

/** @param {URLSearchParams} view @param {AbortSignal} signal */
export function captureCard(view, signal) {
  /** The session that is being followed. */
  let id = view.get("capture");
  const problem = h("p", { class: "bad", role: "alert", hidden: true });
  const progress = h("div", { id: "progress", class: "stack" });
  const start = h("button", { class: "primary" }, "Capture");
  const stop = h("button", { type: "button", hidden: true, click: () => id && post(`${sessionPath(id)}/stop`, {}).catch(report) }, "Stop now");
  const form = h("form", { submit },
    field("Length", "length", { type: "number", min: 1, value: 8, required: true }),
    h("label", {}, "Unit", h("select", { name: "unit" }, h("option", {}, "steps"), h("option", {}, "seconds"))),
    h("label", {}, "Detail", h("select", { name: "detail" }, Object.keys(DETAILS).map((detail) => h("option", {}, detail)))),
    field("Name", "session_id", { placeholder: "automatic" }),
    h("div", { class: "row break" }),
    field("Hosts, with commas", "hosts", { placeholder: "all" }),
    field("Job", "job", { placeholder: "any" }),
    stop, start);

  /** @param {string | null} session */
  function follow(session) {
    id = session;
    start.disabled = Boolean(id);
    stop.hidden = !id;
  }

  /** @param {unknown} error */
  function report(error) {
    fill(problem, sentence(error));
    problem.hidden = false;
    start.disabled = false;
  }

  /** @param {Session} session */
  function update(session) {
    if (signal.aborted) return;
    problem.hidden = true;
    fill(progress, progressOf(session));
    follow(session.state === "failed" || isStored(session) ? null : session.session_id);
    remember({ page: "sessions", capture: id });
    if (isStored(session)) location.hash = sessionLink(session.session_id);
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    start.disabled = true;
    post("sessions", requestOf(form)).then(update, report);
  }

  poll(async () => {
    if (id) await get(sessionPath(id), signal).then(update, report);
  }, 300, signal);
  return card("New capture", null, form, problem, progress);
}
