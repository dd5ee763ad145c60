// The map: the panorama, the heat map and the SVG overlay, with mouse, touch and keyboard input.

import { runUserAction } from "./api.js";
import { $, createSvgElement, drawBase64Image, reconcileChildren, setText } from "./dom.js";
import { formatDirection } from "./format.js";
import { openHistory } from "./history.js";
import { requestLook } from "./look.js";
import { MapProjection, wrapAngle } from "./projection.js";
import { openZoneForm } from "./zones.js";

const ARROW_KEY_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** Cursor steps, as fractions of the map's height. */
const [COARSE_STEP, FINE_STEP] = [0.04, 0.004];
const MIN_ZONE_SIZE_PX = 4;
const CLICK_SUPPRESSION_MS = 500;
/** Above this aspect ratio, the map takes the full width of the page. */
const FULL_WIDTH_ASPECT = 3;

const map = $("#map");
let feedParts = {};
let projection = null;
let isDrawingZone = false;
let firstCorner = null;
let cursor = [0.5, 0.5];
let dragEndTime = -Infinity;

const clampToUnit = (fraction) => Math.min(Math.max(fraction, 0), 1);

export async function updateMap(allParts, changedParts) {
  feedParts = allParts;
  const { panorama, heat_map: heatMap, site } = feedParts;
  projection = panorama && site?.lens ? new MapProjection(site.lens, panorama) : null;
  if ("panorama" in changedParts) await drawPanorama(panorama);
  if ("heat_map" in changedParts) await drawHeatMap(heatMap);
  drawOverlay();
}

async function drawPanorama(panorama) {
  $("#panorama").hidden = !panorama?.image;
  $("#map .empty").hidden = Boolean(panorama?.image);
  if (panorama?.image) await drawBase64Image($("#panorama"), panorama.image);
  if (panorama) map.style.setProperty("--aspect", panorama.aspect);
  $("main").classList.toggle("panorama", panorama?.aspect > FULL_WIDTH_ASPECT);
}

/** The daemon sends only an alpha channel. The colour comes from the style sheet. */
async function drawHeatMap(heatMap) {
  const canvas = $("#heat");
  if (!heatMap) return canvas.getContext("2d").reset();
  const context = await drawBase64Image(canvas, heatMap.image);
  context.globalCompositeOperation = "source-in";
  context.fillStyle = getComputedStyle(canvas).getPropertyValue("--heat");
  context.fillRect(0, 0, canvas.width, canvas.height);
}

function drawOverlay() {
  if (!projection) return reconcileChildren($("#map svg"), []);
  const [width, height] = [map.clientWidth, map.clientHeight];
  const toPixels = ([x, y]) => [(x * width).toFixed(1), (y * height).toFixed(1)];
  const shapes = [];
  const addShape = (...elementArguments) => shapes.push(createSvgElement(...elementArguments));
  const addOutlines = (tag, className, outlines) => {
    for (const points of outlines) addShape(tag, { class: className, points: points.map(toPixels).join(" ") });
  };
  const { look, objects, site, state } = feedParts;

  for (const zone of [...site.config_zones, ...site.operator_zones]) {
    const outlines = projection.projectZone(zone);
    addOutlines("polygon", `zone ${zone.kind}`, outlines);
    for (const [topLeft] of outlines) {
      const [x, y] = toPixels(topLeft.map(clampToUnit));
      addShape("text", { class: zone.kind, x, y, dx: 6, dy: 17 }, zone.name || zone.kind);
    }
  }
  if (look) {
    const route = state.paused ? [] : look.route;
    for (const pose of route) addOutlines("polygon", "planned-view", projection.projectView(pose));
    addOutlines("polyline", "route", projection.projectPath([look.pose, ...route]));
    addOutlines("polygon", "view", projection.projectView(look.pose));
  }
  for (const [objectId, ...direction] of objects?.markers ?? []) {
    const [cx, cy] = toPixels(projection.toPoint(direction));
    addShape("circle", { class: "marker", cx, cy, r: 7, "data-object": objectId });
  }
  if (firstCorner) {
    addOutlines("polygon", "zone draft", projection.projectZone(projection.computeAngularBounds(firstCorner, cursor)));
  }
  if (map.matches(":focus-visible")) {
    addShape("path", { class: "cursor", d: `M${toPixels(cursor)}m-14,0h10m8,0h10m-14,-14v10m0,8v10` });
  }
  reconcileChildren($("#map svg"), shapes);
}

