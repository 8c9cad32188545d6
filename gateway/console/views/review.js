// A session's work, or one turn's. What is shown stays put until the person asks for more, and only that is merged or pushed.
import { all, get, list, path } from "../lib/api.js";
import { useComments } from "../lib/comments.js";
import { excerpt, joined, plural, revealed } from "../lib/format.js";
import { useResource, useShared } from "../lib/hooks.js";
import { html, useMemo, useRef, useState } from "../lib/html.js";
import { isWritable } from "../lib/recipient.js";
import { go, reviewLink, sessionLink } from "../lib/router.js";
import { Empty, Fold, Notice, Select } from "../parts/basics.js";
import { KeptWork } from "../parts/kept-work.js";
import { Loaded, Warning } from "../parts/problems.js";
import { Artifacts } from "./artifacts.js";
import { changedFiles, Merge, Push, Surprises, Update } from "./landing.js";
import { Proposals } from "./proposals.js";
import { PendingComments } from "./review-comments.js";
import { Tally } from "./review-file.js";
import { Files } from "./review-files.js";
import { Conflicts, Pushed, SessionChecks, Updated } from "./review-standing.js";

const LISTED_TURNS = 200;

const isBusy = ({ activity }) => activity === "busy" || activity === "waiting";

export function Review(props) {
  const { session, query } = props;
  let View = session.workspace ? Folder : Nothing;
  if (session.project && (session.workspace || query.task || session.merged_commit || session.pushed)) View = Work;
  return html`<section class="scroller" aria-label="Review" tabindex="0">
    <div class="page review"><${View} key=${session.workspace?.path} ...${props} /></div>
  </section>`;
}

function Nothing({ session }) {
  return html`<${Empty} icon="sessions" title="Nothing to review">
      This session has no workspace now. ${session.project ? "Resume it to get a new one." : "Start one with a project to get a diff."}
    <//>
    <${KeptWork} ...${session} />`;
}

/** The head of its log when it was last at rest. */
function useRestingHead(session) {
  const head = useRef(session.head);
  if (!isBusy(session)) head.current = session.head;
  return head.current;
}

function Folder({ session, openDialog }) {
  const [refreshes, setRefreshes] = useState(0);
  const version = `${refreshes} ${useRestingHead(session)}`;
  const proposals = useResource(() => all(path`sessions/${session.id}/changes`), [version]);
  return html`<div class="card review-bar">
      <div class="grow">This session has a plain folder, with nothing to merge.</div>
      <div class="buttons">
        <button onClick=${() => setRefreshes(refreshes + 1)}>Refresh</button>
        ${session.state === "open" && html`<button onClick=${() => openDialog("Close")}>Close…</button>`}
      </div>
    </div>
    <${Proposals} session=${session} proposals=${proposals.data ?? []} version=${version} />
    <${Artifacts} session=${session.id} version=${version} />`;
}

/** It looks again whenever the session has come to rest, and takes another revision only on `refresh`. */
function useWork(session, task) {
  const [refreshes, setRefreshes] = useState(0);
  const route = path`sessions/${session.id}`;
  const load = async () => {
    const [diff, now, proposals] = await Promise.all([
      get(`${route}/diff`, { task }),
      get(route),
      session.workspace && !task ? all(`${route}/changes`) : [],
    ]);
    return { diff, session: now, proposals, task, refreshes };
  };
  const latest = useResource(load, [task, refreshes, useRestingHead(session)]);
  const [shown, { data }] = [useRef(), latest];
  const isWanted = (old) => old?.task !== data.task || old?.refreshes !== data.refreshes || old.diff.revision === data.diff.revision;
  if (data && isWanted(shown.current)) shown.current = data;
  return {
    ...latest,
    data: shown.current?.task === task ? shown.current : null,
    isOutdated: shown.current !== data,
    refresh: () => setRefreshes((count) => count + 1),
  };
}

function Work(props) {
  const { session, delegates, query } = props;
  const work = useWork(session, query.task);
  const [comments, edits] = useComments(session.id);
  const canWrite = isWritable(session, useShared().me) && Boolean(session.workspace);
  const [diff, isAllOpenWork] = [work.data?.diff, Boolean(session.workspace) && !query.task];
  const source = useMemo(
    () => ({ session: session.id, task: query.task, revision: diff?.revision, isLive: isAllOpenWork, onStale: work.reload }),
    [query.task, diff?.revision],
  );
  const changes = () =>
    html`${work.isOutdated &&
      html`<div class="notice warn with-action" role="status">
        <p class="grow">The files have changed since this was loaded.</p>
        <button onClick=${work.refresh}>Load the new changes</button>
      </div>`}
      ${diff.warning && html`<${Warning} message=${diff.warning} />`}
      <${Surprises} diff=${diff} />
      ${isAllOpenWork && html`<${SessionChecks} session=${session} diff=${diff} busy=${isBusy(session)} onChange=${props.reload} />`}
      <${Proposals} session=${session} proposals=${work.data.proposals} version=${diff.revision} />`;
  return html`${!session.workspace && html`<${Ended} session=${session} />`}
    ${diff && (isAllOpenWork ? html`<${Actions} ...${props} work=${work} canWrite=${canWrite} />` : html`<${Excerpt} ...${props} work=${work} />`)}
    <${Loaded} resource=${work}>${changes}<//>
    <section class="section">
      <header class="section-head"><h2 class="grow">Changes</h2><${Turns} session=${session} task=${query.task} /></header>
      ${diff && html`<${Changes} key=${query.task} ...${{ diff, source, comments }} edits=${canWrite && edits} />`}
    </section>
    ${canWrite && html`<${PendingComments} ...${{ session, delegates, comments, edits }} />`}`;
}

