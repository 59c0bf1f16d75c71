// This session against an earlier one.

import { ask, get, isStored } from "../api.js";
import { h } from "../dom.js";
import { change, most, time } from "../format.js";
import { numbers, sortedTable } from "../table.js";
import { go, pageLink } from "../view.js";
import { bar, card, caveats, empty, legend, named, note, select, toolbar, verdict } from "../widgets.js";

/** `href` leads to it in this session. @typedef {Change & Partial<Pick<OpChange, "host">> & {href?: string | null}} Row */

/** @param {string} title @param {string} noun @param {Row[]} rows */
function changes(title, noun, rows) {
  const scale = most(rows.flatMap((row) => [row.before_ns, row.after_ns]));
  const tone = (/** @type {Change} */ row) => (!row.significant ? "muted" : row.change_ns > 0 ? "bad" : "good");
  /** @type {import("../table.js").Column<Row>[]} */
  const columns = [
    { title: noun, kind: "name", key: "name", by: (row) => row.name, cell: (row) => named(row.name, row.href) },
    { title: "", kind: "wide", cell: (row) => h("div", { class: "pair" }, bar(row.before_ns, scale, "idle"), bar(row.after_ns, scale)) },
    numbers("Before", (row) => row.before_ns, time),
    numbers("After", (row) => row.after_ns, time),
    { title: "Change", kind: "number", key: "change", by: (row) => row.change_ns,
      cell: (row) => h(row.significant ? "strong" : "span", { class: tone(row) }, change(row.change_ns)) },
    numbers("Noise", (row) => row.noise_ns, (ns) => `±${time(ns)}`),
  ];
  if (rows.some((row) => row.host)) {
    columns.push({ title: "Most on", kind: "short", cell: ({ host }) => host?.significant && named(`${host.name} (${change(host.change_ns)})`) });
  }
  return rows.length > 0 && card(title, legend([["idle", "before"], ["compute", "after"]]), sortedTable(`by-${noun.toLowerCase()}`, rows, columns));
}

/** @param {CauseChange[]} rows @param {Cause | null} leading */
function causes(rows, leading) {
  return rows.length > 0 && card("Causes", note("What a fix would save, where the diagnosis finds the cause"), sortedTable("by-cause", rows, [
    { title: "Cause", key: "name", by: (row) => row.cause, cell: (row) => row.cause },
    numbers("Before", (row) => row.before_ns, time),
    numbers("After", (row) => row.after_ns, time),
    numbers("Change", (row) => row.change_ns, change),
    { title: "Finding", kind: "name", cell: (row) => named(row.summary) },
  ], (row) => row.cause === leading));
}

/** @param {SetAside | null} steps */
function setAside(steps) {
  const rows = [steps?.each, steps?.per_step].flatMap((row) => (row && row.before_ns + row.after_ns > 0 ? [row] : []));
  return changes("Steps that were set aside", "Figure", rows);
}

/** @param {WorkChange} host @returns {Row} */
function hostRow({ before_host: before, ...row }) {
  return { ...row, name: before ? `${row.name} (was ${before})` : row.name, href: pageLink("steps", { host: [row.name] }) };
}

/** @param {RankChange} rank @param {Overview} overview @returns {Row} */
function rankRow({ host, rank, ...row }, { workers }) {
  const worker = workers.find((it) => it.rank === rank);
  return { ...row, name: `${row.name} on ${host}`, href: worker && pageLink("worker", { id: worker.id }) };
}

/** An op that only the earlier session has leads there. @param {OpChange} op @param {string} before @returns {Row} */
function opRow(op, before) {
  return { ...op, href: pageLink("node", op.after_ns > 0 ? { name: op.name } : { name: op.name, session: before }) };
}

/** @param {Context} context */
export async function diffPage(context) {
  /** @type {SessionList} */
  const { sessions } = await get("sessions", context.signal);
  const after = context.view.get("session") ?? "";
  const others = sessions.filter(isStored).map((it) => it.session_id).filter((id) => id !== after);
  const before = context.view.get("before");
  /** @type {[string, string][]} */
  const options = others.toReversed().map((id) => [id, id]);
  const head = toolbar("Diff", others.length > 0 && select("Before", [["", "Choose a session"], ...options], before ?? "", (id) => go({ before: id || null })));
  if (!before) {
    return [head, h("div", { class: "card" }, others.length > 0 ? empty("Choose the session to compare with", "This one counts as after.") :
      empty("There is no other session", "Capture again after a change, or give ", h("code", {}, "fleetprof ui"), " two profiles."))];
  }
  /** @type {DiffAnswer} */
  const diff = await ask(context, "query/diff", { before, limit: 0 });
  return [
    head,
    verdict(diff.verdict, diff.summary,
      h("p", { id: "sides" }, "Before: ", named(before, pageLink("overview", { session: before })), ". After: ", named(after, pageLink("overview")), ". ",
        h("a", { href: pageLink("diff", { session: before, before: after }) }, "Swap them")),
      note("Times are means for one worker and typical step. A change in bold is beyond the noise.")),
    caveats(diff.caveats, true),
    causes(diff.causes, diff.cause),
    h("div", { class: "columns even" },
      changes("The step", "Part", [diff.step, ...diff.parts]), changes("Own work by host", "Host", diff.hosts.map(hostRow))),
    setAside(diff.set_aside),
    changes("Own work by rank", "Rank", diff.ranks.map((rank) => rankRow(rank, context.overview))),
    changes("Ops", "Op", diff.ops.map((op) => opRow(op, before))),
  ];
}
