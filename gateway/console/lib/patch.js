// Reading git's patches, and comparing two texts, into lines of {kind, text, before, after}.

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const ROUTINE_HEADER = /^(index |--- |\+\+\+ |(new|deleted) file mode 100644$)/;

/** The lines of each file, in the order of the diff's `changes`. */
export function filesIn(patch) {
  const files = [];
  let header, inHunk, before, after;
  // Only "\n" ends a line: a file's own "\r" must not be able to start a header.
  for (const line of patch.replace(/\n$/, "").split("\n")) {
    const [lines, hunk, text] = [files.at(-1), HUNK.exec(line), line.slice(1)];
    if (line.startsWith("diff --git ")) {
      if (line !== header) files.push([]); // a file that becomes a link has two sections
      [header, inHunk] = [line, false];
    } else if (hunk) {
      [inHunk, before, after] = [true, Number(hunk[1]), Number(hunk[2])];
      lines.push({ kind: "note", text: line });
    } else if (inHunk && line[0] === "+") lines.push({ kind: "added", text, after: after++ });
    else if (inHunk && line[0] === "-") lines.push({ kind: "removed", text, before: before++ });
    else if (inHunk && line[0] === " ") lines.push({ kind: "same", text, before: before++, after: after++ });
    else if (!ROUTINE_HEADER.test(line)) lines?.push({ kind: "note", text: line });
  }
  return files;
}

const CONTEXT_LINES = 3;

/** One hunk, from the first line that differs to the last. */
export function compare(oldText, newText) {
  const [old, fresh] = [oldText, newText].map((text) => (text ? text.replace(/\n$/, "").split("\n") : []));
  const shorter = Math.min(old.length, fresh.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === fresh[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === fresh.at(-1 - end)) end++;
  const marked = (kind, lines) => lines.map((text) => ({ kind, text }));
  return [
    ...marked("same", old.slice(Math.max(0, start - CONTEXT_LINES), start)),
    ...marked("removed", old.slice(start, old.length - end)),
    ...marked("added", fresh.slice(start, fresh.length - end)),
    ...marked("same", old.slice(old.length - end).slice(0, CONTEXT_LINES)),
  ];
}
