// The timeline of all workers on one clock. It asks only for the workers and the window that are on screen.

import { ask, sentence } from "../api.js";
import { keepDrawn } from "../canvas.js";
import { fill, h, keepingFocus, styled } from "../dom.js";
import { time } from "../format.js";
import { numberIn, remember } from "../view.js";
import { caveats, empty, legend, note, select } from "../widgets.js";
import { listen } from "./gestures.js";
import { HEAD, Model } from "./model.js";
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
  if (overview.workers.length === 0) return h("div", { class: "card" }, empty("No worker was traced on these hosts"));
  const model = new Model(context);
  const ruler = styled(h("canvas", { "aria-hidden": "true" }), { height: "39px" });
  const canvas = h("canvas", { id: "tracks", tabindex: 0, role: "application", "aria-label": "Timeline. W and S zoom, A and D pan." });
  const [gutter, extent, notes] = [h("div", { class: "gutter" }), h("span", { class: "muted small" }), h("div", { class: "stack" })];
  const problem = h("span", { class: "bad small", role: "alert" });
  const scroller = h("div", { class: "scroller", "aria-busy": "true", scroll: moved }, h("div", { class: "tracks" }, gutter, canvas));
  let [timer, asked, shape, loading] = [0, "", "", false];
  let firstScroll = numberIn(view, "y");

  function draw() {
    canvas.style.height = `${scroller.clientHeight}px`;
    paintTracks(canvas, model, scroller.scrollTop);
    paintRuler(ruler, model);
    fill(extent, `${time(model.to - model.from)} of ${time(model.end)}`);
  }

  function layOut() {
    model.layOut();
    const next = JSON.stringify([[...model.open], model.blocks.map((block) => block.lines.map((line) => line.label))]);
    if (next === shape) return;
    shape = next;
    keepingFocus(() => fill(gutter, model.blocks.map((block) => {
      const { id, blamed } = block.worker;
      return heading(block, model.open.has(id), blamed ? " blamed" : id === overview.peer && overview.culprit !== null ? " typical" : "", () => {
        if (!model.open.delete(id)) model.open.add(id);
        changed();
      });
    })));
  }

  /** One request at a time. Rows that arrive can change who is on screen, so it goes on until nothing is new. */
  async function load() {
    if (loading) return;
    loading = true;
    try {
      for (;;) {
        const ids = model.onScreen(scroller.scrollTop, scroller.clientHeight).map((block) => block.worker.id);
        const open = ids.filter((id) => model.open.has(id)).join(",") || null;
        const params = { from: model.from, to: model.to, width: Math.max(100, canvas.clientWidth), workers: ids.join(","), open };
        if (JSON.stringify(params) === asked) break;
        /** @type {TimelineAnswer} */
        const answer = await ask(context, "timeline", params);
        if (!asked) fill(notes, caveats(answer.caveats));
        asked = JSON.stringify(params);
        model.accept(answer);
        layOut();
        if (firstScroll) scroller.scrollTop = firstScroll;
        firstScroll = null;
        draw();
      }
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
      remember({ from: model.from, to: model.to, open: [...model.open].join(","), find: model.find || null, y: Math.round(scroller.scrollTop) || null });
      load();
    }, SETTLE_MS);
  }

  function changed() {
    layOut();
    moved();
  }

  /** @param {SpanMatch} match */
  function reveal({ worker, start_ns, duration_ns }) {
    model.open.add(worker);
    model.show(start_ns - duration_ns, start_ns + 2 * duration_ns);
    /** @type {HTMLSelectElement} */ (rows.querySelector("select")).value = "all";
    setRows("all");
    scroller.scrollTop = model.blocks.find((block) => block.worker.id === worker)?.top ?? 0;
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
  listen(canvas, scroller, model, { moved, draw }, signal);
  keepDrawn(scroller, () => (draw(), load()), signal);
  return [
    h("div", { class: "row" }, h("h1", {}, "Timeline"), searchBox(context, model, { moved, reveal }), h("span", { class: "grow" }, problem), rows, counters,
      button("Zoom in", "+", () => model.zoom(0.5)), button("Zoom out", "−", () => model.zoom(2)),
      button("Whole capture", "Whole capture", () => model.show(0, model.end))),
    notes,
    h("section", { class: "card timeline" }, h("div", { class: "ruler" }, extent, ruler), scroller),
    h("div", { class: "row" }, legend(), h("span", { class: "grow" }),
      note("Dashed lines join one collective. Drag to pan, Ctrl and the wheel to zoom, double-click to fit a span.")),
  ];
}
