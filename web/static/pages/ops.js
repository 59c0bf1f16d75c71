// Time by op: the devices' work by what launched it, or every op and kernel by its own name.

import { ask } from "../api.js";
import { fill, h, keepingFocus } from "../dom.js";
import { count, counted, most, percent, time } from "../format.js";
import { table } from "../table.js";
import { currentView, go, numberIn, pageLink, remember } from "../view.js";
import { bar, caveats, empty, failure, named, note, select, toolbar } from "../widgets.js";
import { workCards } from "./work.js";

const PAGE = 100;
/** @type {[string, string][]} */
const GROUPINGS = [["op", "launching op"], ["module", "module"], ["category", "category"], ["name", "own name, with hosts"]];

/** @param {TimeOnHost | null} end */
function hostTime(end) {
  return end ? h("span", { title: end.host }, time(end.self_ns), h("span", { class: "muted" }, ` ${end.host}`)) : "–";
}

/** @param {OpsAnswer} answer @returns {import("../table.js").Column<OpRow>[]} */
function columnsOf({ ops, self_ns: whole }) {
  const scale = most(ops.map((op) => op.self_ns));
  return [
    { title: "Op", kind: "name", key: "name", cell: (op) => named(op.name, pageLink("node", { name: op.name }), op.short_name) },
    { title: "On", cell: (op) => op.on },
    { title: "Calls", kind: "number", key: "count", cell: (op) => count(op.count) },
    { title: "Total", kind: "number", key: "total_ns", cell: (op) => time(op.total_ns) },
    { title: "Self", kind: "number", key: "self_ns", cell: (op) => time(op.self_ns) },
    { title: "Share", kind: "number", cell: (op) => percent(op.self_ns, whole) },
    { title: "", kind: "narrow", cell: (op) => bar(op.self_ns, scale) },
    { title: "Spread", kind: "number", key: "spread_ns", cell: (op) => time(op.spread_ns) },
    { title: "Slowest host", kind: "short", cell: (op) => hostTime(op.most) },
    { title: "Fastest host", kind: "short", cell: (op) => hostTime(op.least) },
  ];
}

/** The server sorts and searches this table. @param {Context} context @param {Child} grouping */
async function byName(context, grouping) {
  const results = h("div", { class: "stack" });
  const search = h("input", { id: "search", type: "search", placeholder: "Search ops", "aria-label": "Search ops", value: context.view.get("search") });
  let latest = 0;

  /** @param {Params} changes */
  function update(changes) {
    remember({ ...changes, by: "name" });
    load().catch((error) => context.signal.aborted || fill(results, failure(error, () => update({}))));
  }

  async function load() {
    const [view, turn] = [currentView(), ++latest];
    const [key, order, limit] = [view.get("sort") ?? "self_ns", view.get("order") ?? "desc", numberIn(view, "limit") ?? PAGE];
    /** @type {OpsAnswer} */
    const answer = await ask(context, "ops", { sort: key, order, limit, search: view.get("search") });
    if (turn !== latest) return;
    const sorting = { id: "ops", key, order, choose: (/** @type {string} */ sort, /** @type {string} */ order) => update({ sort, order }) };
    keepingFocus(() => fill(results, caveats(answer.caveats), h("section", { class: "card" },
      answer.ops.length === 0 ? empty(view.get("search") ? "No op matches" : "No ops were traced") : [
        note(`${counted(answer.matched, "op")}, summed over all steps and workers. Self time leaves out the ops inside. `,
          "The last three columns are for a host's mean worker, and leave out the hosts that lack events or steps."),
        table(answer.ops, columnsOf(answer), { sorting }),
        answer.matched > answer.ops.length && h("button", { id: "more", click: () => update({ limit: limit + 4 * PAGE }) }, "Show more"),
      ])));
  }

  search.addEventListener("input", () => update({ search: search.value || null, limit: null }));
  await load();
  return [toolbar("Ops", search, grouping), results];
}

/** @param {Context} context */
export async function opsPage(context) {
  const { view, overview, signal } = context;
  const by = view.get("by") ?? (overview.job.devices.length > 0 && !view.has("search") ? "op" : "name");
  const grouping = select("Group by", GROUPINGS, by, (value) => go({ by: value }));
  if (by === "name") return byName(context, grouping);
  /** @type {TopByAnswer} */
  const answer = await ask(context, "query/top", { by, limit: 0 });
  return [toolbar("Ops", grouping), caveats(answer.caveats), workCards(answer, signal)];
}
