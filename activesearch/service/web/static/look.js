// Draws the latest frame with its detections, and sends the `look` command.

import { requestJson } from "./api.js";
import { $, drawBase64Image, setText, showToast } from "./dom.js";
import { formatDirection, formatPercent } from "./format.js";
import { wrapAngle } from "./projection.js";

/** Line widths and font sizes are in pixels at this canvas width, and scale with it. */
const REFERENCE_WIDTH_PX = 400;
const FONT_SIZE_PX = 13;
/** By the value of `Purpose` in activesearch/scheduling/requests.py. */
const PURPOSE_CAPTIONS = {
  wide: "wide view",
  search: "searching",
  intercept: "intercepting",
  dwell: "waiting for traffic",
  verify: "verifying",
  recheck: "rechecking",
  follow: "following",
  cue: "cued",
  mount_check: "checking the mount",
};

export async function requestLook(pan, tilt) {
  await requestJson("control", { command: "look", pan: wrapAngle(pan), tilt });
  showToast(`Looking at ${formatDirection(wrapAngle(pan), tilt)}`);
}

function drawHits(context, hits, frameWidth) {
  const { canvas } = context;
  const boxScale = canvas.width / frameWidth;
  const styleScale = canvas.width / REFERENCE_WIDTH_PX;
  const colour = getComputedStyle(canvas).getPropertyValue("--marker");
  Object.assign(context, {
    strokeStyle: colour,
    fillStyle: colour,
    shadowColor: "#000",
    shadowBlur: 3 * styleScale,
    lineWidth: 2 * styleScale,
    font: `600 ${FONT_SIZE_PX * styleScale}px system-ui, sans-serif`,
  });
  for (const { label, score, box } of hits) {
    const [x, y, width, height] = box.map((pixels) => pixels * boxScale);
    context.strokeRect(x, y, width, height);
    context.fillText(`${label} ${formatPercent(score)}`, x, Math.max(y - 4 * styleScale, FONT_SIZE_PX * styleScale));
  }
}

/** `hits` is null if recognition failed. */
function formatHitCount(hits) {
  if (!hits) return "no result";
  return `${hits.length || "no"} hit${hits.length === 1 ? "" : "s"}`;
}

export async function updateLook({ look, site }) {
  const canvas = $("#look canvas");
  canvas.hidden = !look;
  if (!look) return setText($("#look .note"), "No frame yet");
  drawHits(await drawBase64Image(canvas, look.image), look.hits ?? [], site.lens.width);
  const [pan, tilt, zoom] = look.pose;
  const purpose = PURPOSE_CAPTIONS[look.purpose] ?? look.purpose;
  const details = [purpose, formatDirection(pan, tilt), `${zoom.toFixed(1)}× zoom`, formatHitCount(look.hits)];
  setText($("#look .note"), `Look ${look.number}: ${details.join(", ")}`);
}
