// Formats angles, times and counts for display.

const DURATION_UNITS = [[86400, "days"], [3600, "h"], [60, "min"]];

export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

export const formatCount = (count) => count.toLocaleString();

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

/** One decimal, a typographic minus sign, and no sign on zero. */
export const formatDegrees = (angle) => `${angle.toFixed(1).replace(/^-(?=0\.0$)/, "").replace("-", "−")}°`;

/** Shows `bearing` instead of `pan` unless it is null. */
export function formatDirection(pan, tilt, bearing = null) {
  const azimuth = bearing === null ? `pan ${formatDegrees(pan)}` : `bearing ${formatDegrees(bearing)}`;
  return `${azimuth}, tilt ${formatDegrees(tilt)}`;
}

/** Local time, with the date unless it is today. */
export function formatTimestamp(isoTime) {
  const time = new Date(isoTime);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** Uses the largest unit in which `seconds` is at least 2. */
export function formatDuration(seconds) {
  const [unitSeconds, unitName] = DURATION_UNITS.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.max(Math.round(seconds / unitSeconds), 0)} ${unitName}`;
}
