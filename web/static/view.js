// The view is the URL's hash, so that a pasted link shows the same thing.

export function currentView() {
  return new URLSearchParams(location.hash.slice(1));
}

/** Sets `changes` in `params`. An array repeats its key, and null removes it. @param {Params} changes */
export function merged(changes, params = new URLSearchParams()) {
  for (const [key, value] of Object.entries(changes)) {
    if (value === null || value === undefined || Array.isArray(value)) params.delete(key);
    else params.set(key, String(value));
    if (Array.isArray(value)) value.forEach((item) => params.append(key, item));
  }
  return params;
}

/** A link to another page, with this session and host filter. @param {string} page @param {Params} params */
export function pageLink(page, params = {}) {
  const view = currentView();
  return `#${merged({ session: view.get("session"), page, host: view.getAll("host"), ...params })}`;
}

/** A window of the timeline with a margin on either side. @param {number} startNs @param {number} endNs @param {number} margin A share of its length. */
export function windowAround(startNs, endNs, margin = 0.05) {
  const ns = Math.round((endNs - startNs) * margin);
  return { from: Math.max(0, startNs - ns), to: endNs + ns };
}

/** @param {string} session */
export function sessionLink(session) {
  return `#${merged({ session })}`;
}

/** Shows this page with other settings, as a new entry in the history. @param {Params} changes */
export function go(changes) {
  location.hash = merged(changes, currentView()).toString();
}

/** Records what the page already shows. @param {Params} changes */
export function remember(changes) {
  history.replaceState(null, "", `#${merged(changes, currentView())}`);
}

/** A list with commas. Null if it is absent. @param {URLSearchParams} view @param {string} key */
export function numbersIn(view, key) {
  return view.get(key)?.split(",").filter(Boolean).map(Number) ?? null;
}

/** @param {URLSearchParams} view @param {string} key */
export function numberIn(view, key) {
  const value = Number.parseFloat(view.get(key) ?? "");
  return Number.isFinite(value) ? Math.round(value) : null;
}
