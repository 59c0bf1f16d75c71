// The JSON API of docs/api.md.

import { merged } from "./view.js";

/** A large session takes long to read, so a slow answer is no fault while the server still answers a simpler request. */
const [CHECK_AFTER_MS, CHECK_LIMIT_MS] = [1500, 4000];

/** The server's own refusal. */
export class Refused extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const frozen = new AbortController();
  const check = () => fetch("healthz", { cache: "no-store", signal: AbortSignal.timeout(CHECK_LIMIT_MS) }).catch(() => frozen.abort());
  const checks = setInterval(check, CHECK_AFTER_MS);
  const signal = AbortSignal.any(options.signal ? [frozen.signal, options.signal] : [frozen.signal]);
  try {
    const response = await fetch(`api/${path}`, { ...options, signal });
    if (response.ok) return await response.json();
    /** @type {Partial<Refusal>} */
    const answer = await response.json().catch(() => ({}));
    throw new Refused(answer.error ?? `The server answered with status ${response.status}.`, response.status);
  } catch (error) {
    if (error instanceof Refused || options.signal?.aborted) throw error;
    throw new Error("The server does not answer. Check that fleetprof is still running.");
  } finally {
    clearInterval(checks);
  }
}

/** @param {string} path @param {AbortSignal} signal */
export function get(path, signal) {
  return request(path, { signal });
}

/** @param {string} path @param {object} body */
export function post(path, body) {
  return request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

/** @param {unknown} error */
export function isAbsent(error) {
  return error instanceof Refused && error.status === 404;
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
