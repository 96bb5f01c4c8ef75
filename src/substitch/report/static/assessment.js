"use strict";

/** Bind the controls that play `video` by sub-stitch. Requires timeline.js. */
function bindPlayer(video, data) {
  const STEP_S = 0.1;
  const SKIP_S = 5; // the arrows' interval if there are no sub-stitches
  const shortcuts = { ...PLAYER_SHORTCUTS, ",": ["step", -1], ".": ["step", 1] };
  if (findButton("loop")) shortcuts.l = ["loop"];
  if (findButton("tips")) shortcuts.t = ["tips"];
  const { segments } = data;
  const scrubber = findElement(".player input[type=range]");
  const timeline = new Timeline(findElement(".timeline"), data, (time_s, index) =>
    seekTo(segments[index]?.start_s ?? time_s),
  );
  const findSegment = (time_s) => segments[timeline.findSegmentIndex(time_s)];
  let activeClip = null; // the segment that playback repeats if `isLooping`, or else stops after
  let isLooping = false;
  let displayedIndex;
  let openedButton = null; // the replay button that was pressed by keyboard, while it has the focus

  function seekTo(time_s) {
    activeClip = isLooping ? findSegment(time_s) : null;
    video.currentTime = time_s;
  }

  /** The handler of each `data-action`. */
  const handlers = {
    play() {
      if (!video.paused) return video.pause();
      if (!isLooping) activeClip = null;
      startPlayback(video);
    },
    replay(start_s) {
      openedButton = document.activeElement.closest("[data-action=replay]");
      seekTo(start_s);
      activeClip = findSegment(start_s);
      startPlayback(video);
      findElement(".player").scrollIntoView({ block: "nearest" });
    },
    previous() {
      if (!segments.length) return seekTo(Math.max(video.currentTime - SKIP_S, 0));
      // Just after a segment starts, go to the one before it, as a music player does.
      const before_s = video.currentTime - (video.paused ? 0.05 : 0.7);
      seekTo(segments.findLast((segment) => segment.start_s < before_s)?.start_s ?? 0);
    },
    next() {
      if (!segments.length) return seekTo(video.currentTime + SKIP_S);
      const next = segments.find((segment) => segment.start_s > video.currentTime + 0.01);
      if (next) seekTo(next.start_s);
    },
    step(direction) {
      video.pause();
      seekTo(Math.max(video.currentTime + direction * STEP_S, 0));
    },
    slow: () => toggleSlowMotion(video),
    loop() {
      findButton("loop").ariaPressed = isLooping = !isLooping;
      activeClip = isLooping ? findSegment(video.currentTime) : null;
    },
    tips() {
      findButton("tips").ariaPressed = !findElement(".overlay").toggleAttribute("hidden");
    },
  };

  function handleTimeUpdate(time_s, index) {
    if (isLooping) activeClip ??= segments[index];
    if (activeClip && (video.ended || (!video.paused && time_s >= activeClip.end_s - 0.03))) {
      return finishClip(activeClip);
    }
    scrubber.value = time_s;
    findElement(".player time").textContent = formatTimestamp(time_s);
    if (index !== displayedIndex) showSegment(segments[(displayedIndex = index)]);
  }

  function finishClip({ start_s, end_s }) {
    if (isLooping) {
      video.currentTime = start_s;
      return startPlayback(video);
    }
    video.pause();
    seekTo(Math.max(end_s - 0.05, start_s)); // stay inside the clip, so that Loop selects it
  }

  function showSegment(segment) {
    for (const cell of document.querySelectorAll(".move[data-start]")) {
      cell.classList.toggle("current", Number(cell.dataset.start) === segment?.start_s);
    }
    findElement(".now")?.replaceChildren(
      segment ? timeline.formatSegmentName(segment) : createElement("span", "muted", "No sub-stitch"),
      findElement(".move.current .score")?.cloneNode(true) ?? "",
    );
  }

  bindActions(
    (action, value) => handlers[action](Number(value)),
    ({ key, ctrlKey, metaKey }) => !ctrlKey && !metaKey && shortcuts[key.toLowerCase()],
  );
  // Once a moment is open, Space pauses and resumes it instead of pressing its button again.
  document.addEventListener("focusout", () => (openedButton = null));
  document.addEventListener("keydown", (event) => {
    if (event.key !== " " || event.target !== openedButton) return;
    event.preventDefault();
    if (!event.repeat) handlers.play();
  });
  bindPlayButton(video);
  scrubber.addEventListener("input", () => seekTo(scrubber.valueAsNumber));
  video.addEventListener("error", () => {
    findElement(".controls").before(createElement("p", "notice error", "This browser cannot play the video."));
  });
  timeline.followVideo(video, handleTimeUpdate);
  video.controls = findElement(".controls").hidden = false;
}

/** Convert a `data:` URL, in which seeking is slow, to a `blob:` URL. Return others unchanged. */
function createSeekableUrl(url) {
  if (!url.startsWith("data:")) return url;
  const bytes = decodeBase64(url.slice(url.indexOf(",") + 1));
  return URL.createObjectURL(new Blob([bytes], { type: "video/mp4" }));
}

/** Draw the frame at each canvas's `data-time`, so that the report need not embed any image. */
async function drawThumbnails(canvases, url) {
  const video = Object.assign(document.createElement("video"), { muted: true, preload: "auto", src: url });
  const waitForEvent = (type) => new Promise((resolve) => video.addEventListener(type, resolve, { once: true }));
  await waitForEvent("loadedmetadata");
  for (const canvas of canvases) {
    video.currentTime = Number(canvas.dataset.time);
    await waitForEvent("seeked");
    const width = Number(canvas.dataset.width ?? 256);
    Object.assign(canvas, { width, height: (width * video.videoHeight) / video.videoWidth });
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    context.drawImage(video, 0, 0, canvas.width, canvas.height);
    canvas.classList.add("drawn");
  }
}

/** Draw the packed tracks in `data`, and return the timeline's lanes. Requires tracks.js. */
function drawTracks(data, video, duration_s) {
  const tracks = HandTrack.unpackAll(data);
  const paths = findElement(".paths");
  paths.style.setProperty("--aspect-ratio", data.aspect_ratio);
  for (const track of tracks) {
    const { start, end } = paths.dataset;
    drawPath(paths.querySelector(`.${track.hand} .path`), track, Number(start), Number(end));
  }
  if (video) bindOverlay(findElement(".overlay"), video, tracks);
  return createSpeedLanes(tracks, duration_s);
}

// This event follows every deferred script, so tracks.js may come later in the page.
document.addEventListener("DOMContentLoaded", () => {
  if (!findElement(".assessment")) return;
  const data = JSON.parse(findElement(".timeline-data").textContent);
  const video = findElement(".player video");
  const tracksJson = findElement(".tracks-data")?.textContent;
  if (tracksJson) data.lanes = drawTracks(JSON.parse(tracksJson), video, data.duration_s);
  if (video) {
    Object.assign(video, { preload: "auto", src: createSeekableUrl(video.getAttribute("src")) });
    bindPlayer(video, data);
    drawThumbnails(document.querySelectorAll("canvas[data-time]"), video.src);
  } else {
    new Timeline(findElement(".timeline"), data);
  }
});
