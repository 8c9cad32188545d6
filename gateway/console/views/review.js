// A session's work. What is shown stays put until the person asks for more, and only that is merged.
import { get, list, path } from "../lib/api.js";
import { joined, plural, revealed, sentence } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html, useMemo, useState } from "../lib/html.js";
import { filesIn } from "../lib/patch.js";
import { Badge, Empty, FileNames, Fold, Notice, Section } from "../parts/basics.js";
import { DiffLines } from "../parts/diff.js";
import { Loaded } from "../parts/problems.js";
import { Artifacts } from "./artifacts.js";
import { Merge, Push } from "./landing.js";
import { KeptWork } from "../parts/kept-work.js";

const LINES_OPEN_AT_FIRST = 1500;

export function Review(props) {
  return html`<section class="scroller" aria-label="Review" tabindex="0">
    <div class="page wide"><${props.session.workspace ? Work : Ended} ...${props} /></div>
  </section>`;
}

function Ended({ session }) {
  const { merged_commit: commit } = session;
  return html`${commit
      ? html`<${Empty} icon="check" title="Merged">Its work is in ${session.project} as <code>${commit.slice(0, 10)}</code>. Resume the session to do more.<//>`
      : html`<${Empty} icon="sessions" title="Nothing to review">This session has no workspace now. ${session.project ? "Resume it to get a new one." : "Start one with a project to get a diff."}<//>`}
    <${KeptWork} ...${session} />`;
}

async function workOf(id, hasDiff) {
  const session = await get(path`sessions/${id}`);
  const [diff, proposals] = await Promise.all([
    hasDiff && get(path`sessions/${id}/diff`),
    list(path`sessions/${id}/changes`, {}, 1000),
  ]);
  return { session, diff, proposals: proposals.items };
}

function Work({ session, reload, openDialog }) {
  const work = useResource(() => workOf(session.id, Boolean(session.workspace.branch)), []);
  // The dialog keeps the work that it was opened on, even if a slow refresh lands behind it.
  const [merging, setMerging] = useState(null);
  const [pushing, setPushing] = useState(null);
  const [stale, setStale] = useState(null);
  const busy = session.activity === "busy" || session.activity === "waiting";
  const endMerge = () => {
    setMerging(null);
    setPushing(null);
    reload();
  };
  return html`<${Loaded} resource=${work}>
    ${({ session: seen, diff, proposals }) => {
      const hasWork = diff && diff.files.length + diff.commits.length > 0;
      const outdated = stale === work.data || session.head > seen.head;
      return html`<div class="card review-bar">
          <div class="grow">${diff ? html`<${Summary} diff=${diff} workspace=${seen.workspace} />` : "This session has a plain folder, with nothing to merge."}</div>
          <div class="buttons">
            <button onClick=${work.reload}>Refresh</button>
            ${session.state === "open" && html`<button onClick=${() => openDialog("Close")}>Close…</button>`}
            ${diff && html`<button disabled=${!hasWork || busy} onClick=${() => setPushing(work.data)}>Push…</button>`}
            ${diff && html`<button class="primary" disabled=${!hasWork || busy} onClick=${() => setMerging(work.data)}>Merge…</button>`}
          </div>
        </div>
        ${busy && html`<${Notice}>The agent is still at work. To merge, wait for its turn to end, or cancel it.<//>`}
        ${outdated && !busy &&
        html`<${Notice}><p>The session has moved on since this was loaded.</p><button onClick=${work.reload}>Load the new changes</button><//>`}
        ${diff?.warning && html`<${Notice}>${sentence(diff.warning)}<//>`}
        ${proposals.length > 0 && html`<${Section} title="Proposals"><ul class="card rows">${proposals.map(proposal)}</ul><//>`}
        ${diff && html`<${Changes} key=${diff.revision} diff=${diff} />`}
        <${Artifacts} key="${seen.head} ${diff?.revision}" session=${session.id} quietIfNone=${Boolean(diff)} />
        ${pushing && html`<${Push} session=${pushing.session} diff=${pushing.diff} onStale=${() => setStale(pushing)} onClose=${endMerge} />`}
        ${merging && html`<${Merge} session=${merging.session} diff=${merging.diff} onStale=${() => setStale(merging)} onClose=${endMerge} />`}`;
    }}
  <//>`;
}

function Tally({ changes }) {
  const total = (name) => changes.reduce((sum, change) => sum + (change[name] ?? 0), 0);
  return html`<span class="tally"><span class="plus">+${total("added")}</span> <span class="minus">−${total("removed")}</span></span>`;
}

function Summary({ diff, workspace }) {
  return html`<p><strong>${plural(diff.files.length - diff.renames.length, "file")} changed</strong> <${Tally} changes=${diff.changes} /></p>
    <small>Against ${workspace.base} · revision <code>${diff.revision.slice(0, 10)}</code></small>`;
}

function proposal({ id, title, metadata: { priority, dependencies }, problem }) {
  return html`<li>
    <div>
      <strong>${title}</strong>
      <span>${priority && html`<${Badge} word="${priority} priority" />`}</span>
      <small>${joined(id, dependencies.length > 0 && `needs ${dependencies.join(", ")}`)}</small>
      ${problem && html`<${Notice}>${sentence(problem)}<//>`}
    </div>
  </li>`;
}

function Changes({ diff }) {
  const files = useMemo(() => filesIn(diff.patch), [diff]);
  if (!diff.changes.length && !diff.commits.length) {
    return html`<${Empty} icon="check" title="No changes yet">Ask the agent for some in the conversation, then refresh.<//>`;
  }
  let room = LINES_OPEN_AT_FIRST;
  const sources = new Map(diff.renames.map(({ from, to }) => [to, from]));
  const moved = new Set(sources.values());
  const file = (change, index) => {
    const lines = files[index];
    const open = lines?.length <= room;
    if (open) room -= lines.length;
    const summary = html`<span class="file-path grow">${sources.has(change.path) && `${revealed(sources.get(change.path))} → `}${revealed(change.path)}</span>
      ${change.added === null ? html`<small>binary</small>` : html`<${Tally} changes=${[change]} />`}
      <${Badge} word=${sources.has(change.path) ? "renamed" : change.status} />`;
    return html`<${Fold} kind="file" open=${open} summary=${summary}>
      ${lines ? html`<${DiffLines} lines=${lines} numbered />` : html`<${Notice}>The diff was cut before this file.<//>`}
    <//>`;
  };
  return html`<${Section} title="Changes">
    ${diff.truncated && html`<${Notice}>This diff is too large to show whole. Read the rest with git, in the session's folder.<//>`}
    ${diff.outside_files.length > 0 &&
    html`<${Notice}>The preset did not expect these files to change:<${FileNames} files=${diff.outside_files} /><//>`}
    ${diff.commits.length > 0 &&
    html`<${Fold} summary=${plural(diff.commits.length, "commit")} open=${diff.commits.length < 6}>
      <ul>${diff.commits.map((commit) => html`<li><code>${revealed(commit)}</code></li>`)}</ul>
    <//>`}
    ${diff.changes.filter((change) => !moved.has(change.path)).map(file)}
  <//>`;
}
