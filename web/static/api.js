// The JSON API of docs/http.md.

import { merged } from "./view.js";

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server does not answer. Check that fleetprof is still running.");
  });
  if (response.ok) return response.json();
  /** @type {Partial<Refusal>} */
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `The server answered with status ${response.status}.`);
}

/** @param {string} path @param {AbortSignal} signal */
export function get(path, signal) {
  return request(path, { signal });
}

/** @param {string} path @param {object} body */
export function post(path, body) {
  return request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

/** @param {string} id */
export function sessionPath(id) {
  return `sessions/${encodeURIComponent(id)}`;
}

/**
 * Asks about the view's session, through its host filter.
 * @param {{view: URLSearchParams, signal: AbortSignal}} context @param {string} route @param {Params} params
 */
export function ask({ view, signal }, route, params = {}) {
  const query = merged({ host: view.getAll("host"), ...params });
  return get(`${sessionPath(view.get("session") ?? "")}/${route}?${query}`, signal);
}

/** @param {Session} session */
export function isStored(session) {
  return session.state === "complete" || session.state === "partial";
}

/** @param {unknown} error */
export function sentence(error) {
  return error instanceof Error ? error.message : String(error);
}

/** Calls `work` after every pause of `ms`, until `signal` fires. @param {() => Promise<void>} work @param {number} ms @param {AbortSignal} signal */
export async function poll(work, ms, signal) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, ms));
    if (signal.aborted) return;
    await work();
  }
}
