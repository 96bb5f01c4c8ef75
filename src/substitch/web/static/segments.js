// The editor's operations. Each takes segments in time order and returns a new array without
// mutating its input, so that the undo history can keep references.

const BACKGROUND = "background";
export const UNLABELLED = "unlabelled";
const MIN_DURATION_S = 0.05;
const TOLERANCE_S = 0.002;

export const isAction = ({ phase }) => phase !== BACKGROUND && phase !== UNLABELLED;
const createSegment = (start_s, end_s, phase) => ({ start_s, end_s, phase, score: null, suggested: false });

/** Return the index of the first segment that ends after `time_s`, or `segments.length`. */
export function bisectSegments(segments, time_s) {
  let [low, high] = [0, segments.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (segments[middle].end_s > time_s + TOLERANCE_S) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Return the index of the segment that contains `time_s`, or -1. */
export function findSegmentIndex(segments, time_s) {
  const index = bisectSegments(segments, time_s);
  return segments[index]?.start_s <= time_s + TOLERANCE_S ? index : -1;
}

/** Return the index of the sub-stitch that contains `time_s` or ended within `maxDelay_s` before it, or -1. */
export function findRecentActionIndex(segments, time_s, maxDelay_s) {
  const index = segments.findLastIndex((segment) => isAction(segment) && segment.start_s <= time_s + TOLERANCE_S);
  return time_s <= segments[index]?.end_s + maxDelay_s ? index : -1;
}

/** Return whether `time_s`, in a gap, is within `margin_s` of a segment. Training reads that as background. */
export function isNearSegment(segments, time_s, margin_s) {
  const index = bisectSegments(segments, time_s);
  return time_s < segments[index - 1]?.end_s + margin_s || time_s >= segments[index]?.start_s - margin_s;
}

/** Start `phase` at `time_s`. It extends to the end of the segment or gap that contains `time_s`. */
export function startSegment(segments, time_s, phase, duration_s) {
  const index = bisectSegments(segments, time_s);
  const segment = segments[index];
  if (segment && time_s >= segment.start_s - MIN_DURATION_S) {
    if (time_s < segment.start_s + MIN_DURATION_S) return setPhase(segments, index, phase);
    if (time_s > segment.end_s - MIN_DURATION_S) return startSegment(segments, segment.end_s, phase, duration_s);
    return segments.toSpliced(index, 1, { ...segment, end_s: time_s }, createSegment(time_s, segment.end_s, phase));
  }
  const start_s = Math.max(time_s, segments[index - 1]?.end_s ?? 0);
  const end_s = segment?.start_s ?? duration_s;
  if (end_s - start_s < MIN_DURATION_S) return segments;
  return segments.toSpliced(index, 0, createSegment(start_s, end_s, phase));
}

/** Truncate the sub-stitch that contains `time_s`. Outside a sub-stitch, start explicit background. */
export function endSegment(segments, time_s, duration_s) {
  const index = findSegmentIndex(segments, time_s);
  if (segments[index]?.phase === BACKGROUND) return segments;
  if (index < 0 || !isAction(segments[index])) return startSegment(segments, time_s, BACKGROUND, duration_s);
  if (time_s < segments[index].start_s + MIN_DURATION_S) return segments;
  return segments.with(index, { ...segments[index], end_s: time_s });
}

/** Apply `changes` to a segment, and clear its `suggested` flag. */
export function reviewSegment(segments, index, changes = {}) {
  if (!segments[index]) return segments;
  const segment = { ...segments[index], ...changes, suggested: false };
  return segments.with(index, isAction(segment) ? segment : { ...segment, score: null });
}

/** Set a segment's phase. A suggested score was predicted for the old phase, so it is cleared. */
export function setPhase(segments, index, phase) {
  const isScoreStale = segments[index]?.suggested && segments[index].phase !== phase;
  return reviewSegment(segments, index, isScoreStale ? { phase, score: null } : { phase });
}

export const removeSegment = (segments, index) => (segments[index] ? segments.toSpliced(index, 1) : segments);

/** Move `edge` ("start_s" or "end_s") of a segment to `time_s`, with any adjacent segment's edge. */
export function moveEdge(segments, index, edge, time_s, duration_s) {
  const [direction, opposite] = edge === "start_s" ? [-1, "end_s"] : [1, "start_s"];
  const [segment, neighbour] = [segments[index], segments[index + direction]];
  const isAdjacent = neighbour && Math.abs(neighbour[opposite] - segment[edge]) < TOLERANCE_S;
  const inner_s = segment[opposite] + direction * MIN_DURATION_S;
  const gapLimit_s = neighbour?.[opposite] ?? (direction < 0 ? 0 : duration_s);
  const outer_s = isAdjacent ? neighbour[edge] - direction * MIN_DURATION_S : gapLimit_s;
  if ((outer_s - inner_s) * direction < 0) return segments;
  const edge_s = clampValue(time_s, Math.min(inner_s, outer_s), Math.max(inner_s, outer_s));
  const updated = segments.with(index, { ...segment, [edge]: edge_s });
  return isAdjacent ? updated.with(index + direction, { ...neighbour, [opposite]: edge_s }) : updated;
}

/** Move the edge that is nearest to `time_s` there. */
export function moveNearestEdge(segments, time_s, duration_s) {
  const index = bisectSegments(segments, time_s);
  const edges = [[index, "start_s"], [index, "end_s"], [index - 1, "end_s"]].filter(([i]) => segments[i]);
  const getDistance = ([i, edge]) => Math.abs(segments[i][edge] - time_s);
  const [nearest] = edges.sort((a, b) => getDistance(a) - getDistance(b));
  return nearest ? moveEdge(segments, ...nearest, time_s, duration_s) : segments;
}

/** Replace each run of suggestions, and the gaps around it, with one unlabelled segment. */
export function dropSuggestions(segments, duration_s) {
  const result = [];
  segments.forEach((segment, index) => {
    const next = segments[index + 1];
    if (!segment.suggested) result.push(segment);
    else if (!next?.suggested) result.push(createSegment(result.at(-1)?.end_s ?? 0, next?.start_s ?? duration_s, UNLABELLED));
  });
  return result;
}
