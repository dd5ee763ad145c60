// Entry point: checks the session, then applies live feed updates and reconnects when the feed closes.

import { requestJson, runUserAction, subscribeToLiveFeed } from "./api.js";
import { $ } from "./dom.js";
import { showOffline, updateHealth } from "./health.js";
import { refreshHistory } from "./history.js";
import { updateLook } from "./look.js";
import { updateMap } from "./map.js";
import { updateObjects } from "./objects.js";
import { updateZones } from "./zones.js";

const RECONNECT_DELAY_MS = 1500;

/** The latest value of each part of the live feed. */
const feedParts = {};

async function applyUpdate(changedParts) {
  Object.assign(feedParts, changedParts);
  updateHealth(feedParts);
  updateObjects(feedParts, changedParts);
  if ("site" in changedParts) {
    updateZones(feedParts.site);
    refreshHistory();
  }
  await Promise.all([updateMap(feedParts, changedParts), "look" in changedParts && updateLook(feedParts)]);
}

/** Returns when the page has no valid session. */
async function runWhileAuthorized() {
  for (;;) {
    const session = await requestJson("session").catch(() => null);
    if (session && !session.is_authorized) {
      // The session was ended in another window. Reloading discards the images that this one holds.
      if (!$("main").hidden) location.reload();
      return;
    }
    $("main").hidden = false;
    if (session) {
      $("#sign-out").hidden = !session.requires_token;
      await subscribeToLiveFeed(applyUpdate);
    }
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    } else {
      showOffline();
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
    }
  }
}

function showSignInForm() {
  const form = $("#sign-in");
  form.hidden = false;
  for (const selector of ["main", "#pause", "#state"]) $(selector).hidden = true;
  form.elements.token.focus();
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runUserAction(() => signIn(form.elements.token.value), $("#sign-in .error"));
  });
}

async function signIn(token) {
  await requestJson("session", { token });
  location.reload();
}

async function signOut() {
  await requestJson("session", null, "DELETE");
  location.reload();
}

for (const button of document.querySelectorAll("dialog .close")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
$("#sign-out").addEventListener("click", () => runUserAction(signOut));

await runWhileAuthorized();
showSignInForm();
