// Helpers that the replays of a search and of a patrol share.
const getElement = (id) => document.getElementById(id);

function setImage(id, url) {
  if (!url) getElement(id).removeAttribute("href");
  else if (getElement(id).getAttribute("href") !== url) getElement(id).setAttribute("href", url);
}

/** Return SVG path data for boxes of [x, y, width, height]. */
function formatBoxPath(boxes) {
  return boxes.map(([x, y, width, height]) => `M${x},${y}h${width}v${height}h${-width}z`).join("");
}

function formatResult(hits) {
  if (!hits) return "no result";
  return hits.length ? `${hits.length} in view` : "nothing in view";
}
