"use strict";

// The timeline and playback controls that the report, the editor and the comparison share.

const SLOW_PLAYBACK_RATE = 0.4;
const PLAYER_SHORTCUTS = { " ": ["play"], arrowleft: ["previous"], arrowright: ["next"], s: ["slow"] };
const findElement = (selector) => document.querySelector(selector);
const findButton = (action) => findElement(`[data-action=${action}]`);
const clampValue = (value, min, max) => Math.min(Math.max(value, min), max);

/** Format `time_s` to a tenth of a second: 1:23.5, or 1:02:03.0. */
function formatTimestamp(time_s) {
  const tenths = Math.round(time_s * 10);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const seconds = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${seconds}`;
}

/** Return a new element. `text` is never parsed as HTML. */
function createElement(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** Return the bytes that `text` encodes. */
function decodeBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/** Play `video`, ignoring the AbortError that a pause before the first frame causes. */
function startPlayback(video) {
  video.play().catch((error) => {
    if (error.name !== "AbortError") throw error;
  });
}

function toggleSlowMotion(...videos) {
  const isSlow = videos[0].playbackRate === 1;
  for (const video of videos) video.playbackRate = isSlow ? SLOW_PLAYBACK_RATE : 1;
  findButton("slow").ariaPressed = isSlow;
}

/** Keep the play button's text synchronized with `video`, and make a click on `video` press it. */
function bindPlayButton(video) {
  const button = findButton("play");
  video.onplay = video.onpause = () => (button.textContent = video.paused ? "Play" : "Pause");
  video.onclick = () => button.click();
}

/**
 * Call `runAction(action, value, isRepeat)` for each click on a button with `data-action`, and for each
 * key press that `getShortcut(event)` maps to `[action, value]` and the focused control does not use.
 */
function bindActions(runAction, getShortcut) {
  document.addEventListener("click", ({ target, detail: clickCount }) => {
    const button = target.closest("button[data-action]");
    if (clickCount) button?.blur(); // after a pointer click, Space and Enter are shortcuts again
    if (button) runAction(button.dataset.action, button.dataset.value);
  });
  document.addEventListener("keydown", (event) => {
    const { target, key, altKey } = event;
    const isTyping = target.closest("dialog[open], input:not([type=range]), select, textarea");
    const isActivating = (key === " " || key === "Enter") && target.matches("button, a, summary");
    const shortcut = key && !altKey && !isTyping && !isActivating && getShortcut(event);
    if (!shortcut) return;
    event.preventDefault();
    runAction(shortcut[0], shortcut[1], event.repeat);
  });
}

/** Draws phases, scores and stitches. If the segments do not fit, it scrolls with the playhead. */
class Timeline {
  static MIN_BAR_WIDTH_PX = 14;
  static MIN_LANE_WIDTH_PX_PER_S = 1;
  static MIN_TICK_SPACING_EM = 5.8;
  static PRINT_WIDTH_PX = 680;
  static TICK_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];

  /**
   * @param {HTMLElement} root An empty element of class "timeline".
   * @param {object} data `AssessmentView.timeline_data`, with `segments` in time order. Its optional
   *   `lanes` is an element to show under the bars, whose width spans `duration_s`.
   * @param {function(number, number)} [onClick] Receives the time, and its segment's index or -1.
   */
  constructor(root, { duration_s, phases, segments, stitch_intervals = [], lanes }, onClick) {
    Object.assign(this, { root, duration_s, phases, lanes, time_s: 0, zoom: null });
    this.track = root.appendChild(createElement("div", "track"));
    this.axis = createElement("div", "axis");
    this.playhead = Object.assign(createElement("div", "playhead"), { hidden: true });
    const prefix = stitch_intervals.length <= 5 ? "Stitch " : "";
    this.stitchLabels = stitch_intervals.map((interval, index) =>
      this.#positionElement(createElement("div", "stitch", prefix + (index + 1)), ...interval),
    );
    if (onClick) {
      Object.assign(root, { tabIndex: 0, role: "slider", ariaLabel: "Timeline" });
      Object.assign(root, { ariaValueMin: 0, ariaValueMax: duration_s, ariaValueNow: 0 });
      this.track.addEventListener("click", ({ clientX, target }) => {
        const time_s = this.getTimeAt(clientX);
        onClick(time_s, lanes?.contains(target) ? -1 : this.findSegmentIndex(time_s));
      });
    }
    this.setSegments(segments);
    new ResizeObserver(() => requestAnimationFrame(() => this.#updateLayout())).observe(root);
    window.addEventListener("beforeprint", () => this.#wrapForPrint());
    window.addEventListener("afterprint", () => {
      root.replaceChildren(this.track);
      root.style.removeProperty("--row-count");
      this.#updateLayout();
    });
  }

  /** Replace the drawn segments. `bars[i]` is then the element of `segments[i]`. */
  setSegments(segments) {
    this.segments = segments;
    this.bars = segments.map((segment) => this.#createBar(segment));
    this.currentIndex = -1;
    this.track.replaceChildren(this.axis, ...this.stitchLabels, ...this.bars, this.lanes ?? "", this.playhead);
    this.#updateLayout();
  }

  /** Make the track `zoom` times as wide as `root`. With null, the segment count sets the width. */
  setZoom(zoom) {
    this.zoom = zoom;
    this.#updateLayout();
    this.setTime(this.time_s);
  }

  /** Move the playhead, and return the index of the segment under it or -1. */
  setTime(time_s) {
    const index = this.findSegmentIndex(time_s);
    const x = (time_s / this.duration_s) * this.track.offsetWidth - this.root.scrollLeft;
    const width = this.root.clientWidth;
    if (x < 0 || x > 0.95 * width) this.root.scrollLeft += x - 0.2 * width;
    this.playhead.hidden = false;
    this.#positionElement(this.playhead, time_s);
    this.root.ariaValueNow = Math.round(time_s);
    if (!this.segments.length) this.root.ariaValueText = formatTimestamp(Math.round(time_s));
    this.time_s = time_s;
    if (index !== this.currentIndex) this.highlightSegment(index);
    return index;
  }

  highlightSegment(index) {
    this.bars[this.currentIndex]?.classList.remove("current");
    this.bars[index]?.classList.add("current");
    this.root.ariaValueText = index < 0 ? "Between moves" : this.bars[index].title;
    this.currentIndex = index;
  }

  /** Keep the playhead at the time of `video`, and call `onTime(time_s, index)` on each update. */
  followVideo(video, onTime = () => {}) {
    let requestId;
    const updatePlayhead = () => {
      cancelAnimationFrame(requestId);
      onTime(video.currentTime, this.setTime(video.currentTime));
      if (!video.paused) requestId = requestAnimationFrame(updatePlayhead);
    };
    for (const name of ["play", "seeking", "timeupdate"]) video.addEventListener(name, updatePlayhead);
    updatePlayhead();
  }

  /** Return the index of the segment that contains `time_s`, or -1. */
  findSegmentIndex(time_s) {
    const index = this.segments.findLastIndex((segment) => segment.start_s <= time_s + 1e-3);
    return time_s + 1e-3 < this.segments[index]?.end_s ? index : -1;
  }

  /** Return the time under a pointer's `clientX`. */
  getTimeAt(clientX) {
    const { left, width } = this.track.getBoundingClientRect();
    return clampValue((clientX - left) / width, 0, 1) * this.duration_s;
  }

  /** Return a segment's display name: "Driving, stitch 2". */
  formatSegmentName({ phase, stitch }) {
    return (this.phases[phase]?.label ?? phase) + (stitch ? `, stitch ${stitch}` : "");
  }

  #positionElement(node, start_s, end_s) {
    node.style.left = `${(100 * start_s) / this.duration_s}%`;
    if (end_s) node.style.width = `${(100 * (end_s - start_s)) / this.duration_s}%`;
    return node;
  }

  #createBar(segment) {
    const { start_s, end_s, phase, score } = segment;
    const { fill = phase === "unlabelled" ? phase : "", code = "" } = this.phases[phase] ?? {};
    const bar = createElement("div", `bar ${fill}`);
    bar.title = [this.formatSegmentName(segment), score, `from ${formatTimestamp(start_s)}`].filter(Boolean).join(", ");
    bar.append(createElement("span", code.length > 1 ? "code long" : "code", code));
    if (score) bar.append(createElement("span", `mark ${score}`));
    return this.#positionElement(bar, start_s, end_s);
  }

  #computeMinWidth() {
    const laneWidth_px = this.lanes ? this.duration_s * Timeline.MIN_LANE_WIDTH_PX_PER_S : 0;
    return Math.max(this.segments.length * Timeline.MIN_BAR_WIDTH_PX, laneWidth_px);
  }

  #updateLayout() {
    const width = this.root.clientWidth || 1;
    const requiredZoom = this.#computeMinWidth() / width;
    const zoom = Math.max(this.zoom ?? (requiredZoom > 1.3 ? 1.5 * requiredZoom : 1), 1);
    this.track.style.setProperty("--zoom", zoom);
    this.#updateAxis(width * zoom);
  }

  /** Paper cannot scroll, so continue a long track on further rows, each a shifted copy of it. */
  #wrapForPrint() {
    const rowCount = Math.ceil(this.#computeMinWidth() / Timeline.PRINT_WIDTH_PX) || 1;
    this.#updateAxis(rowCount * Timeline.PRINT_WIDTH_PX);
    const copies = Array.from({ length: rowCount - 1 }, (_, k) => {
      const copy = this.track.cloneNode(true);
      copy.style.marginLeft = `${-100 * (k + 1)}%`;
      return copy;
    });
    this.root.style.setProperty("--row-count", rowCount);
    this.root.replaceChildren(this.track, ...copies);
  }

  #updateAxis(trackWidth_px) {
    const spacing_px = Timeline.MIN_TICK_SPACING_EM * parseFloat(getComputedStyle(this.root).fontSize);
    const minStep_s = (this.duration_s * spacing_px) / trackWidth_px;
    const step_s = Timeline.TICK_STEPS_S.find((step) => step >= minStep_s) ?? minStep_s;
    const tickCount = Math.max(Math.ceil((this.duration_s - minStep_s / 2) / step_s), 1);
    if (step_s === this.step_s && tickCount === this.axis.childElementCount) return;
    this.step_s = step_s;
    const ticks = Array.from({ length: tickCount }, (_, k) =>
      this.#positionElement(createElement("div", "tick", formatTimestamp(k * step_s).slice(0, -2)), k * step_s),
    );
    this.axis.replaceChildren(...ticks);
  }
}
