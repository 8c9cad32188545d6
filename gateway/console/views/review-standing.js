// Where a session's work stands: its checks, its conflicts, its last update and its last push.
import { get, path, post, taskRoute } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { useAction, useResource } from "../lib/hooks.js";
import { html, useEffect, useState } from "../lib/html.js";
import { taskLink } from "../lib/router.js";
import { Ago, FileNames, Notice } from "../parts/basics.js";
import { Checks } from "../parts/checks.js";
import { Output } from "../parts/payloads.js";
import { Trouble } from "../parts/problems.js";
import { checksOf } from "./landing.js";
import { useTelling } from "./review-comments.js";

const FOLLOW_MS = 700;

/** A task, asked for until it has ended. */
function useFollowed(id, caller) {
  const [ended, setEnded] = useState(null);
  const load = async () => (id && ended?.id !== id ? get(taskRoute(id, caller)) : null);
  const { data } = useResource(load, [id], { every: id && ended?.id !== id ? FOLLOW_MS : 0 });
  useEffect(() => void (data?.ended_at && setEnded(data)), [data]);
  return id && ended?.id === id ? ended : null;
}

export function SessionChecks({ session, diff, busy, onChange }) {
  const [started, setStarted] = useState(null);
  const start = useAction(async () => setStarted((await post(path`sessions/${session.id}/check`)).id));
  const ended = useFollowed(started, session.caller);
  useEffect(() => void (started && onChange()), [started, ended]);
  const [checks, running] = [checksOf(diff), start.busy || Boolean(started && !ended)];
  if (!checks.length) return null;
  const run = () => !running && !busy && start.run();
  return html`<section class="section">
    <header class="section-head">
      <div class="grow">
        <h2>Checks</h2>
        ${diff.require_checks && html`<small>This revision must pass them before a merge or a push.</small>`}
      </div>
      <button aria-disabled=${running || busy} onClick=${run}>${running ? "Running checks…" : "Run checks"}</button>
    </header>
    <${Trouble} problem=${start.problem ?? (ended?.checks.length ? null : ended?.error)} />
    <${Checks} checks=${checks} caller=${session.caller} />
  </section>`;
}

export function Conflicts({ session, delegates, canWrite, busy }) {
  const { conflicts } = session.workspace;
  const tell = useTelling(session, delegates);
  const ask = useAction(() => tell("Resolve the conflicts."));
  if (!conflicts.length) return null;
  return html`<${Notice}>
      <p><strong>Resolve the conflicts in ${plural(conflicts.length, "file")} before you merge or push.</strong></p>
      <${FileNames} files=${conflicts} />
      ${canWrite && html`<button disabled=${busy || ask.busy} onClick=${ask.run}>Ask the agent to resolve them</button>`}
    <//>
    <${Trouble} problem=${ask.problem} />`;
}

/** `before` and `after` are the session on either side of an update. */
export function Updated({ before, after, onUndone }) {
  const undo = useAction(() => post(path`sessions/${after.id}/revert`, { task: after.last_reset }).then(onUndone));
  const from = after.base ?? after.workspace.base;
  if (after.last_reset === before.last_reset) return html`<div class="notice good" role="status">It already has all of ${from}.</div>`;
  return html`<div class="notice good with-action" role="status">
      <p class="grow">Updated from ${from}.</p>
      <button disabled=${undo.busy} onClick=${undo.run}>Undo the update</button>
    </div>
    <${Trouble} problem=${undo.problem} />`;
}

export function Pushed({ session: { pushed, caller, workspace }, commits = [] }) {
  const hasMore = workspace?.dirty || commits.slice(0, 1).some((newest) => !pushed.commit.startsWith(newest.split(" ")[0]));
  const after = useFollowed(pushed.after_push, caller);
  return html`<div class="notice plain stack pushed" role="status">
    <p>
      Pushed <code>${pushed.commit.slice(0, 10)}</code> to <strong>${pushed.remote}/${pushed.branch}</strong>, <${Ago} at=${pushed.at} />.${hasMore && " Its later changes are not pushed."}${" "}
      ${pushed.after_push && !after && html`The project's <a href=${taskLink(pushed.after_push, caller)}>follow-up command</a> is running.`}
    </p>
    ${after && (after.error ? html`<${Trouble} problem=${after.error} live=${false} />` : html`<${Output} task=${after} />`)}
  </div>`;
}