function moveCursor(point) {
  cursor = point.map(clampToUnit);
  if (!projection) return;
  const [pan, tilt] = projection.toDirection(cursor);
  const { north } = feedParts.site;
  const bearing = north === null ? null : wrapAngle(pan + north - 180) + 180;
  setText($("#pointer"), formatDirection(wrapAngle(pan), tilt, bearing));
  if (firstCorner || map.matches(":focus-visible")) drawOverlay();
}

function moveCursorToPointer(event) {
  const box = map.getBoundingClientRect();
  moveCursor([(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height]);
}

function moveCursorByStep([xSign, ySign], step) {
  moveCursor([cursor[0] + (xSign * step * map.clientHeight) / map.clientWidth, cursor[1] + ySign * step]);
  map.parentElement.scrollLeft = cursor[0] * map.clientWidth - map.parentElement.clientWidth / 2;
}

function setDrawingMode(isEnabled) {
  isDrawingZone = isEnabled;
  firstCorner = null;
  map.classList.toggle("drawing", isEnabled);
  $("#draw").setAttribute("aria-pressed", isEnabled);
  $("#map-help").textContent = isEnabled
    ? "Drag across the zone, or pick two corners with the arrow keys and Enter. Escape cancels."
    : "Click a spot to look there, or use the arrow keys and Enter.";
  drawOverlay();
}

/** Requests a look at the cursor or, in drawing mode, uses the cursor as a corner of the zone. */
function selectCursorPoint() {
  if (!projection) return;
  if (!isDrawingZone) runUserAction(() => requestLook(...projection.toDirection(cursor)));
  else if (!firstCorner) firstCorner = cursor;
  else finishDrawing();
}

function finishDrawing() {
  const widthPx = Math.abs(cursor[0] - firstCorner[0]) * map.clientWidth;
  const heightPx = Math.abs(cursor[1] - firstCorner[1]) * map.clientHeight;
  if (Math.min(widthPx, heightPx) < MIN_ZONE_SIZE_PX) return;
  const bounds = projection.computeAngularBounds(firstCorner, cursor);
  setDrawingMode(false);
  openZoneForm(bounds);
}

map.addEventListener("pointermove", moveCursorToPointer);
map.addEventListener("pointerdown", (event) => {
  moveCursorToPointer(event);
  if (!isDrawingZone) return;
  map.setPointerCapture(event.pointerId);
  firstCorner ??= cursor;
});
map.addEventListener("pointerup", (event) => {
  moveCursorToPointer(event);
  if (!isDrawingZone) return;
  selectCursorPoint();
  dragEndTime = event.timeStamp;
});
map.addEventListener("click", (event) => {
  // The click event that follows a drag must not request a look.
  if (isDrawingZone || event.timeStamp - dragEndTime < CLICK_SUPPRESSION_MS) return;
  if (event.target.dataset.object) openHistory(event.target.dataset.object);
  else selectCursorPoint();
});
map.addEventListener("keydown", (event) => {
  const signs = ARROW_KEY_STEPS[event.key];
  if (signs) moveCursorByStep(signs, event.shiftKey ? FINE_STEP : COARSE_STEP);
  else if (event.key === "Enter" || event.key === " ") selectCursorPoint();
  else if (event.key === "Escape") setDrawingMode(false);
  else return;
  event.preventDefault();
});
map.addEventListener("focus", drawOverlay);
map.addEventListener("blur", drawOverlay);
new ResizeObserver(drawOverlay).observe(map);
$("#draw").addEventListener("click", () => {
  setDrawingMode(!isDrawingZone);
  if (isDrawingZone) map.focus();
});
$("#show-heat").addEventListener("change", ({ target }) => ($("#heat").hidden = !target.checked));
setDrawingMode(false);
