// Finding what has changed within the lines of a diff.
import { diffArrays } from "../vendor/diff/diff/array.js";

const WORDS = /[\p{L}\p{N}\p{M}_]+|[^]/gu;
const MOST_EDITS = 80;
const MOST_CHARS = 10_000;
const LOOK_AHEAD = 4;
// Lines that share less than this are different lines, and marks would only be noise.
const ALIKE = 0.4;

/** For each line that replaces a like one, and for that one: the `other`, and the `ranges` of its text that differ. */
export function marksOf(rows) {
  const marks = new Map();
  for (let at = 0; at < rows.length; at++) {
    const [removed, added] = [[], []];
    while (rows[at]?.kind === "removed") removed.push(rows[at++]);
    while (rows[at]?.kind === "added") added.push(rows[at++]);
    let next = 0;
    removed.forEach((old, index) => {
      const spare = Math.max(0, added.length - next - (removed.length - index));
      const tries = added.slice(next, next + 1 + Math.min(spare, LOOK_AHEAD)).map((fresh) => ({ fresh, ...differences(old.text, fresh.text) }));
      const best = tries.reduce((one, other) => (other.shared > one.shared ? other : one), { shared: 0 });
      if (best.shared < ALIKE) {
        if (added.length - next >= removed.length - index) next++;
        return;
      }
      marks.set(old, { other: best.fresh, ranges: best.removed }).set(best.fresh, { other: old, ranges: best.added });
      next += tries.indexOf(best) + 1;
    });
  }
  return marks;
}

function differences(old, fresh) {
  const [one, other] = [old, fresh].map((text) => text.length <= MOST_CHARS && (text.match(WORDS) ?? []));
  const runs = one && other && diffArrays(one, other, { maxEditLength: MOST_EDITS });
  if (!runs) return { shared: 0 };
  const ink = (text) => text.replace(/\s/g, "").length;
  const side = (text, kind, otherKind) => {
    const ranges = [];
    let at = 0;
    for (const run of runs.filter((run) => !run[otherKind])) {
      const [from, to] = [at, (at += run.value.join("").length)];
      const last = ranges.at(-1);
      if (run[kind] && last && /^ ?$/.test(text.slice(last[1], from))) last[1] = to;
      else if (run[kind]) ranges.push([from, to]);
    }
    return ranges;
  };
  const kept = ink(runs.flatMap((run) => (run.added || run.removed ? [] : run.value)).join(""));
  const total = ink(old) + ink(fresh);
  return { shared: total ? (2 * kept) / total : 1, removed: side(old, "removed", "added"), added: side(fresh, "added", "removed") };
}
