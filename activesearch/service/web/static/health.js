// The status badge, the alerts, the health table, and the pause and confirm buttons.

import { requestJson, runUserAction } from "./api.js";
import { $, createElement, reconcileChildren, setText } from "./dom.js";
import { capitalize, formatCount, formatDuration } from "./format.js";

let isPaused = false;

const formatSentence = (text) => `${capitalize(text)}.`;

function setState(stateName) {
  setText($("#state"), stateName);
  $("#state").className = `pill ${stateName}`;
  $("#offline").hidden = stateName !== "offline";
  $("main").classList.toggle("offline", stateName === "offline");
}

export const showOffline = () => setState("offline");

function setPaused(value) {
  isPaused = value;
  $("#pause").hidden = false;
  setText($("#pause"), isPaused ? "Resume" : "Pause");
}

function formatWorkerRow({ address, state, detail, answered, latency_s: latencySeconds, restarts, pid }, index) {
  const fields = [
    state,
    detail,
    `${formatCount(answered)} results`,
    latencySeconds && `${Math.round(1000 * latencySeconds)} ms each`,
    restarts && `${formatCount(restarts)} restarts`,
    !pid && address,
  ];
  return [`Worker ${index + 1}`, fields.filter(Boolean).join(", ")];
}

function updateAlerts({ confirmation_reason: reason, problems }) {
  $("#confirmation").hidden = !reason;
  if (reason) {
    setText($("#confirmation span"), `${formatSentence(reason)} The search is paused until you check the zones.`);
  }
  reconcileChildren($("#problems"), problems.map((problem) => createElement("p", {}, formatSentence(problem))));
}

function updateHealthTable(state, lens) {
  const formatAge = (time) => (time ? `${formatDuration(state.now - time)} ago` : "none yet");
  const presentCounts = Object.entries(state.present).map(([label, count]) => `${formatCount(count)} ${label}`);
  const lookCount = `${formatCount(state.looks)} in ${formatDuration(state.uptime_s)}`;
  const rows = [
    ["Search", [state.state, state.detail].filter(Boolean).join(": ")],
    ["Camera", lens ? `${lens.width}×${lens.height}, zoom to ${+lens.max_zoom.toFixed(1)}×` : "not ready"],
    ["Last frame", `${formatAge(state.arrival_times.look)}; wide frame ${formatAge(state.arrival_times.wide)}`],
    ["Looks", `${lookCount}, ${formatCount(state.unanswered)} unanswered`],
    ["There now", presentCounts.join(", ") || "nothing"],
    ...state.workers.map(formatWorkerRow),
  ];
  const renderRow = ([heading, text]) =>
    createElement("tr", {}, createElement("th", { scope: "row" }, heading), createElement("td", {}, text));
  reconcileChildren($("#health tbody"), rows.map(renderRow));
}

export function updateHealth({ state, site }) {
  document.title = `${state.camera} · activesearch`;
  setText($("#camera"), state.camera);
  setState(state.state);
  setPaused(state.paused);
  updateAlerts(state);
  updateHealthTable(state, site.lens);
}

async function togglePause() {
  const status = await requestJson("control", { command: isPaused ? "resume" : "pause" });
  setPaused(status.paused);
}

const confirmZones = () => requestJson("control", { command: "confirm" });

$("#pause").addEventListener("click", () => runUserAction(togglePause));
$("#confirmation button").addEventListener("click", () => runUserAction(confirmZones));
