// Reading git's patches, and comparing two texts, into the rows of a diff.
//
// A line is {kind, text, ending, before, after}: its kind is "same", "added" or "removed", and the last two are its numbers.
// A "gap" stands for the unchanged lines `from` one new number `to` another, or to the file's end. A "note" has only a text.
import { diffArrays } from "../vendor/diff/diff/array.js";

const CONTEXT_LINES = 3;
const UNFOLDED_LINES = 20;
const COMPARE_MS = 500;
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@ ?(.*)/;
const KINDS = { " ": "same", "+": "added", "-": "removed" };
const MODES = { 100644: "a regular file", 100755: "an executable file", 120000: "a symbolic link", 160000: "a submodule" };

export const isChange = ({ kind }) => kind === "added" || kind === "removed";

/** Each file's part of a diff's patch, in the order of its `changes`. One that was cut short is left out. */
export function sectionsOf({ patch, truncated }) {
  const sections = [];
  let last;
  // Only "\n" ends a line: a file's own "\r" must not be able to start a header.
  for (const part of `\n${patch.replace(/\n$/, "")}`.split("\ndiff --git ").slice(1)) {
    const [header] = part.split("\n", 1);
    if (header === last) sections[sections.length - 1] += `\ndiff --git ${part}`; // a file that becomes a link has two
    else sections.push(`diff --git ${part}`);
    last = header;
  }
  return truncated ? sections.slice(0, -1) : sections;
}

export function rowsIn(section) {
  const rows = [];
  let inHunk, before, after, oldMode;
  const note = (text) => rows.push({ kind: "note", text });
  for (const line of section.split("\n")) {
    const [hunk, kind] = [HUNK.exec(line), inHunk && KINDS[line[0]]];
    if (hunk) {
      const from = inHunk ? after : 1;
      [inHunk, before, after] = [true, Number(hunk[1]), Number(hunk[2])];
      if (after > from) rows.push({ ...gapOf(from, after - 1), heading: hunk[3] });
    } else if (kind) {
      rows.push(lineOf(kind, `${line.slice(1)}\n`, kind === "added" ? null : before++, kind === "removed" ? null : after++));
    } else if (inHunk && line[0] === "\\") {
      const last = rows.pop();
      rows.push(lineOf(last.kind, last.text + last.ending.slice(0, -1), last.before, last.after));
    } else {
      const [, which, mode] = /^(old|new|new file|deleted file) mode (\d+)$/.exec(line) ?? [];
      if (which === "old") oldMode = mode;
      else if (which === "new") note(`Changed from ${MODES[oldMode]} to ${MODES[mode]} (mode ${oldMode.slice(3)} → ${mode.slice(3)}).`);
      else if (mode && mode !== "100644") note(`${which === "new file" ? "Added as" : "It was"} ${MODES[mode]}.`);
      else if (line.startsWith("Binary files ")) note("A binary file, which has no lines to compare.");
      inHunk = false;
    }
  }
  const mayGoOn = inHunk && rows.at(-1).ending && rows.slice(-CONTEXT_LINES).every(({ kind }) => kind === "same");
  return mayGoOn ? [...rows, gapOf(after, Infinity)] : rows;
}

/** Its id stays the same while it is unfolded bit by bit. */
const gapOf = (from, to) => ({ kind: "gap", id: from, from, to });

function lineOf(kind, whole, before, after) {
  const ending = whole.endsWith("\r\n") ? "\r\n" : whole.endsWith("\n") ? "\n" : "";
  return { kind, text: whole.slice(0, whole.length - ending.length), ending, before, after };
}

/** Every line of both texts. */
export function compare(oldText, newText) {
  const [old, fresh] = [oldText, newText].map((text) => text.match(/[^\n]*\n|[^\n]+/g) ?? []);
  const runs = diffArrays(old, fresh, { timeout: COMPARE_MS }) ?? [{ removed: true, value: old }, { added: true, value: fresh }];
  let [before, after] = [1, 1];
  return runs.flatMap(({ added, removed, value }) =>
    value.map((text) => lineOf(added ? "added" : removed ? "removed" : "same", text, added ? null : before++, removed ? null : after++)),
  );
}

/** With gaps in place of the lines that are far from any change. */
export function folded(lines) {
  const rows = [];
  lines.forEach((line, at) => {
    if (lines.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some(isChange)) rows.push(line);
    else if (rows.at(-1)?.kind === "gap") rows.at(-1).to = line.after;
    else rows.push(gapOf(line.after, line.after));
  });
  return rows;
}

/** With a gap's lines taken from the `whole` file: all of a short one, and the ends of a long one. */
export function unfolded(rows, gap, whole) {
  const hidden = whole.filter(({ kind, after }) => kind === "same" && after >= gap.from && after <= gap.to);
  let shown = hidden;
  if (hidden.length > 3 * UNFOLDED_LINES) {
    const [start, end] = [gap.from === 1 ? 0 : UNFOLDED_LINES, gap.from > 1 && gap === rows.at(-1) ? 0 : UNFOLDED_LINES];
    const rest = hidden.slice(start, hidden.length - end);
    shown = [...hidden.slice(0, start), { ...gap, heading: null, from: rest[0].after, to: rest.at(-1).after }, ...hidden.slice(hidden.length - end)];
  }
  return rows.flatMap((row) => (row === gap ? shown : row));
}
