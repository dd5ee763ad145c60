// The dialog with one object's crop, its events, and the feedback buttons.

import { requestJson, runUserAction } from "./api.js";
import { formatTitle, renderCrop } from "./cards.js";
import { $, createElement, reconcileChildren } from "./dom.js";
import { formatDirection, formatTimestamp } from "./format.js";
import { requestLook } from "./look.js";

const TOPIC_LABELS = { "object.new": "found", "object.update": "seen again", "object.gone": "gone" };

const dialog = $("#history");
/** The latest response of `api/history`, with the events of all pages loaded so far. */
let objectHistory = null;

const runDialogAction = (action) => runUserAction(action, $("#history .error"));

const formatEventDirection = ({ pan, tilt, bearing }) => formatDirection(pan, tilt, bearing);

/** Loads the newest events of `objectId`, or appends the next page to `loadedHistory`. */
async function loadHistory(objectId, loadedHistory = null) {
  const query = new URLSearchParams({ object: objectId, ...(loadedHistory && { before: loadedHistory.next }) });
  const page = await requestJson(`history?${query}`);
  objectHistory = { ...page, events: [...(loadedHistory?.events ?? []), ...page.events] };
  renderHistory(objectHistory);
}

function renderHistory({ summary, events, next, privacy_version: privacyVersion }) {
  $("#history-title").textContent = formatTitle(summary);
  reconcileChildren($("#history .best-crop"), [renderCrop(summary, privacyVersion)]);
  $("#history .text").textContent = summary.text ?? "";
  const presence = summary.gone ? `gone ${formatTimestamp(summary.gone)}` : "still there";
  $("#history .summary").textContent =
    `Found ${formatTimestamp(summary.first)}, ${presence}; ${formatEventDirection(summary)}`;
  $("#good").setAttribute("aria-pressed", summary.is_target === true);
  $("#wrong").setAttribute("aria-pressed", summary.is_target === false);
  reconcileChildren($("#history tbody"), events.map((event) => renderEventRow(event, privacyVersion)));
  $("#earlier").hidden = !next;
}

function renderEventRow(event, privacyVersion) {
  const cells = [
    renderCrop(event, privacyVersion),
    TOPIC_LABELS[event.topic],
    formatTimestamp(event.time),
    formatEventDirection(event),
  ];
  return createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));
}

export function openHistory(objectId) {
  return runUserAction(async () => {
    await loadHistory(objectId);
    $("#history .error").textContent = "";
    dialog.showModal();
  });
}

/** Reloads the open dialog. Call it when the zones change, since displayed crops may now be redacted. */
export function refreshHistory() {
  if (dialog.open) runDialogAction(() => loadHistory(objectHistory.summary.object));
}

async function sendFeedback(isTarget) {
  await requestJson("feedback", { object: objectHistory.summary.object, is_target: isTarget });
  await loadHistory(objectHistory.summary.object);
}

const loadEarlierEvents = () => loadHistory(objectHistory.summary.object, objectHistory);

async function lookAtObject() {
  await requestLook(objectHistory.summary.pan, objectHistory.summary.tilt);
  dialog.close();
}

$("#good").addEventListener("click", () => runDialogAction(() => sendFeedback(true)));
$("#wrong").addEventListener("click", () => runDialogAction(() => sendFeedback(false)));
$("#earlier").addEventListener("click", () => runDialogAction(loadEarlierEvents));
$("#look-at-object").addEventListener("click", () => runDialogAction(lookAtObject));
