// Plays two attempts side by side, synchronized at the start of each stitch. Requires timeline.js.

/** One attempt's video and timeline. `intervals[i]` is `[start_s, end_s]` of stitch i + 1. */
class AttemptPlayer {
  constructor(root) {
    const data = JSON.parse(root.querySelector("script").textContent);
    this.intervals = data.stitch_intervals;
    this.video = root.querySelector("video");
    this.caption = root.querySelector(".now");
    this.timeline = new Timeline(root.querySelector(".timeline"), data, (time_s) =>
      selectStitch(this.intervals.findLastIndex(([start_s]) => start_s <= time_s)),
    );
  }

  hasFinishedStitch() {
    return this.video.ended || !(this.video.currentTime < this.intervals[stitchIndex]?.[1] - 0.03);
  }

  updateCaption() {
    const segment = this.timeline.segments[this.timeline.currentIndex];
    let text = segment ? this.timeline.formatSegmentName(segment) : "Between moves";
    if (this.hasFinishedStitch()) text = this.intervals[stitchIndex] ? "Waiting" : `No stitch ${stitchIndex + 1}`;
    this.caption.textContent = text;
  }
}

const players = [...document.querySelectorAll(".side")].map((root) => new AttemptPlayer(root));
const stitchCount = Math.max(...players.map((player) => player.intervals.length));
const rows = Array.from({ length: stitchCount }, (_, index) => createRow(index));
const haveBothFinished = () => players.every((player) => player.hasFinishedStitch());
let stitchIndex = 0;
let isPlaying = false;

function selectStitch(index) {
  stitchIndex = clampValue(index, 0, Math.max(stitchCount - 1, 0));
  for (const { video, intervals } of players) {
    if (intervals[stitchIndex]) video.currentTime = intervals[stitchIndex][0];
  }
  rows.forEach((row, rowIndex) => (row.ariaCurrent = rowIndex === stitchIndex));
  const label = stitchCount ? `Stitch ${stitchIndex + 1} of ${stitchCount}` : "No stitch was found";
  findElement("#stitch").textContent = label;
  setPlaying(isPlaying);
}

function setPlaying(shouldPlay) {
  isPlaying = shouldPlay;
  findButton("play").textContent = isPlaying ? "Pause" : "Play";
  for (const player of players) {
    if (isPlaying && !player.hasFinishedStitch()) startPlayback(player.video);
    else player.video.pause();
    player.updateCaption();
  }
}

/** Pause `player` at the end of the current stitch, and advance once both have reached it. */
function synchronizePlayer(player) {
  player.updateCaption();
  if (!isPlaying || !player.hasFinishedStitch()) return;
  player.video.pause();
  if (!haveBothFinished()) return;
  if (stitchIndex + 1 < stitchCount) selectStitch(stitchIndex + 1);
  else setPlaying(false);
}

/** Return the table row of one stitch: its duration in each attempt, and their difference. */
function createRow(index) {
  const [a_s, b_s] = players.map(({ intervals }) => intervals[index]?.[1] - intervals[index]?.[0]);
  const button = createElement("button", "plain", `Stitch ${index + 1}`);
  Object.assign(button.dataset, { action: "go", value: index });
  const texts = [a_s, b_s, Math.abs(b_s - a_s)].map((time_s) => (Number.isNaN(time_s) ? "–" : `${time_s.toFixed(1)} s`));
  if (b_s - a_s) texts[2] = (b_s > a_s ? "+" : "−") + texts[2];
  const row = createElement("tr", "");
  row.appendChild(createElement("th", "")).append(button);
  row.append(...texts.map((text) => createElement("td", "number", text)));
  return row;
}

/** The handler of each `data-action`. */
const handlers = {
  go: selectStitch,
  previous: () => selectStitch(stitchIndex - 1),
  next: () => selectStitch(stitchIndex + 1),
  slow: () => toggleSlowMotion(...players.map((player) => player.video)),
  play() {
    if (haveBothFinished()) selectStitch(0);
    setPlaying(!isPlaying && stitchCount > 0);
  },
};

findElement("#stitches tbody").append(...rows);
selectStitch(0);
for (const player of players) player.timeline.followVideo(player.video, () => synchronizePlayer(player));
bindActions(
  (action, value) => handlers[action](Number(value)),
  ({ key, ctrlKey, metaKey }) => !ctrlKey && !metaKey && PLAYER_SHORTCUTS[key.toLowerCase()],
);
