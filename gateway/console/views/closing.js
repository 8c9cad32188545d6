// Ending a session: merging its work, or closing it.
import { get, path, post } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { Field, FileNames, Notice } from "../parts/basics.js";
import { Dialog } from "../parts/dialog.js";
import { Trouble } from "../parts/problems.js";

const WOULD_LOSE_WORK = ["DIRTY_WORKTREE", "UNMERGED_COMMITS"];

export function Merge({ session, diff, onStale, onClose }) {
  const { base, dirty } = session.workspace;
  const submit = ({ commit }) =>
    post(path`sessions/${session.id}/merge`, { commit, revision: diff.revision }).catch((problem) => {
      if (problem.code === "STALE_REVISION") onStale();
      throw problem;
    });
  return html`<${Dialog} title="Merge into ${base}" verb="Merge" onSubmit=${submit} onClose=${onClose}>
    <p>
      This merges revision <code>${diff.revision.slice(0, 10)}</code>, the ${plural(diff.files.length, "file")} shown here, and closes the session. If anything has changed since, nothing is merged.
    </p>
    ${diff.truncated && html`<${Notice}>The diff was too large to show whole, so you have not seen all of it.<//>`}
    ${diff.outside_files.length > 0 &&
    html`<${Notice}>The preset did not expect these files to change:<${FileNames} files=${diff.outside_files} /><//>`}
    ${dirty &&
    html`<${Field} label="Commit message" hint="For the files that the agent has not committed.">
      <textarea name="commit" rows="2" required defaultValue=${session.title ?? ""} />
    <//>`}
  <//>`;
}

/** It forces only once the person has been shown that work is at stake. */
export function Close({ session, onClose }) {
  const { branch, base } = session.workspace ?? {};
  const work = useResource(async () => (branch ? get(path`sessions/${session.id}/diff`) : { files: [], commits: [] }), []);
  const [refused, setRefused] = useState(false);
  const { files = [], commits = [] } = work.data ?? {};
  const force = refused || files.length + commits.length > 0;
  const submit = () =>
    post(path`sessions/${session.id}/close`, { force }).catch((problem) => {
      if (WOULD_LOSE_WORK.includes(problem.code)) setRefused(true);
      if (problem.code !== "NODE_AWAY") work.reload();
      throw problem;
    });
  return html`<${Dialog}
    title="Close this session?"
    verb=${force ? "Discard work and close" : "Close session"}
    danger=${force}
    disabled=${work.problem ? work.problem.code === "NODE_AWAY" : !work.data}
    onSubmit=${submit}
    onClose=${onClose}
  >
    <p>Its unfinished tasks are cancelled and its agent stops. The conversation stays, and you can resume it.</p>
    ${work.problem?.code === "NODE_AWAY" && html`<${Trouble} problem=${work.problem} />`}
    ${force &&
    html`<${Notice} tone="bad">
      <p><strong>Its work has not been merged into ${base}, and will be discarded.</strong></p>
      <${FileNames} files=${[...files, ...commits]} />
      <p>The worktree is removed. A copy stays under a recovery ref, which only git can bring back.</p>
    <//>`}
  <//>`;
}
