// What the timeline shows: the window, the workers in order, and where each row lies.

import { clamp, counted, most, sum } from "../format.js";
import { numberIn, numbersIn } from "../view.js";
import { parseSearch } from "./query.js";

export const [HEAD, ROW, COUNTER] = [30, 17, 24];
const SHORTEST_NS = 100;
const FEW_COUNTERS = 3;
/** Unless all rows are asked for, a worker gets this height, so that two fit on a laptop. */
const FITTING_HEIGHT = 225;
/** Python calls would crowd out the ops. One that fills the window, as a sleeping thread does, counts for nothing. */
const PYTHON_WEIGHT = 0.05;
/** An answer cuts long names short, so only this much of a searched text is looked for in them. */
const SHOWN_LETTERS = 200;

/** @typedef {{track: DrawnWorker, names: string[]}} Loaded */
/** `top` counts from the block's own. @typedef {{top: number, height: number, label: string, row?: number, spans?: number[][], counter?: DrawnCounter}} Line */
/** @typedef {{worker: JobWorker, top: number, height: number, lines: Line[], loaded?: Loaded}} Block */

/** The loads that are highest. @param {DrawnCounter[]} counters */
function fewOf(counters) {
  const load = (/** @type {DrawnCounter} */ { unit, points }) => (unit === "percent" ? most(points.map(([, value]) => value)) : 0);
  const kept = counters.toSorted((a, b) => load(b) - load(a)).slice(0, FEW_COUNTERS);
  return counters.filter((counter) => kept.includes(counter));
}

export class Model {
  /** The last answer for each worker on screen. It stays up while the next one loads. @type {Map<number, Loaded>} */
  loaded = new Map();
  /** The rows of each open worker that has been seen, so that scrolling does not move the others. @type {Map<number, Line[]>} */
  lines = new Map();
  /** @type {Block[]} */
  blocks = [];
  /** The collective under the pointer. @type {number | null} */
  collective = null;
  /** The kinds of span, by the numbers that spans have. @type {string[]} */
  kinds = [];
  /** The span whose details are shown. @type {Required<Omit<SpanAddress, "node">> | null} */
  selected = null;
  /** The search as it was typed, and what it asks of a span's name and duration. */
  find = "";
  soughtText = "";
  soughtNs = 0;
  from = 0;
  to = 1;

  /** @param {Context} context */
  constructor({ view, overview, window: only }) {
    const { workers, focus } = overview;
    const first = numberIn(view, "first") ?? overview.culprit;
    const leaders = [first, first === overview.peer ? overview.culprit : overview.peer].flatMap((id) => workers.filter((it) => it.id === id));
    this.workers = only ? only.workers.flatMap(({ id }) => workers.filter((it) => it.id === id)) : [...new Set([...leaders, ...workers])];
    this.open = new Set(numbersIn(view, "open") ?? (leaders.length ? leaders : this.workers.slice(0, 1)).map((worker) => worker.id));
    this.allRows = view.get("rows") === "all";
    this.allCounters = view.get("counters") === "all";
    this.search(view.get("find") ?? "");
    /** The start and the end of what a link points to. */
    this.mark = numbersIn(view, "mark");
    this.start = Math.max(0, only?.from_ns ?? 0);
    this.end = Math.max(only?.to_ns ?? overview.end_ns, this.start + SHORTEST_NS);
    const margin = focus ? (focus.end_ns - focus.start_ns) / 20 : 0;
    this.show(numberIn(view, "from") ?? (focus?.start_ns ?? 0) - margin, numberIn(view, "to") ?? (focus?.end_ns ?? this.end) + margin);
  }

  /** @param {number} from @param {number} to */
  show(from, to) {
    const length = Math.round(clamp(to - from, SHORTEST_NS, this.end - this.start));
    this.from = Math.round(clamp(from, this.start, this.end - length));
    this.to = this.from + length;
  }

  /** @param {number} factor Above 1 zooms out. @param {number} around A share of the width, which stays in place. */
  zoom(factor, around = 0.5) {
    const length = clamp((this.to - this.from) * factor, SHORTEST_NS, this.end - this.start);
    const from = this.from + (this.to - this.from - length) * around;
    this.show(from, from + length);
  }

