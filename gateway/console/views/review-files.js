// A diff's files: a list to find one by, beside their changes. Only what is near the screen is drawn.
import { plural, revealed } from "../lib/format.js";
import { html, useEffect, useMemo, useRef, useState } from "../lib/html.js";
import { sectionsOf } from "../lib/patch.js";
import { Fold } from "../parts/basics.js";
import { FileDiff, Tally } from "./review-file.js";

const FIRST_FILES = 30;
const FILES_A_FRAME = 100;
const LINES_AT_FIRST = 100;
const LETTERS = { added: "A", modified: "M", deleted: "D", renamed: "R" };

/** Each is its change, with its `section` of the patch if that was not cut off, and the name that it was renamed `from`. */
function filesOf(diff) {
  const [sections, sources] = [sectionsOf(diff), new Map(diff.renames.map(({ from, to }) => [to, from]))];
  const moved = new Set(sources.values());
  return diff.changes
    .filter(({ path }) => !moved.has(path))
    .map((change, index) => {
      const from = sources.get(change.path);
      const section = sections[index];
      // A section's header names both versions, so a file that a refresh has not changed stays as the reader left it.
      const key = section?.split("\n@@", 1)[0] ?? `${change.path} ${diff.revision}`;
      return { ...change, key, from, section, status: from ? "renamed" : change.status };
    });
}

/** `source` is {session, task, revision, isLive, onStale}. Without `edits` there is no commenting. */
export function Files({ diff, source, comments, edits }) {
  const files = useMemo(() => filesOf(diff), [diff.revision]);
  const [filter, setFilter] = useState("");
  const [count, setCount] = useState(FIRST_FILES);
  const [chosen, setChosen] = useState(null);
  const words = filter.trim().toLowerCase();
  const matching = useMemo(() => files.filter(({ path, from = "" }) => `${path}\n${from}`.toLowerCase().includes(words)), [files, words]);
  const shown = useMemo(() => matching.slice(0, count), [matching, count]);
  // An effect follows a paint, so the first files can be read while the rest are listed.
  useEffect(() => void (count < files.length && setCount(count + FILES_A_FRAME)), [count, files]);
  const list = useMemo(() => html`<${FileList} files=${shown} onChoice=${(file) => setChosen({ file })} />`, [shown]);

  let room = LINES_AT_FIRST;
  const one = (file) => {
    const isFirst = room > 0;
    room -= file.added + file.removed + 10;
    const own = comments.filter(({ path }) => path === file.path);
    return html`<${Steady} key=${file.key} ...${{ file, source, isFirst, edits }} comments=${own} chosen=${chosen?.file === file && chosen} />`;
  };
  return html`<div class="review-files">
    <nav class="file-list" aria-label="Files">
      <${Fold} summary=${plural(files.length, "file")} open=${matchMedia("(min-width: 1100px)").matches}>
        <input type="search" aria-label="Filter files" placeholder="Filter files" value=${filter} onInput=${(event) => setFilter(event.target.value)} />
        ${list}
      <//>
    </nav>
    <div class="stack">
      ${words && html`<p class="muted" role="status">${matching.length} of ${plural(files.length, "file")} match the filter.</p>`}
      ${shown.map(one)}
    </div>
  </div>`;
}

/** Typing a comment draws only its own file again. */
function Steady(props) {
  const { file, source, edits, comments, chosen } = props;
  return useMemo(() => html`<${FileDiff} ...${props} />`, [file, source, edits, chosen, JSON.stringify(comments)]);
}

function FileList({ files, onChoice }) {
  const rows = useRef(new WeakMap()).current;
  const row = (file) =>
    html`<li key=${file.path}>
      <button type="button" class="quiet" title=${revealed(file.path)} onClick=${() => onChoice(file)}>
        <span class="letter ${file.status}" role="img" aria-label=${file.status}>${LETTERS[file.status]}</span>
        <span class="grow clipped">${revealed(file.path.split("/").pop())}</span>
        ${file.added + file.removed > 0 && html`<${Tally} changes=${[file]} />`}
      </button>
    </li>`;
  const folders = Map.groupBy(files, ({ path }) => path.slice(0, path.lastIndexOf("/") + 1));
  return html`<div class="folders">
    ${[...folders].sort(([one], [other]) => Boolean(one) - Boolean(other)).map(
      ([folder, inside]) =>
        html`<div key=${folder}>
          ${folder && html`<small class="folder">${revealed(folder)}</small>`}
          <ul>${inside.map((file) => rows.get(file) ?? rows.set(file, row(file)).get(file))}</ul>
        </div>`,
    )}
  </div>`;
}
