"use strict";

// Draws instrument tracks: over the video, over a still frame, and as speed lanes of a timeline.
// It only declares names, so it may load before or after timeline.js, whose helpers it calls.

const HANDS = ["left", "right"];

/** Return a new SVG element with `attributes`. */
function createSvgElement(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Return the SVG path data of a polyline through `points`, each an `[x, y]`. */
function formatPolyline(points) {
  return points.length ? `M${points.join(" ")}` : "";
}

/** One hand's samples. `_pack_samples` in report/tracks.py defines the bit layout. */
class HandTrack {
  static MAX_COORDINATE = 2047;
  static MAX_SPEED = 255;
  static STATES = ["tracked", "out-of-view", "lost"];

  /** Return the track of each of `HANDS` from `TracksView.data`. */
  static unpackAll({ samples, sample_rate_hz }) {
    return HANDS.map((hand) => new HandTrack(hand, decodeBase64(samples[hand]), sample_rate_hz));
  }

  constructor(hand, bytes, sample_rate_hz) {
    Object.assign(this, { hand, sample_rate_hz, words: new Uint32Array(bytes.buffer) });
    this.sampleCount = this.words.length;
  }

  /** Return one of `STATES`, or undefined if `index` is out of range. */
  getState(index) {
    return index in this.words ? HandTrack.STATES[this.words[index] >>> 30] : undefined;
  }

  /** Return `[x, y]`, each from 0 to `MAX_COORDINATE` across the frame. */
  getPoint(index) {
    const word = this.words[index];
    return [word & HandTrack.MAX_COORDINATE, (word >>> 11) & HandTrack.MAX_COORDINATE];
  }

  /** Return the speed, where `MAX_SPEED` is the top of the axis. */
  getSpeed(index) {
    return (this.words[index] >>> 22) & HandTrack.MAX_SPEED;
  }

  /** Return the points of the `duration_s` up to `time_s`, back to the last gap. Empty within a gap. */
  getTrail(time_s, duration_s) {
    const position = time_s * this.sample_rate_hz + 1e-3;
    const index = Math.floor(position);
    if (this.getState(index) !== "tracked") return [];
    const points = [];
    const first = position - duration_s * this.sample_rate_hz;
    for (let k = index; k >= first && this.getState(k) === "tracked"; k--) points.unshift(this.getPoint(k));
    const from = this.getPoint(index);
    const to = this.getState(index + 1) === "tracked" ? this.getPoint(index + 1) : from;
    return [...points, from.map((value, axis) => value + (to[axis] - value) * (position - index))];
  }

  /**
   * Yield the `state` and sample `indices` of each run of one state from `start` up to `end`. A run
   * over `maxLength` is split into parts that share one sample.
   */
  *findRuns(maxLength, start = 0, end = this.sampleCount) {
    let run;
    for (let index = start; index < end; index++) {
      const state = this.getState(index);
      if (state !== run?.state || run.indices.length === maxLength) {
        if (run) yield run;
        run = { state, indices: state === run?.state ? [index - 1] : [] };
      }
      run.indices.push(index);
    }
    if (run) yield run;
  }
}

/** Keep a marker and a trail for each of `tracks` in `svg`, which covers `video`'s element. */
function bindOverlay(svg, video, tracks) {
  const TRAIL_DURATION_S = 2;
  let frameTime_s = 0;

  function drawOverlay() {
    // The viewBox is the letterboxed frame in CSS pixels. Both are centred, so they coincide.
    const { videoWidth, videoHeight, clientWidth, clientHeight } = video;
    const scale = Math.min(clientWidth / videoWidth, clientHeight / videoHeight);
    if (!(scale > 0 && scale < Infinity)) return;
    const size_px = [videoWidth * scale, videoHeight * scale];
    const convertToPixels = (point) => point.map((value, axis) => (value * size_px[axis]) / HandTrack.MAX_COORDINATE);
    svg.setAttribute("viewBox", `0 0 ${size_px.join(" ")}`);
    for (const track of tracks) {
      const group = svg.querySelector(`.${track.hand}`);
      const points = track.getTrail(frameTime_s, TRAIL_DURATION_S).map(convertToPixels);
      group.toggleAttribute("hidden", !points.length);
      for (const path of group.querySelectorAll(".trail")) path.setAttribute("d", formatPolyline(points));
      if (points.length) group.querySelector(".tip").setAttribute("transform", `translate(${points.at(-1)})`);
    }
  }

  // `currentTime` is up to one frame ahead of the displayed frame, which is 0.4 s in a long video.
  function handleVideoFrame(_, { mediaTime }) {
    frameTime_s = mediaTime;
    drawOverlay();
    video.requestVideoFrameCallback(handleVideoFrame);
  }

  video.requestVideoFrameCallback(handleVideoFrame);
  new ResizeObserver(drawOverlay).observe(video);
}

/** Draw the path of `track` from `start_s` up to `end_s` in `svg`, which covers the frame. */
function drawPath(svg, track, start_s, end_s) {
  const PART_LENGTH = 25; // translucent parts accumulate, so a long path shows where the tip was most
  const [start, end] = [start_s, end_s].map((time_s) => Math.min(Math.ceil(time_s * track.sample_rate_hz), track.sampleCount));
  svg.setAttribute("viewBox", `0 0 ${HandTrack.MAX_COORDINATE} ${HandTrack.MAX_COORDINATE}`);
  svg.style.setProperty("--path-opacity", clampValue(Math.sqrt(120 / (end_s - start_s)), 0.1, 0.85));
  for (const { state, indices } of track.findRuns(PART_LENGTH, start, end)) {
    if (state !== "tracked") continue;
    svg.append(createSvgElement("path", { d: formatPolyline(indices.map((index) => track.getPoint(index))) }));
  }
}

/** Return the lanes for `Timeline`: each hand's speed, and its gaps, from 0 to `duration_s`. */
function createSpeedLanes(tracks, duration_s) {
  const PART_LENGTH = 500; // the browser skips the parts that are scrolled out of view
  const { MAX_SPEED } = HandTrack;
  const lanes = createElement("div", "lanes");
  for (const track of tracks) {
    const lane = lanes.appendChild(createElement("div", `lane ${track.hand}`));
    const viewBox = `0 0 ${duration_s * track.sample_rate_hz} ${MAX_SPEED}`;
    const svg = lane.appendChild(createSvgElement("svg", { viewBox, preserveAspectRatio: "none" }));
    for (const { state, indices } of track.findRuns(PART_LENGTH)) {
      const [start, end] = [indices[0], indices.at(-1) + 1];
      if (state === "tracked") {
        const points = indices.map((index) => [index, MAX_SPEED - track.getSpeed(index)]);
        const outline = [[start, MAX_SPEED], ...points, [end, points.at(-1)[1]], [end, MAX_SPEED]];
        svg.append(createSvgElement("path", { d: formatPolyline(outline) }));
      } else {
        const { style } = lane.appendChild(createElement("div", `gap ${state}`));
        const formatPercentage = (count) => `${(100 * count) / track.sample_rate_hz / duration_s}%`;
        Object.assign(style, { left: formatPercentage(start), width: formatPercentage(end - start) });
      }
    }
    lane.append(createElement("span", "lane-name", `${track.hand} hand`));
  }
  return lanes;
}
