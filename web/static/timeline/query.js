// What a search asks for: part of a name, a least duration, or both, as in `allreduce > 5 ms`.

/** @type {Record<string, number>} */
const UNITS_NS = { ns: 1, us: 1e3, "µs": 1e3, ms: 1e6, s: 1e9 };
const LEAST_DURATION = /\s*>\s*(\d+\.?\d*|\.\d+)\s*(ns|us|µs|ms|s)\s*$/;

/** @param {string} typed */
export function parseSearch(typed) {
  const found = LEAST_DURATION.exec(typed);
  return found ? { text: typed.slice(0, found.index), leastNs: Math.round(Number(found[1]) * UNITS_NS[found[2]]) } : { text: typed, leastNs: 0 };
}
