// The HTTP client and helpers that all pages share.

/** A failed request. `status` is the HTTP status, or 0 if the server was unreachable. */
export class RequestError extends Error {
  constructor(status, message) {
    super(status ? message : "The server cannot be reached. Is `substitch serve` still running?");
    this.status = status;
  }
}

/** Send `body` as JSON and return the parsed response, or throw a RequestError. */
export async function requestJson(method, url, body) {
  const options = { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, options).catch(() => null);
  if (!response?.ok) throw new RequestError(response?.status ?? 0, await response?.text());
  return response.json();
}

export const sleepSeconds = (duration_s) => new Promise((resolve) => setTimeout(resolve, duration_s * 1000));

/** Show `message` in `element`, or hide `element` if `message` is empty. */
export function showMessage(element, message = "") {
  element.textContent = message;
  element.hidden = !message;
}
