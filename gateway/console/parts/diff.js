// The lines of one file's diff: coloured, with what changed in each marked, and with nothing that differs left invisible.
import { asText, plural, revealed, spelledOut } from "../lib/format.js";
import { useAction } from "../lib/hooks.js";
import { html, useMemo, useState } from "../lib/html.js";
import { marksOf } from "../lib/marks.js";
import { compare, folded, isChange, unfolded } from "../lib/patch.js";
import { usePainter } from "../lib/syntax.js";
import { Icon } from "./icons.js";
import { Trouble } from "./problems.js";

const LINES_AT_ONCE = 1000;
const SIGNS = { added: "+", removed: "−" };
const ENDINGS = { "\r\n": "CRLF", "\n": "LF", "": "no newline" };
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20 };

/** An agent's edit. Its texts may be only a part of the file, so the lines have no numbers. */
export function Edit({ path, oldText, newText }) {
  const [old, fresh] = [asText(oldText), asText(newText)];
  const [lines, rows] = useMemo(() => {
    const all = compare(old, fresh);
    return [all, all.some(isChange) ? folded(all) : [{ kind: "note", text: "The text does not change." }]];
  }, [old, fresh]);
  return html`<div class="file">
    <div class="file-name">${revealed(path)}</div>
    <${DiffLines} path=${asText(path)} rows=${rows} whole=${() => lines} />
  </div>`;
}

/**
 * `whole` gives all of the file's lines, to fill a gap from. With `onPick` each line has a button, which calls it with that line,
 * all that are shown, and whether Shift was held. `below` gives what goes under a line.
 */
export function DiffLines({ path, rows: given, whole, numbered, onPick, isPicked, below }) {
  const [most, setMost] = useState(LINES_AT_ONCE);
  const [wider, setWider] = useState({});
  const rows = wider.of === given ? wider.rows : given;
  const unfold = useAction(async (gap) => setWider({ of: given, rows: unfolded(rows, gap, await whole()) }));
  const paint = usePainter(path);
  const shown = useMemo(() => rows.slice(0, most), [rows, most]);
  const texts = useMemo(() => textsOf(shown, paint, numbered), [shown, paint]);
  const first = shown.find(isChange);
  const digits = String(shown.reduce((largest, row) => Math.max(largest, row.before ?? 0, row.after ?? 0), 0)).length;

  const numbers = (line) => html`<span class="number" data-number=${line.before} /><span class="number" data-number=${line.after} />`;
  const gutter = (line) =>
    onPick
      ? html`<button
          type="button"
          class="gutter"
          tabindex=${line === first ? 0 : -1}
          aria-label="Comment on ${line.after ? `line ${line.after}` : `removed line ${line.before}`}"
          onClick=${(event) => onPick(line, shown, event.shiftKey)}
        >${numbers(line)}</button>`
      : html`<span class="gutter">${numbers(line)}</span>`;
  const row = (one, at) => {
    if (one.kind === "note") return html`<div key=${at} class="line note">${one.text}</div>`;
    if (one.kind === "gap") return html`<${Gap} key="gap ${one.id}" gap=${one} onClick=${() => unfold.run(one)} />`;
    const key = `${one.before} ${one.after}`;
    const line = html`<div key=${key} class="line ${one.kind} ${isPicked?.(one) ? "picked" : ""}">
      ${numbered && gutter(one)}<span class="sign">${SIGNS[one.kind]}</span>${texts[at]}
    </div>`;
    return [line, ...(below?.(one) ?? [])];
  };
  return html`<div class="diff" style=${{ "--digits": Math.max(2, digits) }} onKeyDown=${stepThroughLines}>
    <${Trouble} problem=${unfold.problem} />
    ${shown.flatMap(row)}
    ${rows.length > most &&
    html`<button type="button" class="centred" onClick=${() => setMost(most + 2 * LINES_AT_ONCE)}>
      Show more (${plural(rows.length - most, "line")} left)
    </button>`}
  </div>`;
}

function Gap({ gap: { from, to, heading }, onClick }) {
  return html`<button type="button" class="gap" onClick=${onClick}>
    <${Icon} name="unfold" /><span>${to === Infinity ? "Show what follows" : plural(to - from + 1, "unchanged line")}</span>
    ${heading && html`<code class="clipped">${revealed(heading)}</code>`}
  </button>`;
}

/** A file is one stop for Tab, and the arrows go from line to line. */
function stepThroughLines(event) {
  if (!(event.key in STEPS && event.target.matches("button.gutter"))) return;
  const all = [...event.currentTarget.querySelectorAll("button.gutter")];
  all[Math.min(all.length - 1, Math.max(0, all.indexOf(event.target) + STEPS[event.key]))].focus();
  event.preventDefault();
}

/** The space keeps a last "\r" from passing for half of a line's ending. */
const spelled = (text) => revealed(`${text} `).slice(0, -1).replaceAll("\ufeff", spelledOut);

function textsOf(given, paint, isWholeFile) {
  const rows = given.map((row) => ("ending" in row ? { ...row, text: spelled(row.text) } : row));
  const [marks, colours] = [marksOf(rows), paint ? coloursOf(rows, paint) : new Map()];
  const hasBothEndings = ["\n", "\r\n"].every((ending) => rows.some((row) => row.ending === ending));
  const notable = [hasBothEndings && "\r\n", isWholeFile && ""];
  return rows.map((line) => {
    if (!("ending" in line)) return null;
    const { other, ranges: marked = [] } = marks.get(line) ?? {};
    const trailing = isChange(line) ? [[line.text.trimEnd().length, line.text.length]] : [];
    const blanks = [...trailing, ...marked.filter(([from, to]) => !line.text.slice(from, to).trim())];
    const tellsEnding = other ? other.ending !== line.ending : isChange(line) && notable.includes(line.ending);
    return html`<span class="text">${pieces(line.text, colours.get(line) ?? [], marked, blanks)}</span>
      ${tellsEnding && html`<span class="ending">${ENDINGS[line.ending]}</span>`}`;
  });
}

/** Each hunk is read twice, as the old file has it and as the new one does. */
function coloursOf(rows, paint) {
  const [hunks, colours] = [[[]], new Map()];
  for (const row of rows) "ending" in row ? hunks.at(-1).push(row) : hunks.push([]);
  for (const hunk of hunks) {
    for (const absent of hunk.some(({ kind }) => kind === "removed") ? ["added", "removed"] : ["removed"]) {
      const side = hunk.filter(({ kind }) => kind !== absent);
      paint(side.map(({ text }) => text)).forEach((ranges, at) => colours.set(side[at], ranges));
    }
  }
  return colours;
}

/** The text, cut wherever one of these ranges starts or ends. */
function pieces(text, colours, marked, blanks) {
  const cuts = new Set([0, text.length, ...[...colours, ...marked, ...blanks].flatMap(([from, to]) => [from, to])]);
  const sorted = [...cuts].sort((one, other) => one - other);
  return sorted.slice(1).map((end, index) => {
    const start = sorted[index];
    const around = (ranges) => ranges.find(([from, to]) => from <= start && end <= to);
    const [piece, colour] = [text.slice(start, end), around(colours)?.[2]];
    const blank = around(blanks) && (piece.includes("\t") ? "blank tabbed" : "blank");
    const kind = blank || (colour && `syntax-${colour}`);
    if (around(marked)) return html`<mark class=${kind}>${piece}</mark>`;
    return kind ? html`<span class=${kind}>${piece}</span>` : piece;
  });
}
