// The timeline of all workers on one clock. It asks only for the workers and the window that are on screen.

import { ask, sentence } from "../api.js";
import { keepDrawn } from "../canvas.js";
import { fill, h, keepingFocus, styled } from "../dom.js";
import { clamp, time } from "../format.js";
import { numberIn, numbersIn, remember, windowAround } from "../view.js";
import { caveats, empty, legend, note, select } from "../widgets.js";
import { detailsOf } from "./details.js";
import { listen } from "./gestures.js";
import { HEAD, Model, ROW } from "./model.js";
import { paintRuler, paintTracks } from "./paint.js";
import { searchBox } from "./search.js";

/** Browsers limit how often the URL may change, and a drag should not flood the server. */
const SETTLE_MS = 120;

/** @param {import("./model.js").Block} block @param {boolean} open @param {string} role @param {() => void} toggle */
function heading({ worker, lines, height }, open, role, toggle) {
  const button = h("button", { id: `track-${worker.id}`, class: `clip ${worker.blamed ? "bad" : ""}`, title: worker.label, "aria-expanded": `${open}`, click: toggle },
    worker.label, h("span", { class: "small muted" }, role));
  const labels = lines.map((line) =>
    styled(h("p", { class: "clip", title: line.label }, line.label), { height: `${line.height}px`, lineHeight: `${line.height}px` }));
  return styled(h("div", {}, styled(button, { height: `${HEAD - 1}px` }), labels), { height: `${height}px` });
}

