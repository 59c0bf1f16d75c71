// Finds spans by name and duration, anywhere in the capture.

import { ask, sentence } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { remember } from "../view.js";
import { select } from "../widgets.js";
import { parseSearch } from "./query.js";

/**
 * @param {Context} context @param {import("./model.js").Model} model
 * @param {{changed: () => void, goTo: (span: SpanAddress) => Promise<void>}} page
 */
export function searchBox(context, model, { changed, goTo }) {
  const input = h("input", { id: "search", type: "search", placeholder: "Find: gemm > 2 ms", "aria-label": "Find a span by name or duration", value: model.find });
  const status = h("span", { id: "matches", class: "muted small", role: "status" });
  let order = context.view.get("order") ?? "earliest";
  /** Of the match that is shown. @type {string | null} */
  let cursor = null;
  /** Each step waits for the one before, so that two quick presses go two matches on. */
  let steps = Promise.resolve();

  /** @param {"next" | "previous"} direction */
  async function step(direction) {
    const [typed, askedOrder] = [model.find, order];
    if (!typed && order !== "longest") return;
    const { text, leastNs } = parseSearch(typed);
    /** @type {SearchAnswer} */
    const { count: all, found } = await ask(context, "search", { text, least: leastNs, order, direction, cursor, from: model.from });
    if (typed !== model.find || askedOrder !== order) return;
    cursor = found?.cursor ?? null;
    if (found) await goTo(found.span);
    fill(status, found ? `${count(found.number)} of ${count(all)}` : "No matches");
  }

  /** @param {"next" | "previous"} direction */
  function find(direction) {
    steps = steps.then(() => step(direction)).catch((error) => fill(status, sentence(error)));
  }

  function startOver() {
    cursor = null;
    fill(status);
  }

  input.addEventListener("input", () => {
    model.search(input.value);
    startOver();
    changed();
  });
  input.addEventListener("keydown", (event) => event.key === "Enter" && find(event.shiftKey ? "previous" : "next"));
  const orders = select("Order", [["earliest", "by time"], ["longest", "longest first"]], order, (value) => {
    order = value;
    remember({ order });
    startOver();
    find("next");
  });
  // A link that names a window keeps it.
  if (model.find && !context.view.has("from")) find("next");
  return [input, orders,
    h("button", { click: () => find("previous"), "aria-label": "Previous match", title: "Previous match" }, "‹"),
    h("button", { click: () => find("next"), "aria-label": "Next match", title: "Next match" }, "›"), status];
}
