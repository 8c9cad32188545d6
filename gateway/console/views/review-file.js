// One file of a review.
import { get, path as route } from "../lib/api.js";
import { isSameLine } from "../lib/comments.js";
import { plural, revealed } from "../lib/format.js";
import { useNearness, useResource } from "../lib/hooks.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../lib/html.js";
import { rowsIn, sectionsOf } from "../lib/patch.js";
import { Badge } from "../parts/basics.js";
import { DiffLines } from "../parts/diff.js";
import { Loaded } from "../parts/problems.js";
import { Download, isReadable, Reading } from "./artifacts.js";
import { Comment } from "./review-comments.js";

const LARGE_LINES = 500;
const LARGE_CHARS = 100_000;
const WHOLE_FILE = 1_000_000; // as lines of context
const LINE_EM = 1.39;
const SETTLE_MS = 2000;

export function Tally({ changes }) {
  const total = (name) => changes.reduce((sum, change) => sum + (change[name] ?? 0), 0).toLocaleString("en");
  return html`<span class="tally"><span class="plus">+${total("added")}</span> <span class="minus">−${total("removed")}</span></span>`;
}

/** `chosen` is new each time that the file is picked from the list. */
export function FileDiff({ file, source, isFirst, chosen, comments, edits }) {
  const [card, toggle] = [useRef(), useRef()];
  const lines = file.added + file.removed;
  const [open, setOpen] = useState(true);
  const [reading, setReading] = useState(false);
  const [wanted, setWanted] = useState(comments.length > 0 || !(lines > LARGE_LINES || file.section?.length > LARGE_CHARS));
  const isNear = useNearness(card, isFirst || Boolean(chosen));
  useLayoutEffect(() => {
    if (!chosen) return;
    setOpen(true);
    toggle.current.focus({ preventScroll: true });
    return keepInView(card.current);
  }, [chosen]);
  const fold = () => {
    card.current.scrollIntoView({ block: "nearest" }); // or a long file would take the reader's place with it
    setOpen(!open);
  };
  const show = () => {
    toggle.current.focus({ preventScroll: true });
    setWanted(true);
  };
  const exists = source.isLive && file.status !== "deleted";

  let body;
  if (!isNear) body = html`<div style=${{ height: `${(wanted ? lines + 6 : 5) * LINE_EM}em` }} />`;
  else if (reading) body = html`<${Reading} session=${source.session} name=${file.path} />`;
  else if (wanted) body = html`<${Changes} ...${{ file, source, comments, edits }} />`;
  else {
    body = html`<div class="large-file">
      <span class="muted">A large change, of ${plural(lines, "line")}.</span>
      <button type="button" onClick=${show}>Show it</button>
    </div>`;
  }
  return html`<div class="file" ref=${card}>
    <div class="file-head">
      <button type="button" class="quiet grow" ref=${toggle} aria-expanded=${open} onClick=${fold}>
        <span class="file-path">${file.from && `${revealed(file.from)} → `}${revealed(file.path)}</span>
      </button>
      ${isNear &&
      html`<div class="file-facts">
        ${lines > 0 && html`<${Tally} changes=${[file]} />`}
        <${Badge} word=${file.status} />
        ${exists && isReadable(file.path) && html`<button type="button" class="quiet" aria-pressed=${reading} onClick=${() => setReading(!reading)}>Read</button>`}
        ${exists && html`<${Download} session=${source.session} name=${file.path} />`}
      </div>`}
    </div>
    ${open && body}
  </div>`;
}

/** The files around it change their height as they are drawn, so it is held until they have, or until the reader moves. */
function keepInView(box) {
  const [watcher, over] = [new ResizeObserver(() => box.scrollIntoView()), new AbortController()];
  const letGo = () => {
    watcher.disconnect();
    over.abort();
  };
  for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, letGo, { signal: over.signal, passive: true });
  setTimeout(letGo, SETTLE_MS);
  watcher.observe(box.parentElement);
  return letGo;
}

/** Only of the revision that is being reviewed. */
async function fetchedRows({ session, task, revision, onStale }, file, context) {
  const diff = await get(route`sessions/${session}/diff`, { task, file: file.path, context }).catch((problem) =>
    problem.code === "NOT_FOUND" ? {} : Promise.reject(problem),
  );
  if (diff.revision !== revision) {
    onStale();
    throw new Error("The files have changed since you loaded them. Refresh to see this.");
  }
  const [section] = sectionsOf(diff);
  if (!section) throw new Error("This is too large to show. Read it with git, in the session's folder.");
  return rowsIn(section);
}

function Changes({ file, source, comments, edits }) {
  const own = useMemo(() => file.section && rowsIn(file.section), [file]);
  const props = { file, source, comments, edits };
  return own ? html`<${Lines} rows=${own} ...${props} />` : html`<${CutOff} ...${props} />`;
}

function CutOff(props) {
  const rows = useResource(() => fetchedRows(props.source, props.file), []);
  return html`<${Loaded} resource=${rows}>${(data) => html`<${Lines} rows=${data} ...${props} />`}<//>`;
}

function Lines({ rows, file, source, comments, edits }) {
  const kept = useRef({}).current;
  const whole = async () => (kept.whole ??= await fetchedRows(source, file, WHOLE_FILE));
  const onPick = (line, shown, extend) => {
    const last = extend && comments.find(({ id }) => id === kept.last);
    const ends = last ? [last.lines[0], last.lines.at(-1)].map((end) => shown.findIndex((one) => isSameLine(end, one))) : [-1];
    if (ends.includes(-1)) {
      kept.last = edits.add(file.path, [line]);
    } else {
      const places = [...ends, shown.indexOf(line)];
      edits.cover(last.id, shown.slice(Math.min(...places), Math.max(...places) + 1).filter((one) => "ending" in one));
    }
    kept.focus = kept.last;
  };
  const boxRef = (id) => (box) => {
    if (!box || kept.focus !== id) return;
    kept.focus = null;
    queueMicrotask(() => box.focus()); // once it is in the page
  };
  const backToLine = (event) => {
    let row = event.target.closest(".comment");
    while (!row.matches(".line")) row = row.previousElementSibling;
    row.querySelector("button").focus();
  };
  const below = (line) =>
    comments
      .filter(({ lines }) => isSameLine(lines.at(-1), line))
      .map((one) => html`<${Comment} key=${one.id} comment=${one} edits=${edits} boxRef=${boxRef(one.id)} onLeave=${backToLine} />`);
  const isPicked = (line) => comments.some(({ lines }) => lines.some((one) => isSameLine(one, line)));
  const shown = useMemo(() => (rows.length ? rows : [{ kind: "note", text: file.from ? "Renamed, and not changed." : "An empty file." }]), [rows]);
  return html`<${DiffLines} path=${file.path} rows=${shown} whole=${whole} numbered ...${edits && { onPick, isPicked, below }} />`;
}
