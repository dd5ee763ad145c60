// DOM helpers. Strings are inserted only as text nodes, never parsed as HTML.

const TOAST_DURATION_MS = 5000;

export const $ = (selector) => document.querySelector(selector);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

/** Falsy `children` are skipped. */
export const createElement = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvgElement = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Does nothing if `text` is unchanged, so that a screen reader does not repeat it and a selection is kept. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Like `replaceChildren`, but reuses equal nodes, so that focus and loaded images are kept. */
export function reconcileChildren(parent, newChildren) {
  const oldChildren = [...parent.children];
  const children = newChildren.map((child) => oldChildren.find((oldChild) => oldChild.isEqualNode(child)) ?? child);
  const focusedKey = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  for (const oldChild of oldChildren) {
    if (!children.includes(oldChild)) oldChild.remove();
  }
  for (const [index, child] of children.entries()) {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  }
  if (focusedKey) parent.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
}

let toastTimeoutId;

export function showToast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimeoutId);
  toastTimeoutId = setTimeout(() => ($("#toast").textContent = ""), TOAST_DURATION_MS);
}

/** Resizes `canvas` to the encoded image in `base64`, draws the image, and returns the 2D context. */
export async function drawBase64Image(canvas, base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const bitmap = await createImageBitmap(new Blob([bytes]));
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  const context = canvas.getContext("2d");
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return context;
}
