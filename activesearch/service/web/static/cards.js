// Renders an object summary as a card.

import { createElement } from "./dom.js";
import { formatPercent, formatTimestamp } from "./format.js";

const FEEDBACK_LABELS = new Map([[true, "good example"], [false, "marked wrong"]]);

/** `privacyVersion` is part of the URL, so that the browser reloads the crop when the privacy zones change. */
export function renderCrop(event, privacyVersion) {
  if (event.hidden) return createElement("div", { class: "crop" }, "Private");
  const src = `api/crops/${event.seq}.jpg?${privacyVersion}`;
  return createElement("img", { class: "crop", src, alt: "", loading: "lazy" });
}

export const formatTitle = (summary) => `${summary.label} · ${formatPercent(summary.score)}`;

export function renderCard(summary, privacyVersion) {
  const renderNote = (text) => text && createElement("span", { class: "note" }, text);
  return createElement(
    "button",
    { class: "object", "data-key": summary.object },
    renderCrop(summary, privacyVersion),
    createElement("span", { class: "name" }, formatTitle(summary)),
    summary.text && createElement("span", { class: "text" }, summary.text),
    renderNote(summary.gone ? `gone ${formatTimestamp(summary.gone)}` : `since ${formatTimestamp(summary.first)}`),
    renderNote(FEEDBACK_LABELS.get(summary.is_target)),
  );
}