/** @param {Context} context */
export function timelinePage(context) {
  const { overview, signal, view } = context;
  const hasServer = !context.window;
  if (overview.workers.length === 0) return h("div", { class: "card" }, empty("No worker was traced on these hosts"));
  const model = new Model(context);
  const ruler = styled(h("canvas", { "aria-hidden": "true" }), { height: "39px" });
  const canvas = h("canvas", { id: "tracks", tabindex: 0, role: "application", "aria-label": "Timeline. W and S zoom, A and D pan." });
  const [gutter, extent, notes] = [h("div", { class: "gutter" }), h("span", { class: "muted small" }), h("div", { class: "stack" })];
  const [problem, notice] = [h("span", { class: "bad small", role: "alert" }), h("span", { class: "bad small", role: "alert" })];
  const scroller = h("div", { class: "scroller", "aria-busy": "true", scroll: moved }, h("div", { class: "tracks" }, gutter, canvas));
  const details = h("div", { id: "details", class: "details stack", "aria-live": "polite" });
  let [timer, asked, loading] = [0, "", false];
  /** What each heading in the gutter shows. @type {string[]} */
  const headingShapes = [];
  /** How many spans have been asked about, so that a late answer can be dropped. */
  let selections = 0;
  let mustShowSelected = false;
  let firstScroll = numberIn(view, "y");

  function draw() {
    canvas.style.height = `${scroller.clientHeight}px`;
    paintTracks(canvas, model, scroller.scrollTop);
    paintRuler(ruler, model);
    fill(extent, `${time(model.to - model.from)} of ${time(model.end - model.start)}`);
  }

  /** Makes anew only the headings that changed, since there may be a thousand. */
  function layOut() {
    model.layOut();
    keepingFocus(() => model.blocks.forEach((block, place) => {
      const { id, blamed } = block.worker;
      const shape = JSON.stringify([model.open.has(id), block.lines.map((line) => line.label)]);
      if (shape === headingShapes[place]) return;
      headingShapes[place] = shape;
      const role = blamed ? " blamed" : id === overview.peer && overview.culprit !== null ? " typical" : "";
      const fresh = heading(block, model.open.has(id), role, () => {
        if (!model.open.delete(id)) model.open.add(id);
        changed();
      });
      if (place < gutter.childElementCount) gutter.children[place].replaceWith(fresh);
      else gutter.append(fresh);
    }));
  }

  /** One request at a time. Rows that arrive can change who is on screen, so it goes on until nothing is new. */
  async function load() {
    if (loading) return;
    loading = true;
    try {
      for (;;) {
        const ids = model.onScreen(scroller.scrollTop, scroller.clientHeight).map((block) => block.worker.id);
        const open = ids.filter((id) => model.open.has(id)).join(",") || null;
        const params = {
          from: model.from, to: model.to, width: Math.max(100, canvas.clientWidth), workers: ids.join(","), open,
          selected_worker: model.selected?.worker, selected_row: model.selected?.row,
        };
        if (JSON.stringify(params) === asked) break;
        /** @type {TimelineAnswer} */
        const answer = context.window ?? (await ask(context, "timeline", params));
        if (!asked && hasServer) fill(notes, caveats(answer.caveats));
        asked = JSON.stringify(params);
        model.accept(answer);
        layOut();
        if (firstScroll) scroller.scrollTop = firstScroll;
        firstScroll = null;
        if (mustShowSelected) scrollToSelected();
        draw();
      }
      mustShowSelected = false;
      fill(problem);
    } catch (error) {
      fill(problem, sentence(error), " ", h("button", { click: load }, "Try again"));
    }
    loading = false;
    scroller.ariaBusy = `${timer !== 0}`;
  }

  function moved() {
    draw();
    scroller.ariaBusy = "true";
    timer ||= setTimeout(() => {
      timer = 0;
      if (signal.aborted) return;
      if (hasServer) remember({ from: model.from, to: model.to, open: [...model.open].join(","), find: model.find || null, y: Math.round(scroller.scrollTop) || null });
      load();
    }, SETTLE_MS);
  }

  function changed() {
    layOut();
    moved();
  }

  /** Scrolls as little as it takes. Until the span's rows have come, it goes to its worker. */
  function scrollToSelected() {
    const top = model.selectedTop();
    if (top === null) scroller.scrollTop = model.blocks.find((block) => block.worker.id === model.selected?.worker)?.top ?? scroller.scrollTop;
    else scroller.scrollTop = clamp(scroller.scrollTop, top + 2 * ROW - scroller.clientHeight, top - HEAD);
  }

  /** Shows a span's details, or with null closes them. @param {SpanAddress | null} address */
  async function selectSpan(address) {
    const turn = ++selections;
    fill(notice);
    /** @type {SpanAnswer | null} */
    const answer = address &&
      (await ask(context, "span", { worker: address.worker, start: address.start_ns, duration: address.duration_ns, row: address.row, node: address.node }));
    if (turn !== selections || signal.aborted) return;
    const selected = answer && { worker: answer.span.worker, start_ns: answer.span.start_ns, duration_ns: answer.span.duration_ns, row: answer.row };
    const worker = overview.workers.find(({ id }) => id === selected?.worker);
    model.selected = selected;
    fill(details, answer && detailsOf(answer, worker, { follow: (span) => goTo(span).catch(complain), close: () => selectSpan(null) }));
    remember({ span: selected && [selected.worker, selected.start_ns, selected.duration_ns, selected.row].join(",") });
    if (selected) model.open.add(selected.worker);
    mustShowSelected = selected !== null;
    layOut();
    if (mustShowSelected) scrollToSelected();
    moved();
  }

  /** Brings a span into view, and selects it. @param {SpanAddress} span */
  async function goTo(span) {
    if (model.workers.every(({ id }) => id !== span.worker)) throw new Error("That span is on a host that the filter hides.");
    const { from, to } = windowAround(span.start_ns, span.start_ns + span.duration_ns, 1);
    await selectSpan(span);
    model.show(from, to);
    moved();
  }

  /** @param {unknown} error */
  function complain(error) {
    fill(notice, sentence(error));
  }

  /** @param {string} choice */
  function setRows(choice) {
    model.allRows = choice === "all";
    remember({ rows: choice });
    changed();
  }

  /** @param {string} label @param {string} text @param {() => void} action */
  const button = (label, text, action) => h("button", { "aria-label": label, title: label, click: () => (action(), moved()) }, text);
  const rows = select("Rows", [["busiest", "busiest"], ["all", "all"]], model.allRows ? "all" : "busiest", setRows);
  const counters = select("Counters", [["few", "a few"], ["all", "all"]], model.allCounters ? "all" : "few", (value) => {
    model.allCounters = value === "all";
    remember({ counters: value });
    changed();
  });
  layOut();
  listen(canvas, scroller, model, { moved, draw, select: (span) => hasServer && selectSpan(span).catch(complain) }, signal);
  const linked = numbersIn(view, "span");
  if (linked) selectSpan({ worker: linked[0], start_ns: linked[1], duration_ns: linked[2], row: linked[3] }).catch(complain);
  keepDrawn(scroller, () => (draw(), load()), signal);
  return [
    h("div", { class: "row" }, h("h1", {}, "Timeline"), hasServer && searchBox(context, model, { changed, goTo }), h("span", { class: "grow" }, problem, notice), rows, counters,
      button("Zoom in", "+", () => model.zoom(0.5)), button("Zoom out", "−", () => model.zoom(2)),
      button("Show all", hasServer ? "Whole capture" : "Whole step", () => model.show(model.start, model.end))),
    notes,
    h("section", { class: "card timeline" }, h("div", { class: "ruler" }, extent, ruler), scroller, details),
    h("div", { class: "row" }, legend(), h("span", { class: "grow" }),
      note(hasServer && "Click a span for its details. ", "Drag to pan, Ctrl and the wheel to zoom, double-click to fit a span. Dashed lines join one collective.")),
  ];
}
