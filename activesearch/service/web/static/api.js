// HTTP and WebSocket client for the daemon. URLs are relative, so that a proxy may serve the page under a path.

import { showToast } from "./dom.js";
import { capitalize } from "./format.js";

const REQUEST_TIMEOUT_MS = 20000;
const FEED_TIMEOUT_MS = 8000;

/** Returns the JSON response of `api/{path}`. Throws an Error with the daemon's message if the request fails. */
export async function requestJson(path, body, method = body ? "POST" : "GET") {
  const response = await fetch(`api/${path}`, {
    method,
    headers: { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  }).catch(() => {
    throw new Error("the daemon is not responding");
  });
  const result = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(result.error ?? `the server returned HTTP status ${response.status}`);
  return result;
}

/** Awaits `action`. If it throws, shows the message in `errorElement`, or in a toast if there is none. */
export async function runUserAction(action, errorElement) {
  if (errorElement) errorElement.textContent = "";
  try {
    await action();
  } catch (error) {
    const message = capitalize(error.message);
    if (errorElement) errorElement.textContent = message;
    else showToast(message);
  }
}

/**
 * Calls `onUpdate` with each message of the live feed, and requests the next one after it returns.
 * Resolves when the socket closes, the document is hidden, or no message arrives for `FEED_TIMEOUT_MS`.
 */
export function subscribeToLiveFeed(onUpdate) {
  const socket = new WebSocket(new URL("api/live", location.href).href.replace(/^http/, "ws"));
  return new Promise((resolve) => {
    let timeoutId;
    const closeSocket = () => {
      clearTimeout(timeoutId);
      socket.onmessage = socket.onclose = null;
      socket.close();
      resolve();
    };
    const resetTimeout = () => {
      clearTimeout(timeoutId);
      timeoutId = setTimeout(closeSocket, FEED_TIMEOUT_MS);
    };
    const requestUpdate = () => socket.send("");
    resetTimeout();
    socket.onclose = closeSocket;
    socket.onopen = requestUpdate;
    socket.onmessage = async ({ data }) => {
      resetTimeout();
      await onUpdate(JSON.parse(data));
      if (document.hidden) closeSocket();
      else if (socket.readyState === WebSocket.OPEN) requestUpdate();
    };
  });
}
