// Runs on every page: polls `data-live` elements, and sends the requests that `data-call` names.

import { RequestError, requestJson, showMessage, sleepSeconds } from "./api.js";

const DOUBLE_CLICK_MS = 800;
const LAST_REQUEST_KEY = "substitch-last-request";
// Controls whose second click would repeat or undo the first. Stepping buttons may be repeated.
const SINGLE_CLICK_CONTROLS = `[data-call], [data-open], [data-action="play"], [aria-pressed],
  .primary, a.button, form button, dialog button`;

const errorBanner = document.getElementById("error");
let isRequestPending = false;

// The token is in a cookie by now, and should not be bookmarked or copied with the URL.
const url = new URL(location);
if (url.searchParams.has("token")) {
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
}

/** While the page has a `data-live` element, refetch it each second and replace that element. */
async function pollLiveElement() {
  let liveElement, lastHtml;
  while ((liveElement = document.querySelector("[data-live]"))) {
    await sleepSeconds(1);
    const response = await fetch(location).catch(() => null);
    const text = await response?.text().catch(() => null);
    if (!text || response.status === 403) {
      showMessage(errorBanner, text || new RequestError(0).message);
      lastHtml = null;
      continue;
    }
    if (lastHtml === null) showMessage(errorBanner);
    const updated = new DOMParser().parseFromString(text, "text/html").getElementById(liveElement.id);
    if (!updated) return location.reload();
    if (updated.outerHTML !== (lastHtml ?? liveElement.outerHTML)) liveElement.replaceWith(updated);
    lastHtml = updated.outerHTML;
  }
}

/** Send the request in `source`'s `data-call` ("METHOD URL"), then navigate or show the error. */
async function sendRequest(source, body) {
  if (isRequestPending || source.ariaDisabled === "true") return;
  if (source.dataset.confirm && !confirm(source.dataset.confirm)) return;
  isRequestPending = true;
  sessionStorage.setItem(LAST_REQUEST_KEY, Date.now());
  try {
    const result = await requestJson(...source.dataset.call.split(" "), body);
    if (result?.url) location.assign(result.url);
    else location.reload();
  } catch (error) {
    isRequestPending = false;
    showMessage(source.closest("form")?.querySelector(".error") ?? errorBanner, error.message);
  }
}

/** Disable the request buttons while a click could still be half of a double click.
 *
 * A request reloads the page, which can put Stop where the button that sent it was.
 */
async function disableButtonsAfterRequest() {
  const elapsed_ms = Date.now() - sessionStorage.getItem(LAST_REQUEST_KEY);
  if (elapsed_ms < 0 || elapsed_ms >= DOUBLE_CLICK_MS) return;
  const buttons = document.querySelectorAll("button[data-call]");
  for (const button of buttons) button.ariaDisabled = "true";
  await sleepSeconds((DOUBLE_CLICK_MS - elapsed_ms) / 1000);
  for (const button of buttons) button.ariaDisabled = null;
}

function ignoreRepeatedClick(event) {
  if (event.detail < 2 || !event.target.closest("button, a")?.matches(SINGLE_CLICK_CONTROLS)) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreRepeatedClick, { capture: true });
addEventListener("pageshow", () => (isRequestPending = false)); // Back can restore this page as it was

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.call) sendRequest(button);
  if (button?.dataset.open) document.getElementById(button.dataset.open).showModal();
  if (target.matches("input[readonly]")) target.select();
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.call || event.submitter?.formMethod === "dialog") return;
  event.preventDefault();
  sendRequest(event.target, Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value)));
});

disableButtonsAfterRequest();
pollLiveElement();
