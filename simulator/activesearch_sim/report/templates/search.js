// Replays a search. The template defines `replay`.
const slider = getElement("look");
const detectionBoxes = [...document.querySelectorAll("rect.detection")];
const PLAYBACK_INTERVAL_MS = 450;
let playbackTimer = null;

/** Return SVG path data through `points`, with a break wherever it crosses a panorama's seam. */
function formatCameraPath(points) {
  const startsSegment = (index) =>
    index === 0 || (replay.maxPathStep && Math.abs(points[index][0] - points[index - 1][0]) > replay.maxPathStep);
  return points.map((point, index) => (startsSegment(index) ? "M" : "L") + point).join("");
}

function showLook(lookId) {
  const look = replay.looks[lookId];
  const centres = replay.looks.slice(0, lookId + 1).map((earlierLook) => earlierLook.centre);
  const isDetected = (box) => box.dataset.look <= lookId;
  slider.value = lookId;
  getElement("path").setAttribute("d", formatCameraPath(centres));
  getElement("look-centres").setAttribute("d", centres.map((point) => `M${point}h0`).join(""));
  getElement("view").setAttribute("points", look.outline.join(" "));
  getElement("hits").setAttribute("d", formatBoxPath(look.hits ?? []));
  setImage("thumbnail", look.thumbnail);
  setImage("heat-map", look.heatMap);
  getElement("no-thumbnail").hidden = Boolean(look.thumbnail);
  for (const box of detectionBoxes) box.style.display = isDetected(box) ? "" : "none";
  getElement("caption").textContent = `Look ${lookId} of ${replay.looks.length - 1}${look.isWide ? ", zoomed out" : ""}`;
  getElement("time").textContent = look.time;
  getElement("pose").textContent = look.pose;
  getElement("zoom").textContent = look.zoom;
  getElement("result").textContent = formatResult(look.hits);
  getElement("count").textContent = `${detectionBoxes.filter(isDetected).length} of ${detectionBoxes.length}`;
}

function stopPlayback() {
  clearInterval(playbackTimer);
  playbackTimer = null;
  getElement("play").textContent = "Play";
}

function startPlayback() {
  const isAtEnd = () => slider.value === slider.max;
  if (isAtEnd()) showLook(0);
  getElement("play").textContent = "Pause";
  playbackTimer = setInterval(() => (isAtEnd() ? stopPlayback() : showLook(slider.valueAsNumber + 1)), PLAYBACK_INTERVAL_MS);
}

getElement("play").onclick = () => (playbackTimer ? stopPlayback() : startPlayback());
slider.oninput = () => {
  stopPlayback();
  showLook(slider.valueAsNumber);
};
for (const checkbox of document.querySelectorAll("[data-layer]")) {
  checkbox.onchange = () => (getElement(checkbox.dataset.layer).style.display = checkbox.checked ? "" : "none");
}
for (const cropButton of document.querySelectorAll(".crops button")) {
  cropButton.onclick = () => {
    stopPlayback();
    showLook(Number(cropButton.dataset.look));
    getElement("scene").scrollIntoView({ behavior: "smooth", block: "center" });
  };
}
showLook(replay.initialLook);
