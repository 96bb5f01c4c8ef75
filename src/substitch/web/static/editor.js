// The labelling page. Every edit applies at the playhead, so it needs no pointer. Requires timeline.js.

import { showMessage } from "./api.js";
import { Draft } from "./draft.js";
import { EditorTimeline } from "./editor-timeline.js";
import * as edits from "./segments.js";

const FRAME_DURATION_S = 1 / 15;
const MAX_SCORE_DELAY_S = 10;
const PLAYBACK_RATES = [1, 0.5, 0.25, 2];
const SHORTCUTS = {
  " ": ["play"], s: ["speed"], arrowup: ["jump", -1], arrowdown: ["jump", 1],
  arrowleft: ["step", -1], arrowright: ["step", 1], "-": ["zoom", 0.5], "+": ["zoom", 2], "=": ["zoom", 2],
  e: ["end"], u: ["begin", edits.UNLABELLED], b: ["pull"], enter: ["accept"],
  i: ["score", "ideal"], n: ["score", "non-ideal"], x: ["score"], delete: ["remove"], backspace: ["remove"],
};

const data = JSON.parse(findElement(".editor script").textContent);
const [video, scrubber] = [findElement("video"), findElement(".editor input[type=range]")];
const { duration_s, margin_s } = data;
const isEditable = !findElement(".tools").disabled;

const getTime = () => Math.min(Math.round(video.currentTime * 1000) / 1000, duration_s);
const getCurrentIndex = () => edits.findSegmentIndex(draft.segments, getTime());
const getScoredIndex = () => edits.findRecentActionIndex(draft.segments, getTime(), MAX_SCORE_DELAY_S);
const focusTimeline = () => timeline.root.focus({ preventScroll: true });
const seekTo = (time_s) => (video.currentTime = clampValue(time_s, 0, duration_s));
const applyEdit = (edit, ...parameters) => draft.setSegments(edit(draft.segments, ...parameters));
const pluralizeCount = (count, singular, plural) => `${count} ${count === 1 ? singular : plural}`;

const draft = new Draft(data, renderSegments, renderSaveStatus);
const onDragEnd = isEditable && ((segments) => draft.setSegments(segments));
const timeline = new EditorTimeline(findElement(".timeline"), data, seekTo, onDragEnd);
let displayedText = null;

/** The handler of each `data-action` that also works in a read-only study. */
const playbackHandlers = {
  play: () => (video.paused ? startPlayback(video) : video.pause()),
  zoom: (factor) => timeline.multiplyZoom(Number(factor)),
  step(frameCount) {
    video.pause();
    seekTo(getTime() + frameCount * FRAME_DURATION_S);
  },
  jump(direction) {
    const before_s = getTime() - (video.paused ? 0.01 : 0.7); // in playback, skip a segment just started
    const segment = direction > 0
      ? draft.segments.find(({ start_s }) => start_s > getTime() + 0.01)
      : draft.segments.findLast(({ start_s }) => start_s < before_s);
    if (segment) seekTo(segment.start_s);
  },
  speed() {
    video.playbackRate = PLAYBACK_RATES[(PLAYBACK_RATES.indexOf(video.playbackRate) + 1) % PLAYBACK_RATES.length];
    findButton("speed").textContent = `${video.playbackRate}×`;
  },
};

const editHandlers = {
  begin: (phase) => applyEdit(edits.startSegment, getTime(), phase, duration_s),
  end: () => applyEdit(edits.endSegment, getTime(), duration_s),
  rename: (phase) => applyEdit(edits.setPhase, getCurrentIndex() < 0 ? getScoredIndex() : getCurrentIndex(), phase),
  score(score) {
    const index = getScoredIndex();
    applyEdit(edits.reviewSegment, index, { score: score || null });
    if (index < 0) renderPlayheadText("No sub-stitch here to score", "");
  },
  remove: () => applyEdit(edits.removeSegment, getCurrentIndex()),
  pull: () => applyEdit(edits.moveNearestEdge, getTime(), duration_s),
  dropSuggestions: () => applyEdit(edits.dropSuggestions, duration_s),
  undo: () => draft.undoEdit(),
  redo: () => draft.redoEdit(),
  async loadSaved() {
    await draft.syncState("GET", "sheet", { seen_revision: draft.revision });
    focusTimeline();
    await refreshVersions();
  },
  askToDiscard: () => draft.hasEdits && askToConfirm("discard"),
  discard: () => draft.syncState("POST", "discard"),
  askToRestore: (index) => askToConfirm("restore", index),
  async restore(index) {
    await draft.syncState("POST", "restore", { index });
    await refreshVersions();
  },
  askToPredict: () => (draft.hasEdits ? askToConfirm("predict") : editHandlers.predict()),
  predict() {
    draft.setSegments(data.prediction, true);
    seekNextSuggestion(0);
    focusTimeline();
  },
  accept() {
    if (draft.segments[getCurrentIndex()]?.suggested) applyEdit(edits.reviewSegment, getCurrentIndex());
    seekNextSuggestion(getTime());
  },
  async askToFinish() {
    seekNextSuggestion(0);
    const { lines, unmarked_intervals, is_partial } = await draft.sendState("POST", "summary");
    renderError();
    findElement("#summary").textContent = lines.join("\n");
    findElement("#unmarked").hidden = !unmarked_intervals;
    findElement("#unmarked span").textContent = unmarked_intervals;
    findElement("#unmarked input").checked = false;
    findElement("#partial").hidden = findElement("#finish-version").hidden = !is_partial;
    findElement("#finish-labels").classList.toggle("primary", !is_partial);
    findElement("#finish").showModal();
    findElement("#finish .primary:not([hidden])").focus();
  },
  async finish(for_training) {
    await draft.syncState("POST", "finish", { for_training, fill_background: findElement("#unmarked input").checked });
    location.assign(data.list_url);
  },
};

