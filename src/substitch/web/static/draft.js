import { requestJson, sleepSeconds } from "./api.js";

const MAX_UNDO_STEPS = 500;
const RETRY_DELAY_S = 2;
const POLL_INTERVAL_S = 0.02;

/** A rater's unfinished annotation, with undo history and autosave. */
export class Draft {
  undoStack = [];
  redoStack = [];
  /** The error of the last save, while that save is being retried. */
  retryError = null;
  #pendingSave = null;

  /**
   * @param {object} data The video's `url`, the `rater`, and the server's annotation state `sheet`.
   * @param {function()} onChange Called when the segments change.
   * @param {function(string, Error=)} onStatus Receives "saving", "saved" or "failed".
   */
  constructor({ url, rater, sheet }, onChange, onStatus) {
    Object.assign(this, { url, rater, onChange, onStatus });
    this.state = this.savedState = this.#applyResponse(sheet);
  }

  get segments() {
    return this.state.marks;
  }

  get isSaved() {
    return this.state === this.savedState;
  }

  /** Whether the rater has unfinished work, in this tab or on the server. */
  get hasEdits() {
    return this.hasStoredDraft || !this.isSaved;
  }

  /** Replace the segments, as one undoable step. */
  setSegments(segments, from_prediction = this.state.from_prediction) {
    if (segments !== this.segments) this.#pushState({ marks: segments, from_prediction });
  }

  undoEdit() {
    if (this.undoStack.length) this.#applyState(this.undoStack.pop(), this.redoStack);
  }

  redoEdit() {
    if (this.redoStack.length) this.#applyState(this.redoStack.pop(), this.undoStack);
  }

  /** Send the state to `path` after any pending save, and return the response. Throws if saves fail. */
  async sendState(method, path, parameters) {
    // A request that waited for an unreachable server would take effect long after its click.
    while (this.#pendingSave && !this.retryError) await sleepSeconds(POLL_INTERVAL_S);
    if (this.retryError) throw this.retryError;
    return this.#sendRequest(method, path, method === "GET" ? undefined : this.state, parameters);
  }

  /** Call `sendState`, and adopt its response as an undoable step. */
  async syncState(method, path, parameters) {
    this.savedState = this.#applyResponse(await this.sendState(method, path, parameters));
    this.#pushState(this.savedState);
    this.onStatus("saved");
  }

  /** Resume the unsaved edits that this tab held before a reload, and keep any at the next one. */
  persistUnsavedEdits() {
    const key = JSON.stringify([this.url, this.rater]);
    const backup = JSON.parse(sessionStorage.getItem(key));
    sessionStorage.removeItem(key);
    if (backup && JSON.stringify(backup.state) !== JSON.stringify(this.state)) {
      this.revision = backup.revision;
      this.#pushState(backup.state);
    }
    addEventListener("pagehide", () => {
      if (this.isSaved) sessionStorage.removeItem(key);
      else sessionStorage.setItem(key, JSON.stringify({ state: this.state, revision: this.revision }));
    });
  }

  /** Adopt the metadata of a server's annotation state, and return its editable part. */
  #applyResponse({ revision, conflict, has_draft, ...state }) {
    Object.assign(this, { revision, conflict, hasStoredDraft: has_draft });
    return state;
  }

  #pushState(state) {
    this.redoStack = [];
    this.undoStack = this.undoStack.slice(-MAX_UNDO_STEPS);
    this.#applyState(state, this.undoStack);
  }

  #applyState(state, historyStack) {
    historyStack.push(this.state);
    this.state = state;
    this.onChange();
    if (!this.isSaved) this.#pendingSave ??= this.#saveState().finally(() => (this.#pendingSave = null));
  }

  /** Save until the server has the newest state. Serial requests keep the revisions in order. */
  async #saveState() {
    this.onStatus("saving");
    while (!this.isSaved) {
      const { state } = this;
      try {
        this.#applyResponse(await this.#sendRequest("PUT", "sheet", state));
        this.savedState = state;
        this.retryError = null;
      } catch (error) {
        const isRetryable = error.status !== 400 && error.status !== 409;
        this.retryError = isRetryable ? error : null;
        this.onStatus("failed", error);
        if (!isRetryable) return;
        await sleepSeconds(RETRY_DELAY_S);
      }
    }
    this.retryError = null;
    this.onStatus("saved");
  }

  #sendRequest(method, path, state, parameters) {
    const url = `${this.url}/${path}?${new URLSearchParams({ rater: this.rater, ...parameters })}`;
    return requestJson(method, url, state && { ...state, revision: this.revision });
  }
}
