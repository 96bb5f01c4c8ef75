import { bisectSegments, moveEdge } from "./segments.js";

const INITIAL_SPAN_S = 60;
const MIN_SPAN_S = 4;

/** A Timeline with zoom and draggable edges. `segments` holds the drawn part of `allSegments`. */
export class EditorTimeline extends Timeline {
  allSegments = [];
  #firstDrawnIndex = 0;
  #drawnInterval = [0, 0];

  /** `onSeek(time_s)` is called as the pointer moves, and `onDragEnd(segments)` on its release. */
  constructor(root, { duration_s, phases }, onSeek, onDragEnd) {
    const reserved = { background: { label: "No action" }, unlabelled: { label: "Unlabelled" } };
    super(root, { duration_s, phases: { ...reserved, ...Object.fromEntries(phases) }, segments: [] }, onSeek);
    Object.assign(this, { onSeek, onDragEnd });
    this.span_s = (INITIAL_SPAN_S * Math.min(root.clientWidth, 1000)) / 1000;
    this.multiplyZoom(1);
    root.addEventListener("scroll", () => {
      const [start_s, end_s] = this.#getVisibleInterval();
      if (start_s < this.#drawnInterval[0] || end_s > this.#drawnInterval[1]) this.drawSegments(this.allSegments);
    });
    new ResizeObserver(() => requestAnimationFrame(() => this.multiplyZoom(1))).observe(root);
    if (onDragEnd) root.addEventListener("pointerdown", (event) => this.#startDrag(event));
  }

  multiplyZoom(factor) {
    this.span_s = clampValue(this.span_s / factor, MIN_SPAN_S, this.duration_s);
    this.setZoom(this.duration_s / this.span_s);
    this.drawSegments(this.allSegments);
  }

  /** Draw only the segments near the viewport, so that an edit's cost is independent of duration. */
  drawSegments(segments) {
    const [start_s, end_s] = this.#getVisibleInterval();
    this.allSegments = segments;
    this.#drawnInterval = [start_s - this.span_s, end_s + this.span_s];
    const [first, last] = this.#drawnInterval.map((time_s) => bisectSegments(segments, time_s));
    this.#firstDrawnIndex = first;
    this.setSegments(segments.slice(first, last + 1));
    this.bars.forEach((bar, index) => {
      bar.classList.toggle("suggested", this.segments[index].suggested);
      if (this.onDragEnd) bar.append(createElement("span", "handle start_s"), createElement("span", "handle end_s"));
    });
    this.highlightSegment(this.findSegmentIndex(this.time_s));
  }

  #getVisibleInterval() {
    const { left, right } = this.root.getBoundingClientRect();
    return [this.getTimeAt(left), this.getTimeAt(right)];
  }

  #startDrag({ target, pointerId }) {
    if (!target.matches(".handle")) return;
    const index = this.#firstDrawnIndex + this.bars.indexOf(target.parentElement);
    const [edge, original] = [target.classList[1], this.allSegments];
    this.root.setPointerCapture(pointerId);
    const controller = new AbortController();
    const addListener = (type, listener) => this.root.addEventListener(type, listener, { signal: controller.signal });
    addListener("pointermove", ({ clientX }) => {
      const time_s = Math.round(this.getTimeAt(clientX) * 1000) / 1000;
      this.drawSegments(moveEdge(original, index, edge, time_s, this.duration_s));
      this.onSeek(this.allSegments[index][edge]);
    });
    addListener("lostpointercapture", () => {
      controller.abort();
      if (this.allSegments === original) this.onSeek(original[index][edge]);
      else this.onDragEnd(this.allSegments);
    });
  }
}