/** Open the dialog whose button runs `action` with `value`. On closing, it focuses the timeline. */
function askToConfirm(action, value = "") {
  findButton(action).dataset.value = value;
  focusTimeline();
  findElement(`#confirm-${action}`).showModal();
}

async function refreshVersions() {
  const response = await fetch(`${data.url}?${new URLSearchParams({ rater: data.rater })}`);
  const versions = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("versions");
  if (versions) findElement("#versions").replaceWith(versions);
}

/** Seek to the first suggestion at or after `from_s`, wrapping around. */
function seekNextSuggestion(from_s) {
  const suggestions = draft.segments.filter((segment) => segment.suggested);
  const next = suggestions.find((segment) => segment.start_s >= from_s) ?? suggestions[0];
  if (next) seekTo(next.start_s);
}

function renderSegments() {
  timeline.drawSegments(draft.segments);
  renderTime();
  const suggestionCount = draft.segments.filter((segment) => segment.suggested).length;
  findElement("#review").hidden = !suggestionCount;
  findElement("#review span").textContent = `${pluralizeCount(suggestionCount, "suggestion", "suggestions")} to review.`;
  if (!isEditable) return;
  findButton("undo").disabled = !draft.undoStack.length;
  findButton("redo").disabled = !draft.redoStack.length;
}

function renderTime() {
  scrubber.value = getTime();
  findElement("time").textContent = formatTimestamp(getTime());
  const [segment, scored] = [draft.segments[getCurrentIndex()], draft.segments[getScoredIndex()]];
  const gapName = edits.isNearSegment(draft.segments, getTime(), margin_s) ? "No action" : "Unlabelled";
  const details = scored && scored !== segment
    ? [`after ${timeline.formatSegmentName(scored)}`, scored.score]
    : [segment?.score, segment && `${(segment.end_s - segment.start_s).toFixed(1)} s`, segment?.suggested && "suggested"];
  renderPlayheadText(segment ? timeline.formatSegmentName(segment) : gapName, details.filter(Boolean).join(", "));
}

/** Write to the live region only on a change, since screen readers announce every write. */
function renderPlayheadText(name, details) {
  if (displayedText === name + details) return;
  displayedText = name + details;
  findElement(".now").replaceChildren(createElement("strong", "", name), createElement("span", "muted", details));
}

function renderSaveStatus(status, error) {
  const savedText = draft.hasStoredDraft ? "Draft saved" : "";
  findElement("#saved").textContent = { saving: "Saving…", saved: savedText, failed: "Not saved" }[status];
  if (status !== "saving") renderError(error);
}

function renderError(error) {
  const conflict = error?.status === 409 ? error.message : draft.conflict;
  findElement("#conflict").hidden = !conflict;
  findElement("#conflict-cause").textContent = conflict;
  findElement("#unsaved").hidden = !draft.retryError;
  showMessage(findElement("#error"), error?.status === 409 ? "" : error?.message);
}

async function runAction(action, value, isRepeat) {
  // Key auto-repeat must not accept or delete sub-stitches that the rater has not seen.
  const canEdit = isEditable && (!isRepeat || action === "undo");
  try {
    await (playbackHandlers[action] ?? (canEdit ? editHandlers[action] : null))?.(value);
  } catch (error) {
    if (error.status === undefined) throw error;
    renderError(error);
    findElement("[role=alert]:not([hidden])")?.scrollIntoView({ block: "nearest" });
  }
}

/** Return `[action, value]` for a key event. Digits are read from `code`, since Shift changes `key`. */
function getShortcut({ key, code, shiftKey, ctrlKey, metaKey }) {
  if (ctrlKey || metaKey) return { z: [shiftKey ? "redo" : "undo"], y: ["redo"] }[key.toLowerCase()];
  const digit = /^(?:Digit|Numpad)(\d)$/.exec(code)?.[1];
  const [phase] = (digit && data.phases[(Number(digit) + 9) % 10]) || [];
  if (phase) return [shiftKey ? "rename" : "begin", phase];
  const [action, value] = SHORTCUTS[key.toLowerCase()] ?? [];
  return action && [action, action === "step" && shiftKey ? value / FRAME_DURATION_S : value];
}

bindActions(runAction, (event) => {
  const shortcut = getShortcut(event);
  // A button that kept the focus would take the next Enter or Space, which are shortcuts too.
  if (shortcut && event.target.matches("button, a")) focusTimeline();
  return shortcut;
});
bindPlayButton(video);
scrubber.addEventListener("input", () => seekTo(scrubber.valueAsNumber));
addEventListener("beforeunload", (event) => draft.isSaved || event.preventDefault());
timeline.followVideo(video, renderTime);
renderSegments();
renderError();
if (isEditable) draft.persistUnsavedEdits();
