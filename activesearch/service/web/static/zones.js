// The list of zones, and the form that adds, changes or deletes one.

import { requestJson, runUserAction } from "./api.js";
import { $, createElement, reconcileChildren } from "./dom.js";
import { formatDegrees } from "./format.js";

const EDGE_FIELD_NAMES = ["left", "right", "lower", "upper"];

const dialog = $("#zone");
const formFields = $("#zone form").elements;
let operatorZones = [];
let editedZone = null;

function renderZoneItem(zone, trailingElement) {
  const [panRange, tiltRange] = [zone.pan, zone.tilt].map((edges) => edges.map(formatDegrees).join(" to "));
  const description = createElement(
    "div",
    {},
    zone.name ? `${zone.name} (${zone.kind})` : zone.kind,
    createElement("p", { class: "note" }, `pan ${panRange}, tilt ${tiltRange}`),
  );
  return createElement("li", {}, createElement("span", { class: `swatch ${zone.kind}` }), description, trailingElement);
}

const renderChangeButton = (zone, index) =>
  createElement("button", { "data-key": index, "aria-label": `Change ${zone.name || zone.kind}` }, "Change");

export function updateZones(site) {
  operatorZones = site.operator_zones;
  const items = [
    ...site.config_zones.map((zone) => renderZoneItem(zone, createElement("span", { class: "note" }, "in the config"))),
    ...operatorZones.map((zone, index) => renderZoneItem(zone, renderChangeButton(zone, index))),
  ];
  reconcileChildren($("#zones ul"), items);
  $("#zones > .note").hidden = items.length > 0;
}

/** Opens the form with the given initial values. Saving replaces `existingZone`, or adds a zone if it is null. */
export function openZoneForm({ pan = [], tilt = [], kind = "privacy", name = "" } = {}, existingZone = null) {
  editedZone = existingZone;
  formFields.kind.value = kind;
  formFields.title.value = name;
  const edges = [...pan, ...tilt];
  for (const [index, fieldName] of EDGE_FIELD_NAMES.entries()) formFields[fieldName].value = edges[index] ?? "";
  $("#delete-zone").hidden = !existingZone;
  $("#zone .error").textContent = "";
  dialog.showModal();
}

/** Deletes the edited zone if `newZone` is null. */
function replaceEditedZone(newZone) {
  return runUserAction(async () => {
    await requestJson("zones", { remove: editedZone, add: newZone });
    dialog.close();
  }, $("#zone .error"));
}

$("#zone form").addEventListener("submit", (event) => {
  event.preventDefault();
  const [left, right, lower, upper] = EDGE_FIELD_NAMES.map((fieldName) => formFields[fieldName].valueAsNumber);
  const { kind, title } = formFields;
  replaceEditedZone({ kind: kind.value, name: title.value, pan: [left, right], tilt: [lower, upper] });
});
$("#delete-zone").addEventListener("click", () => replaceEditedZone(null));
$("#add-zone").addEventListener("click", () => openZoneForm());
$("#zones ul").addEventListener("click", ({ target }) => {
  const zone = operatorZones[target.dataset.key];
  if (zone) openZoneForm(zone, zone);
});
