// Closing a session, with a look at any work that would be lost.
import { get, path, post } from "../lib/api.js";
import { useResource } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { FileNames, Notice } from "../parts/basics.js";
import { Dialog } from "../parts/dialog.js";
import { Trouble } from "../parts/problems.js";

const WOULD_LOSE_WORK = ["DIRTY_WORKTREE", "UNMERGED_COMMITS"];

/** It forces only once the person has been shown that work is at stake. */
export function Close({ session, onClose }) {
  const { branch, base, dirty } = session.workspace ?? {};
  const work = useResource(async () => (branch ? get(path`sessions/${session.id}/diff`) : { files: [], commits: [] }), []);
  const [refused, setRefused] = useState(false);
  const { files = [], commits = [] } = work.data ?? {};
  // Whether a push holds all of it is for the gateway to say.
  const force = refused || (files.length + commits.length > 0 && (dirty || !session.pushed));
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
