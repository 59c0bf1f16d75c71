// The capture form, and the progress of the capture that it started.

import { get, isAbsent, isStored, poll, post, sentence, sessionPath } from "../api.js";
import { fill, h, patch } from "../dom.js";
import { remember, sessionLink } from "../view.js";
import { card, prose } from "../widgets.js";
import { goneNotice, progressOf } from "./unstored.js";

const REFRESH_MS = 300;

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
    wait: data.has("wait"),
    session_id: text("session_id") || undefined,
    ...DETAILS[text("detail")],
  };
}

/** `forgetRefusal` is for when the hosts or the sessions have changed, since a refusal may then be out of date. @param {URLSearchParams} view @param {AbortSignal} signal */
export function captureCard(view, signal) {
  /** The session that is being followed. */
  let id = view.get("capture");
  const problem = h("div", { class: "bad", role: "alert", hidden: true });
  const progress = h("div", { id: "progress", class: "stack" });
  const start = h("button", { class: "primary" }, "Capture");
  const stop = h("button", { type: "button", hidden: true, click: () => id && post(`${sessionPath(id)}/stop`, {}).catch(report) }, "Stop now");
  const form = h("form", { submit, input: () => (problem.hidden = true) },
    field("Length", "length", { type: "number", min: 1, value: 8, required: true }),
    h("label", {}, "Unit", h("select", { name: "unit" }, h("option", {}, "steps"), h("option", {}, "seconds"))),
    h("label", {}, "Detail", h("select", { name: "detail" }, Object.keys(DETAILS).map((detail) => h("option", {}, detail)))),
    field("Name", "session_id", { placeholder: "automatic" }),
    h("div", { class: "row break" }),
    field("Hosts, with commas", "hosts", { placeholder: "all" }),
    field("Job", "job", { placeholder: "any" }),
    h("label", { class: "choice" }, h("input", { name: "wait", type: "checkbox" }), "Wait for the job"),
    stop, start);

  /** @param {string | null} session */
  function follow(session) {
    id = session;
    start.disabled = Boolean(id);
    stop.hidden = !id;
  }

  /** @param {unknown} error */
  function report(error) {
    fill(problem, prose(sentence(error)));
    problem.hidden = false;
    start.disabled = Boolean(id);
  }

  /** @param {unknown} error */
  function reportLoss(error) {
    if (!id || !isAbsent(error)) return;
    const notice = goneNotice(id);
    follow(null);
    remember({ capture: null });
    fill(progress);
    report(notice);
  }

  /** @param {Session} session */
  function update(session) {
    if (signal.aborted) return;
    problem.hidden = true;
    patch(progress, progressOf(session));
    follow(session.state === "failed" || isStored(session) ? null : session.session_id);
    remember({ page: "sessions", capture: id });
    if (isStored(session)) location.hash = sessionLink(session.session_id);
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    start.disabled = true;
    problem.hidden = true;
    post("sessions", requestOf(form)).then(update, report);
  }

  follow(id);
  poll(async () => {
    if (id) await get(sessionPath(id), signal).then(update, reportLoss);
  }, REFRESH_MS, signal);
  return { element: card("New capture", null, form, problem, progress), forgetRefusal: () => (problem.hidden = true) };
}
