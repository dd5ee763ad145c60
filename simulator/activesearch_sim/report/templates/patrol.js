// Replays a patrol. The template defines `replay`, whose times are seconds of camera time.
const slider = getElement("time-slider");
const SERIES_COLOUR_COUNT = 8;
const MAX_EXTRAPOLATION_S = 5;
let animationFrame = null;

function createSvgElement(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

/** Colour the interval that leads up to each look by the look's purpose. */
function drawPurposeTimeline() {
  const intervals = replay.looks.map((look, index) => {
    const startTime = replay.looks[index - 1]?.time ?? 0;
    return { purpose: look.purpose, box: [startTime, 0, look.time - startTime, 1] };
  });
  replay.purposes.forEach((purpose, index) => {
    const boxes = intervals.filter((interval) => interval.purpose === purpose).map((interval) => interval.box);
    const attributes = { class: `series-${index % SERIES_COLOUR_COUNT}`, d: formatBoxPath(boxes) };
    getElement("purpose-timeline").append(createSvgElement("path", attributes));
  });
}

/** Return a group with the box, id and path of `track` up to `time`, or null if it is not present. */
function drawTrack(track, time) {
  const states = track.states.filter((state) => state.time <= time);
  if (!states.length || time >= (track.goneTime ?? Infinity)) return null;
  const state = states.at(-1);
  const extrapolationS = Math.min(time - state.time, MAX_EXTRAPOLATION_S);
  const [x, y] = state.centre.map((value, axis) => value + state.velocity[axis] * extrapolationS);
  const [width, height] = state.size;
  const group = createSvgElement("g", { class: "detection", opacity: extrapolationS < MAX_EXTRAPOLATION_S ? 1 : 0.35 });
  group.append(
    createSvgElement("title", {}, track.name),
    createSvgElement("polyline", { points: states.map((state) => state.centre).join(" ") }),
    createSvgElement("path", { d: formatBoxPath([[x - width / 2, y - height / 2, width, height]]) }),
    createSvgElement("text", { x, y: y - height / 2 - 6 }, track.id),
  );
  return group;
}

function showLook(lookIndex) {
  const look = replay.looks[lookIndex];
  const nextLook = replay.looks[lookIndex + 1];
  getElement("view").setAttribute("points", look?.outline.join(" ") ?? "");
  getElement("next-view").setAttribute("points", nextLook?.outline.join(" ") ?? "");
  getElement("hits").setAttribute("d", formatBoxPath(look?.hits ?? []));
  setImage("thumbnail", look?.thumbnail);
  getElement("no-thumbnail").hidden = !look || Boolean(look.thumbnail);
  getElement("caption").textContent = look ? `Look ${lookIndex}, at ${look.time.toFixed(1)} s` : "Before the first look";
  for (const field of ["purpose", "pose", "zoom"]) getElement(field).textContent = look?.[field] ?? "";
  getElement("result").textContent = look ? formatResult(look.hits) : "";
  getElement("next-purpose").textContent = nextLook ? `${nextLook.purpose}, at ${nextLook.time.toFixed(1)} s` : "none";
}

function showTime(time) {
  slider.value = time;
  getElement("time").textContent = `${time.toFixed(1)} s`;
  setImage("background", replay.backgrounds.findLast((background) => background.time <= time).url);
  showLook(replay.looks.findLastIndex((look) => look.time <= time));
  const trackGroups = replay.tracks.map((track) => drawTrack(track, time)).filter(Boolean);
  getElement("tracks").replaceChildren(...trackGroups);
  getElement("track-count").textContent = trackGroups.length;
}

function stopPlayback() {
  cancelAnimationFrame(animationFrame);
  animationFrame = null;
  getElement("play").textContent = "Play";
}

function startPlayback() {
  let time = slider.valueAsNumber < replay.duration - 0.01 ? slider.valueAsNumber : 0;
  let previousTimestampMs = null;
  const advancePlayback = (timestampMs) => {
    time += ((timestampMs - (previousTimestampMs ?? timestampMs)) / 1000) * getElement("speed").value;
    previousTimestampMs = timestampMs;
    showTime(Math.min(time, replay.duration));
    if (time < replay.duration) animationFrame = requestAnimationFrame(advancePlayback);
    else stopPlayback();
  };
  getElement("play").textContent = "Pause";
  animationFrame = requestAnimationFrame(advancePlayback);
}

getElement("play").onclick = () => (animationFrame ? stopPlayback() : startPlayback());
slider.oninput = () => {
  stopPlayback();
  showTime(slider.valueAsNumber);
};
getElement("show-tracks").onchange = ({ target }) => (getElement("tracks").style.display = target.checked ? "" : "none");
drawPurposeTimeline();
showTime(replay.duration / 2);
