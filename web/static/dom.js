// Builds elements. Every string passes through `visible` and becomes a text node, so no name is ever markup.

const UNSEEN = /[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu;
/** @type {Record<string, string>} */
const SHORT = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const SPOKEN = new Set(["title", "aria-label"]);

/** Spells out the characters that would hide or reorder text. @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (char) => SHORT[char] ?? `\\u{${char.charCodeAt(0).toString(16)}}`);
}

/** @param {Child} child @returns {(Node | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (!child) return [];
  return [typeof child === "string" ? visible(child) : child];
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...flatten(children));
}

/**
 * As `fill`, but it changes only what differs. The reader's selection, focus and scroll positions stay, and so do the
 * listeners of the elements that are kept.
 * @param {Element} element @param {Child[]} children
 */
export function patch(element, ...children) {
  const wanted = flatten(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  patchChildren(element, wanted);
}

/** @param {Element} element @param {Node[]} wanted */
function patchChildren(element, wanted) {
  const present = [...element.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, at) => {
    const old = present[at];
    if (!old) element.append(node);
    else if (old === node) return;
    else if (old.nodeName !== node.nodeName || node instanceof HTMLCanvasElement) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) patchElement(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
}

/** @param {Element} old @param {Element} wanted */
function patchElement(old, wanted) {
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // Whether a fold is open is the reader's choice.
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, [...wanted.childNodes]);
}

/**
 * An attribute that is a function listens to the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, /** @type {EventListener} */ (value));
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0 || value === "") element.setAttribute(name, SPOKEN.has(name) ? visible(`${value}`) : `${value}`);
  }
  fill(element, children);
  return element;
}

/**
 * The content security policy forbids style attributes, but not this.
 * @template {HTMLElement} Styled
 * @param {Styled} element @param {Partial<CSSStyleDeclaration>} style
 */
export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Runs `change`, and gives the focus back to the element that takes the focused one's id. @param {() => void} change */
export function keepingFocus(change) {
  const id = document.activeElement?.id;
  change();
  if (id) document.getElementById(id)?.focus({ preventScroll: true });
}
