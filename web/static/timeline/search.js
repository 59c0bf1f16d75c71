// Finds spans by name, anywhere in the capture.

import { ask, sentence } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";

/** @param {Context} context @param {import("./model.js").Model} model @param {{moved: () => void, reveal: (match: SpanMatch) => void}} page */
export function searchBox(context, model, { moved, reveal }) {
  const input = h("input", { id: "search", type: "search", placeholder: "Find a span", "aria-label": "Find a span", value: model.find });
  const status = h("span", { id: "matches", class: "muted small", role: "status" });
  /** The matches still to be shown, and the start of the last one that was. @type {SpanMatch[]} */
  let queue = [];
  /** @type {number | null} */
  let last = null;

  async function next() {
    const text = model.find;
    if (!text) return;
    if (queue.length === 0) {
      /** @type {SearchAnswer} */
      let answer = await ask(context, "search", { text, after: last ?? model.from });
      if (answer.count > 0 && answer.matches.length === 0) answer = await ask(context, "search", { text });
      if (text !== model.find) return;
      fill(status, answer.count === 0 ? "No matches" : `${count(answer.count)} ${answer.count === 1 ? "match" : "matches"}`);
      queue = answer.matches;
    }
    const match = queue.shift();
    if (!match) return;
    last = match.start_ns;
    reveal(match);
  }

  const find = () => next().catch((error) => fill(status, sentence(error)));
  input.addEventListener("input", () => {
    [model.find, queue, last] = [input.value, [], null];
    fill(status);
    moved();
  });
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter") find();
  });
  // A link that names a window keeps it.
  if (model.find && !context.view.has("from")) find();
  return [input, h("button", { click: find }, "Next"), status];
}