function Ended({ session }) {
  const { merged_commit: commit, project } = session;
  return html`<div class="notice ${commit ? "good" : "plain"}">
      <h2>${commit ? "Merged" : "Closed"}</h2>
      <p>${commit && html`Its work is in ${project} as <code>${commit.slice(0, 10)}</code>.`} Resume the session to do more.</p>
    </div>
    ${session.pushed && html`<${Pushed} session=${session} />`}
    <${KeptWork} ...${session} />`;
}

function Summary({ diff, children }) {
  return html`<div class="grow">
    <p><strong>${changedFiles(diff)} changed</strong> <${Tally} changes=${diff.changes} /></p>
    <small>${children}</small>
  </div>`;
}

/** The bar above what cannot be merged as it is: one turn, or work that has left. */
function Excerpt({ session, query: { task }, work }) {
  return html`<div class="card review-bar">
    <${Summary} diff=${work.data.diff}>${task ? "By one turn alone" : `As it was ${session.merged_commit ? "merged" : "pushed"}`}<//>
    ${task &&
    html`<div class="buttons">
      <button onClick=${work.refresh}>Refresh</button>
      <a class="button" href=${reviewLink(session.id)}>Review all changes</a>
    </div>`}
  </div>`;
}

function Actions({ session, delegates, work, canWrite, reload, openDialog }) {
  // A dialog keeps the work that it was opened on, even if a slow refresh lands behind it.
  const [dialog, setDialog] = useState(null);
  const [update, setUpdate] = useState(null);
  const { diff } = work.data;
  const { base, conflicts, warning } = session.workspace;
  const busy = isBusy(session);
  const canLand = diff.files.length + diff.commits.length > 0 && !busy && !conflicts.length;
  const open = (View) => () => setDialog({ View, session: work.data.session, diff });
  const onClose = () => {
    setDialog(null);
    reload();
  };
  const renew = () => {
    reload();
    work.refresh();
  };
  const onUpdated = (after) => {
    setUpdate({ before: session, after });
    renew();
  };
  const onUndone = () => {
    setUpdate(null);
    renew();
  };
  const handlers = { onClose, onUpdated, onPushed: renew, onStale: work.reload, onUpdate: open(Update) };
  return html`<div class="card review-bar">
      <${Summary} diff=${diff}>
        ${joined(base && `Against ${base}`, diff.behind > 0 && `${plural(diff.behind, "commit")} behind`, `revision ${diff.revision.slice(0, 10)}`)}
      <//>
      <div class="buttons">
        <button onClick=${renew}>Refresh</button>
        <button disabled=${busy || conflicts.length > 0} onClick=${open(Update)}>Update…</button>
        ${session.state === "open" && html`<button onClick=${() => openDialog("Close")}>Close…</button>`}
        <button disabled=${!canLand} onClick=${open(Push)}>Push…</button>
        <button class="primary" disabled=${!canLand || !base} onClick=${open(Merge)}>Merge…</button>
      </div>
    </div>
    ${busy && html`<${Notice}>The session is still at work. To merge or push, wait for it, or cancel it in the <a href=${sessionLink(session.id)}>conversation</a>.<//>`}
    ${warning && html`<${Warning} message=${warning} />`}
    ${/* An undo would take any later turn's work with it. */ update?.after.head >= session.head && html`<${Updated} ...${update} onUndone=${onUndone} />`}
    <${Conflicts} ...${{ session, delegates, canWrite, busy }} />
    ${work.data.session.pushed && html`<${Pushed} session=${work.data.session} commits=${diff.commits} />`}
    ${dialog && html`<${dialog.View} session=${dialog.session} diff=${dialog.diff} ...${handlers} />`}`;
}

/** The choice between all of the work and one turn's. */
function Turns({ session, task }) {
  const load = () => list("tasks", { session: session.id, caller: session.caller }, LISTED_TURNS);
  const { items = [] } = useResource(load, [useRestingHead(session)]).data ?? {};
  const turns = items.filter(({ id, checkpoint: ends }) => id === task || (ends && ends.before.tree !== ends.after?.tree));
  if (!turns.length && !task) return null;
  const choices = turns.reverse().map(({ id, input }) => [id, `Turn: ${excerpt(input, 60)}`]);
  if (task && !turns.some(({ id }) => id === task)) choices.push([task, "One turn"]);
  const onChoice = (id) => go(reviewLink(session.id, { task: id }));
  return html`<${Select} aria-label="Changes of" value=${task} choices=${[["", "All turns"], ...choices]} onChoice=${onChoice} />`;
}

function Changes({ diff, source, comments, edits }) {
  const { changes, commits } = diff;
  if (!changes.length && !commits.length) {
    return source.isLive
      ? html`<${Empty} icon="check" title="No changes yet">Ask the agent for some in the conversation.<//>`
      : html`<${Empty} icon="check" title="No changes">No file was changed.<//>`;
  }
  return html`${commits.length > 0 &&
    html`<${Fold} summary=${plural(commits.length, "commit")} open=${commits.length < 6}>
      <ul class="commits">${commits.map((commit) => html`<li><code>${revealed(commit)}</code></li>`)}</ul>
    <//>`}
    ${edits && changes.length > 0 && html`<small>Choose a line's number to comment on it.</small>`}
    ${changes.length > 0 && html`<${Files} ...${{ diff, source, comments, edits }} />`}`;
}
