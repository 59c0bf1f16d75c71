// What each group moved, how fast, how much of that the step felt, and whom it waited for.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { bandwidth, bytes, count, counted, most, ranges, sum, time } from "../format.js";
import { dotPlot } from "../plot.js";
import { numbers, sortedTable, table } from "../table.js";
import { pageLink } from "../view.js";
import { bar, card, caveats, empty, legend, named, note, toolbar } from "../widgets.js";

/** The other kinds are grey. @type {Record<string, string>} */
const COLOURS = { all_reduce: "compute", all_gather: "input", reduce_scatter: "transfer", all_to_all: "wait", send_recv: "sky" };
const SHOWN_LATECOMERS = 8;

/** @param {CollectiveRow} row */
function groupOf({ axis, description, group }) {
  return [axis ?? description, group && `#${group}`].filter(Boolean).join(" ") || "–";
}

/** @param {CollectiveRow} row */
function rateOf(row) {
  return row.bus_bytes_per_s ?? row.least_bus_bytes_per_s;
}

/** @param {CollectiveRow} row */
function shownRate(row) {
  const rate = rateOf(row);
  return rate === null ? "–" : `${row.bus_bytes_per_s === null ? "≥ " : ""}${bandwidth(rate)}`;
}

/** @param {CollectiveRow} row */
function lastOf({ last_rank: rank, last_host: host, last_device: device }) {
  return host && `${rank === null ? "" : `rank ${rank} on `}${host}${device ? ` (${device})` : ""}`;
}

/** @param {CollectiveRow} row @param {Overview} overview */
function lastLink(row, { workers }) {
  const name = lastOf(row);
  const worker = workers.find((it) => it.host === row.last_host && it.rank === row.last_rank && it.label.includes(row.last_device ?? ""));
  return name && named(name, worker ? pageLink("worker", { id: worker.id }) : null);
}

/** @param {CollectiveRow[]} rows @param {AbortSignal} signal */
function bandwidthCard(rows, signal) {
  const dots = rows.flatMap((row) => {
    const [x, y] = [row.bytes, rateOf(row)];
    const lines = [`${row.kind}, ${groupOf(row)}`, `Ranks ${ranges(row.ranks) || "unknown"}`, `${bytes(x)} at ${shownRate(row)}`, `Exposed ${time(row.exposed_ns)}`];
    const look = { weight: row.exposed_ns, colour: COLOURS[row.kind] ?? "idle", hollow: row.bus_bytes_per_s === null };
    return x && y ? [{ x, y, ...look, name: row.axis ?? row.kind, lines }] : [];
  });
  const title = "Bandwidth against size";
  if (dots.length === 0) return card(title, null, empty("The trace has no sizes", "PyTorch writes them with record_shapes=True, and a live capture has them."));
  const kinds = [...new Set(rows.map((row) => row.kind))];
  return card(title, legend(kinds.map((kind) => [COLOURS[kind] ?? "idle", kind])),
    dotPlot("bandwidth", dots, { across: { title: "Bytes of one call", format: bytes }, up: { title: "Bus bandwidth", format: bandwidth } }, signal),
    note("A larger dot has more exposed time. A slow link shows as a dot below others of its kind and size.",
      dots.some((dot) => dot.hollow) && " A hollow dot is a lower bound, because its wait is not known."));
}

/** @template Row @param {Row[]} rows @param {(row: Row) => string} keyOf */
function groupsOf(rows, keyOf) {
  /** @type {Map<string, Row[]>} */
  const groups = new Map();
  for (const row of rows) {
    if (!groups.get(keyOf(row))?.push(row)) groups.set(keyOf(row), [row]);
  }
  return [...groups.values()];
}

/** @param {CollectiveRow[]} rows @param {Overview} overview */
function latecomersCard(rows, overview) {
  const all = groupsOf(rows.filter(lastOf), (row) => lastOf(row) ?? "").map((own) => ({
    row: own[0], calls: sum(own.map((row) => row.last_count ?? 0)), of: sum(own.map((row) => row.whole_count)), ns: sum(own.map((row) => row.wait_ns ?? 0)),
  }));
  const shown = all.sort((a, b) => b.ns - a.ns).slice(0, SHOWN_LATECOMERS);
  return card("Who came last", null, shown.length === 0 ? empty("This is not known", "It takes the traces of all members of a group.") : [
    h("div", { id: "latecomers" }, table(shown, [
      { title: "Worker", kind: "name", cell: (it) => lastLink(it.row, overview) },
      { title: "Last in", kind: "number", cell: (it) => `${count(it.calls)} of ${count(it.of)}` },
      { title: "", kind: "wide", cell: (it) => bar(it.ns, shown[0].ns, "wait") },
      { title: "Its groups' wait", kind: "number", cell: (it) => time(it.ns) },
    ])),
    note("Each row below counts for the worker that came last in it most often.", all.length > shown.length && ` ${count(all.length - shown.length)} more caused less wait.`),
  ]);
}

/** @param {CollectivesAnswer} answer @param {Overview} overview */
function rowsCard({ collectives: rows, steps }, overview) {
  const scale = most(rows.map((row) => row.exposed_ns));
  return card("By group, kind and size", null,
    note(`Times are for one member, over all calls of ${counted(steps, "step")}. Transfer begins when the last member has come. Exposed is the part of transfer and wait that no work hides.`),
    sortedTable("collectives", rows, [
      { title: "Kind", key: "kind", by: (row) => row.kind, cell: (row) => row.kind },
      { title: "Group", kind: "short", key: "group", by: groupOf, cell: (row) => named(groupOf(row)) },
      { title: "Ranks", kind: "short", cell: (row) => named(ranges(row.ranks) || "–") },
      numbers("Size", (row) => row.bytes, bytes),
      numbers("Calls", (row) => row.count, count),
      numbers("Transfer", (row) => row.transfer_ns, time),
      numbers("Wait", (row) => row.wait_ns, time),
      numbers("Exposed", (row) => row.exposed_ns, time),
      { title: "", kind: "narrow", cell: (row) => bar(row.exposed_ns, scale, "transfer") },
      { ...numbers("Bus bandwidth", rateOf, bandwidth), cell: shownRate },
      { title: "Last most often", cell: (row) => (lastOf(row) ? [lastLink(row, overview), ` (${row.last_count} of ${row.whole_count})`] : "–") },
    ]));
}

/** @param {CollectivesAnswer} answer @param {Context} context */
export function collectivesCards(answer, { overview, signal }) {
  if (answer.collectives.length === 0) return h("div", { class: "card" }, empty("No collective was found in the steps"));
  return [
    h("div", { class: "columns level" }, bandwidthCard(answer.collectives, signal), latecomersCard(answer.collectives, overview)),
    rowsCard(answer, overview),
  ];
}

/** @param {Context} context */
export async function collectivesPage(context) {
  /** @type {CollectivesAnswer} */
  const answer = await ask(context, "query/collectives");
  return [toolbar("Collectives"), caveats(answer.caveats), collectivesCards(answer, context)];
}
