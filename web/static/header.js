// The bar above every page: tabs, the host filter, the theme and help.

import { byId, fill, h, keepingFocus } from "./dom.js";
import { showKeys } from "./keys.js";
import { toggleTheme } from "./theme.js";
import { go, pageLink } from "./view.js";

const TABS = { overview: "Overview", timeline: "Timeline", steps: "Steps", ops: "Ops", collectives: "Collectives", flame: "Flame graph", memory: "Memory", diff: "Diff" };
/** The tab of each page that has none of its own. @type {Record<string, string>} */
const UNDER = { worker: "steps", node: "ops" };

/** @param {string[]} hosts @param {string[]} chosen */
function hostFilter(hosts, chosen) {
  const names = [...new Set([...hosts, ...chosen])];
  const boxes = names.map((name) => h("input", { type: "checkbox", checked: chosen.includes(name) }));
  const labels = names.map((name, at) => h("label", {}, boxes[at], " ", name));
  const find = h("input", { type: "search", placeholder: "Find a host", "aria-label": "Find a host" });
  find.addEventListener("input", () => labels.forEach((label, at) => {
    label.hidden = !names[at].toLowerCase().includes(find.value.toLowerCase());
  }));
  const text = chosen.length === 0 ? "All hosts" : chosen.length === 1 ? `Host: ${chosen[0]}` : `${chosen.length} of ${names.length} hosts`;
  const summary = h("summary", { id: "hosts", class: `button clip ${chosen.length ? "on" : ""}` }, `${text} ▾`);
  const apply = (/** @type {string[]} */ host) => {
    menu.open = false;
    summary.focus();
    go({ host });
  };
  const menu = h("details", { class: "menu" }, summary, h("div", {},
    names.length > 8 && find, h("div", { class: "choices" }, labels),
    h("div", { class: "row" },
      h("button", { class: "primary", click: () => apply(names.filter((_, at) => boxes[at].checked)) }, "Apply"),
      h("button", { click: () => apply([]) }, "Show all"))));
  return menu;
}

/** `hosts` is null where there is no session to show. @param {URLSearchParams} view @param {string} page @param {HostState[] | null} hosts */
export function showHeader(view, page, hosts) {
  const session = hosts && view.get("session");
  const tabs = Object.entries(TABS).map(([name, title]) =>
    h("a", { id: `tab-${name}`, href: pageLink(name), "aria-current": name === (UNDER[page] ?? page) && "page" }, title));
  keepingFocus(() => fill(byId("header"),
    h("a", { class: "brand", href: "#page=sessions" }, h("img", { src: "static/icon.svg", alt: "", width: 16, height: 16 }), "fleetprof"),
    h("a", { id: "tab-sessions", href: "#page=sessions" }, "Sessions"),
    session && h("span", { class: "crumb clip", title: session }, `/  ${session}`),
    h("nav", { "aria-label": "Pages" }, session && tabs),
    session && hostFilter(hosts.map((host) => host.name), view.getAll("host")),
    h("button", { id: "theme", click: toggleTheme, title: "Light or dark", "aria-label": "Light or dark" }, "◐"),
    h("button", { id: "help", click: showKeys, title: "Keys", "aria-label": "Keys" }, "?")));
}

addEventListener("click", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (menu && !event.composedPath().includes(menu)) menu.removeAttribute("open");
});
