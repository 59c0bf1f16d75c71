// Numbers as people read them.

export const PARTS = ["compute", "input", "transfer", "wait", "idle"];
const NONE = "–";

/** @param {number} value @param {number} base @param {string[]} units */
function scaled(value, base, units) {
  let unit = 0;
  for (; Math.abs(value) >= base - 0.5 && unit < units.length - 1; unit++) value /= base;
  const size = Math.abs(value);
  return `${value.toFixed(unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2)} ${units[unit]}`;
}

/** @param {number | null | undefined} ns */
export function time(ns) {
  if (typeof ns !== "number") return NONE;
  return ns === 0 ? "0" : scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
}

/** @param {number | null} ns */
export function change(ns) {
  return ns ? (ns > 0 ? "+" : "−") + time(Math.abs(ns)) : time(ns);
}

/** @param {number | null | undefined} value */
export function bytes(value) {
  return value ? scaled(value, 1000, ["B", "kB", "MB", "GB", "TB"]) : NONE;
}

/** @param {number} value */
export function bandwidth(value) {
  return `${bytes(value)}/s`;
}

/** @param {number} value */
export function flops(value) {
  return scaled(value, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"]);
}

/** @param {number} value */
export function flopRate(value) {
  return `${flops(value)}/s`;
}

/** As `0-3, 8`. @param {number[]} numbers Rising. */
export function ranges(numbers) {
  const starts = numbers.filter((number, at) => numbers[at - 1] !== number - 1);
  const ends = numbers.filter((number, at) => numbers[at + 1] !== number + 1);
  return starts.map((start, at) => (start === ends[at] ? `${start}` : `${start}-${ends[at]}`)).join(", ");
}

/** An op's inputs, as `bfloat16[8, 512], float[512]`. Scalars are left out. @param {string} shapes @param {string | null} types */
export function inputs(shapes, types) {
  if (!types) return shapes;
  /** @type {[unknown[], unknown[]]} */
  const [sizes, names] = [JSON.parse(shapes), JSON.parse(types)];
  const tensors = sizes.map((size, at) => `${names[at] ?? ""}${JSON.stringify(size).replaceAll(",", ", ")}`.replace(/^\w+::/, ""));
  return tensors.filter((text) => !text.endsWith("[]")).join(", ") || "no tensors";
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en-US");
}

/** @param {number} value @param {string} noun */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  return whole ? `${((100 * part) / whole).toFixed(part < whole / 10 ? 1 : 0)}%` : NONE;
}

/** A counter's value. @param {number} value @param {string} unit */
export function reading(value, unit) {
  if (unit.startsWith("bytes")) return (value ? bytes(value) : "0 B") + unit.slice("bytes".length);
  return `${count(Number(value.toPrecision(3)))}${unit === "percent" ? "%" : ` ${unit}`}`;
}

/** @param {number} ns Since the Unix epoch. */
export function date(ns) {
  return ns > 0 ? new Date(ns / 1e6).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }) : NONE;
}

/** @param {number[] | null} values */
export function sum(values) {
  return (values ?? []).reduce((total, value) => total + value, 0);
}

/** The largest, and at least 0. @param {(number | null)[]} values */
export function most(values) {
  return values.reduce((/** @type {number} */ best, value) => Math.max(best, value ?? 0), 0);
}

/** @param {number} value @param {number} low @param {number} high */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}
