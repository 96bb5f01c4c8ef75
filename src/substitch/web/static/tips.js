// Tip marking: which frame and hand are current, undo, and saving each change at once.

import { requestJson, showMessage } from "./api.js";
import { Stage } from "./tips-stage.js";

const HANDS = ["left", "right"];
const ADVANCE_DELAY_MS = 350; // long enough to see the second marker
const DOUBLE_CLICK_MS = 400;
const DOUBLE_CLICK_DISTANCE = 0.005;
const KEY_ACTIONS = { l: "left", r: "right", n: "hide", z: "undo", b: "back", s: "skip", delete: "clear" };

const getElement = (id) => document.getElementById(id);
const isComplete = (frame) => HANDS.every((hand) => hand in frame.marks);

/** Saves frames one request at a time. A frame that fails is retried with the next change. */
class MarkSaver {
  #unsaved = new Set();
  #saving = null;

  get hasUnsavedMarks() {
    return this.#unsaved.size > 0;
  }

  /** Queue any `frame`, and resolve once every queued frame has been tried. */
  saveFrame(frame) {
    if (frame) this.#unsaved.add(frame);
    return (this.#saving = Promise.resolve(this.#saving).then(() => this.#sendUnsaved()));
  }

  async #sendUnsaved() {
    let message = "";
    for (const frame of [...this.#unsaved]) {
      const { marks } = frame;
      getElement("save-status").textContent = "Saving…";
      try {
        await requestJson("PUT", `api/tips/${frame.id}`, marks);
        if (frame.marks === marks) this.#unsaved.delete(frame);
      } catch (error) {
        message = `The marks of ${frame.caption} are not saved. ${error.message}`;
      }
    }
    showMessage(getElement("save-error"), message);
    if (message || !this.hasUnsavedMarks) getElement("save-status").textContent = message ? "Not saved." : "Saved.";
  }
}

/** Return the index of the frame after the last one with both marks, among those of any `video`. */
function findStartIndex(frames, video) {
  const own = frames.filter((frame) => frame.video === video);
  const candidates = own.some((frame) => !isComplete(frame)) ? own : frames;
  const next = candidates[candidates.findLastIndex(isComplete) + 1] ?? candidates.find((frame) => !isComplete(frame));
  return frames.indexOf(next ?? frames.at(-1));
}

function startMarking(root, { frames, other_marked_count }) {
  const saver = new MarkSaver();
  const undoStack = [];
  const stage = new Stage(getElement("stage"), markPoint, () => {
    getElement("prompt").textContent = "This frame cannot be loaded. Skip it, or reload the page.";
  });
  let index, hand, advanceTimer, lastClick;

  /** Show a frame. The last has no current hand once complete, so a stray click changes nothing. */
  function showFrame(newIndex, newHand) {
    clearTimeout(advanceTimer);
    index = Math.min(Math.max(newIndex, 0), frames.length - 1);
    const unmarkedHand = HANDS.find((name) => !(name in frames[index].marks));
    hand = newHand ?? unmarkedHand ?? (index < frames.length - 1 ? "left" : null);
    renderPage();
  }

  function renderPage() {
    const frame = frames[index];
    const isLast = index === frames.length - 1;
    const markedCount = other_marked_count + frames.filter(isComplete).length;
    const hiddenHands = HANDS.filter((name) => frame.marks[name] === null);
    const finishedText = isLast ? "That was the last frame. Now fine-tune." : "Marked.";
    stage.showFrame(`tips/${frame.id}.jpg`, frame.marks);
    getElement("prompt").textContent = hand ? `Mark the ${hand} tip${hand in frame.marks ? " again" : ""}` : finishedText;
    getElement("position").textContent = `Frame ${index + 1} of ${frames.length}`;
    getElement("caption").textContent = frame.caption;
    getElement("hidden-tips").textContent = hiddenHands.length ? `Not visible: ${hiddenHands.join(" and ")}` : "";
    getElement("marked-count").textContent = `${markedCount} ${markedCount === 1 ? "frame" : "frames"} marked.`;
    const getButton = (action) => root.querySelector(`[data-action="${action}"]`);
    for (const name of HANDS) getButton(name).ariaPressed = name === hand;
    getButton("undo").disabled = !undoStack.length;
    getButton("clear").disabled = !Object.keys(frame.marks).length;
    getButton("back").disabled = index === 0;
    getButton("skip").disabled = isLast;
    getButton("skip").textContent = isComplete(frame) ? "Next" : "Skip";
  }

  function replaceMarks(marks) {
    undoStack.push({ index, hand, marks: frames[index].marks });
    frames[index].marks = marks;
    saver.saveFrame(frames[index]);
  }

  /** Mark the current hand at `point`, or as not visible if it is null, and go on to the next. */
  function markHand(point) {
    if (!hand || !stage.isReady) return;
    replaceMarks({ ...frames[index].marks, [hand]: point });
    if (hand === "left" || !isComplete(frames[index])) return showFrame(index, HANDS.find((name) => name !== hand));
    hand = null;
    renderPage();
    advanceTimer = setTimeout(() => showFrame(index + 1), ADVANCE_DELAY_MS);
  }

  function markPoint(point) {
    const distance = lastClick ? Math.hypot(point[0] - lastClick.point[0], point[1] - lastClick.point[1]) : 1;
    if (distance < DOUBLE_CLICK_DISTANCE && performance.now() - lastClick.time_ms < DOUBLE_CLICK_MS) return;
    lastClick = { point, time_ms: performance.now() };
    markHand(point);
  }

  const actions = {
    left: () => showFrame(index, "left"),
    right: () => showFrame(index, "right"),
    hide: () => markHand(null),
    back: () => showFrame(index - 1),
    skip: () => showFrame(index + 1),
    clear() {
      replaceMarks({});
      showFrame(index);
    },
    undo() {
      const previous = undoStack.pop();
      if (!previous) return;
      frames[previous.index].marks = previous.marks;
      saver.saveFrame(frames[previous.index]);
      showFrame(previous.index, previous.hand);
    },
  };

  root.addEventListener("click", ({ target }) => actions[target.closest("[data-action]")?.dataset.action]?.());
  document.addEventListener("keydown", (event) => {
    const action = KEY_ACTIONS[event.key.toLowerCase()];
    const isModified = event.altKey || ((event.ctrlKey || event.metaKey) && action !== "undo");
    if (!action || isModified || event.repeat) return;
    event.preventDefault();
    actions[action]();
    getElement("stage").focus({ preventScroll: true });
  });
  // A request such as Fine-tune reads tips.csv and reloads the page, so it waits for the marks.
  addEventListener(
    "click",
    async (event) => {
      const button = event.target.closest("[data-call]");
      if (!button || !saver.hasUnsavedMarks) return;
      event.stopPropagation();
      await saver.saveFrame();
      if (!saver.hasUnsavedMarks) button.click();
    },
    { capture: true },
  );
  addEventListener("beforeunload", (event) => saver.hasUnsavedMarks && event.preventDefault());

  root.hidden = false;
  showFrame(findStartIndex(frames, root.dataset.video));
  getElement("stage").focus({ preventScroll: true });
}

const root = getElement("marking");
try {
  if (root) startMarking(root, await requestJson("GET", "api/tips"));
} catch (error) {
  showMessage(getElement("error"), error.message);
}