  /** @param {number} share Of the width. */
  pan(share) {
    const shift = (this.to - this.from) * share;
    this.show(this.from + shift, this.to + shift);
  }

  /** @param {string} typed */
  search(typed) {
    const { text, leastNs } = parseSearch(typed);
    this.find = typed;
    this.soughtText = text.slice(0, SHOWN_LETTERS).toLowerCase();
    this.soughtNs = leastNs;
  }

  /** Whether a span's name has the text that is searched for. @param {string} name */
  isSought(name) {
    return this.soughtText !== "" && name.toLowerCase().includes(this.soughtText);
  }

  /** @param {TimelineAnswer} answer */
  accept({ workers, names, kinds }) {
    this.kinds = kinds;
    this.loaded = new Map(workers.map((track) => [track.id, { track, names }]));
  }

  /**
   * The `limit` rows that fill most of the window, in their own order. Those with the selected span or a match go first.
   * @param {Loaded} loaded @param {number} limit
   */
  busiest({ track: { id, rows = [] }, names }, limit) {
    const isSelected = (/** @type {DrawnRow} */ { row }) => this.selected?.worker === id && this.selected.row === row;
    const sought = names.map((name) => this.isSought(name));
    const urgency = (/** @type {DrawnRow} */ row) => (isSelected(row) ? 2 : Number(row.spans.some(([, , name]) => sought[name])));
    const filled = (/** @type {number[]} */ [start, duration, , kind]) => {
      const ns = Math.max(0, Math.min(this.to, start + duration) - Math.max(this.from, start));
      if (this.kinds[kind] !== "frame") return ns;
      return ns === this.to - this.from ? 0 : ns * PYTHON_WEIGHT;
    };
    const ranked = rows.map((row) => ({ row, urgency: urgency(row), ns: sum(row.spans.map(filled)) }));
    ranked.sort((a, b) => b.urgency - a.urgency || b.ns - a.ns);
    const kept = new Set(ranked.slice(0, limit).map(({ row }) => row));
    return rows.filter((row) => kept.has(row));
  }

  /** @param {Loaded} loaded @returns {Line[]} */
  linesOf(loaded) {
    const { rows = [], counters = [] } = loaded.track;
    const room = FITTING_HEIGHT - Math.min(counters.length, FEW_COUNTERS) * COUNTER;
    const shown = this.allRows ? rows : this.busiest(loaded, Math.floor(room / ROW));
    const hidden = rows.length - shown.length;
    const lines = [
      ...shown.map((row, at) => ({ height: ROW, label: row.lane === shown[at - 1]?.lane ? "" : row.lane, row: row.row, spans: row.spans })),
      ...(hidden > 0 ? [{ height: ROW, label: `${counted(hidden, "quieter row")} hidden` }] : []),
      ...(this.allCounters ? counters : fewOf(counters)).map((counter) => ({ height: COUNTER, label: counter.name, counter })),
    ];
    let bottom = HEAD;
    return lines.map((line) => ({ ...line, top: (bottom += line.height) - line.height }));
  }

  layOut() {
    let top = 0;
    this.blocks = this.workers.map((worker) => {
      const loaded = this.loaded.get(worker.id);
      if (loaded?.track.rows) this.lines.set(worker.id, this.linesOf(loaded));
      const lines = (this.open.has(worker.id) && this.lines.get(worker.id)) || [];
      const last = lines.at(-1);
      const block = { worker, top, lines, loaded, height: last ? last.top + last.height + 6 : HEAD };
      top += block.height;
      return block;
    });
  }

  /** How far down the selected span's row lies. Null until its worker's rows have come. */
  selectedTop() {
    const block = this.blocks.find(({ worker }) => worker.id === this.selected?.worker);
    const line = block?.lines.find(({ row }) => row === this.selected?.row);
    return block && line ? block.top + line.top : null;
  }

  /** @param {number} top @param {number} height */
  onScreen(top, height) {
    return this.blocks.filter((block) => block.top + block.height > top && block.top < top + height);
  }
}
