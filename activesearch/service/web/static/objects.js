// The latest object, and the filtered, paginated list of objects.

import { requestJson, runUserAction } from "./api.js";
import { renderCard } from "./cards.js";
import { $, createElement, reconcileChildren } from "./dom.js";
import { openHistory } from "./history.js";

const MIN_REFRESH_INTERVAL_MS = 2000;
const MINUTE_MS = 60000;

const filterFields = $("#filter").elements;
/** The `after` cursor of each page from the second up to the current one. */
let pageCursors = [];
let nextCursor = null;
let latestRequestId = 0;
let loadedVersion = "";
let nextRefreshTime = 0;

export function updateObjects({ objects, site, state }, changedParts) {
  const latestElement = objects?.latest
    ? renderCard(objects.latest, site.privacy_version)
    : createElement("p", { class: "note" }, "Nothing yet");
  reconcileChildren($("#latest"), [latestElement]);
  if ("site" in changedParts || (state.version !== loadedVersion && performance.now() >= nextRefreshTime)) {
    loadedVersion = state.version;
    loadPage();
  }
}

function buildQuery() {
  const period = filterFields.when.value;
  const parameters = { label: filterFields.label.value, after: pageCursors.at(-1), present: period === "present" };
  if (Number(period)) {
    // Rounded down to the minute, so that clients with the same filter share one cached response.
    const currentMinute = MINUTE_MS * Math.floor(Date.now() / MINUTE_MS);
    parameters.since = new Date(currentMinute - 1000 * period).toISOString();
  }
  for (const name of ["since", "until"]) {
    const input = filterFields[name];
    input.parentElement.hidden = period !== "range";
    if (period === "range" && input.value) parameters[name] = new Date(input.value).toISOString();
  }
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
}

function updateLabelOptions(labels) {
  const select = filterFields.label;
  const selectedLabel = select.value;
  const values = [...new Set(["", ...labels, selectedLabel])];
  reconcileChildren(select, values.map((value) => createElement("option", { value }, value || "All")));
  select.value = selectedLabel;
}

function loadPage() {
  const requestId = ++latestRequestId;
  const query = buildQuery();
  nextRefreshTime = performance.now() + MIN_REFRESH_INTERVAL_MS;
  return runUserAction(async () => {
    const page = await requestJson(`objects?${query}`);
    if (requestId !== latestRequestId) return;
    const items = page.objects.map((summary) => createElement("li", {}, renderCard(summary, page.privacy_version)));
    reconcileChildren($("#cards"), items);
    if (!items.length) $("#no-cards").textContent = query.size ? "No object matches." : "Nothing has been found yet.";
    updateLabelOptions(page.labels);
    nextCursor = page.next;
    $("#newer").hidden = !pageCursors.length;
    $("#older").hidden = !nextCursor;
  }, $("#no-cards"));
}

function goToPage(cursors) {
  pageCursors = cursors;
  loadPage();
}

$("#filter").addEventListener("change", () => goToPage([]));
$("#filter").addEventListener("submit", (event) => event.preventDefault());
$("#older").addEventListener("click", () => goToPage([...new Set([...pageCursors, nextCursor])]));
$("#newer").addEventListener("click", () => goToPage(pageCursors.slice(0, -1)));
for (const container of [$("#cards"), $("#latest")]) {
  container.addEventListener("click", ({ target }) => {
    const card = target.closest(".object");
    if (card) openHistory(card.dataset.key);
  });
}
