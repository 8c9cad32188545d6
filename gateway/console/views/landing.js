// The dialogs that move a session's work: merging it, pushing it, and bringing its base in.
import { path, post } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { Field, FileNames, Notice } from "../parts/basics.js";
import { ChecksBadge } from "../parts/checks.js";
import { Dialog } from "../parts/dialog.js";
import { Trouble } from "../parts/problems.js";

/** A renamed file is in `files` under both its names. */
export const changedFiles = (diff) => plural(diff.files.length - diff.renames.length, "file");

/** With those of the project's that have never run. */
export const checksOf = ({ checks, project_checks: names }) =>
  names.map((name) => checks.find((check) => check.name === name) ?? { name });

/** `diff` is the one that was reviewed, and nothing else is merged. `onUpdate` offers the way out of a conflict. */
export function Merge({ session, diff, onStale, onUpdate, onClose }) {
  const { base, dirty } = session.workspace;
  const [squash, setSquash] = useState(false);
  const explain = (problem) => html`<${Refusal} problem=${problem} base=${base} verb="merged" onUpdate=${onUpdate} />`;
  const submit = ({ commit }) => land(session, diff, "merge", { commit, squash }, onStale);
  return html`<${Dialog} title="Merge into ${base}" verb="Merge" explain=${explain} onSubmit=${submit} onClose=${onClose}>
    <p>This merges <${Reviewed} diff=${diff} />, and closes the session. If anything has changed since, nothing is merged.</p>
    <${Cautions} diff=${diff} />
    ${diff.commits.length > 0 &&
    html`<label class="check">
      <input type="checkbox" checked=${squash} onChange=${(event) => setSquash(event.target.checked)} />Squash into one commit
    </label>`}
    ${(dirty || squash) && html`<${CommitMessage} session=${session} hint=${squash ? "For all of the session's work." : undefined} />`}
  <//>`;
}

export function Push({ session, diff, onStale, onPushed, onClose }) {
  const { base, branch, dirty } = session.workspace;
  const explain = (problem) => html`<${Refusal} problem=${problem} base=${base} verb="pushed" />`;
  const submit = (fields) => land(session, diff, "push", { commit: fields.commit, branch: fields.branch?.trim() }, onStale).then(onPushed);
  return html`<${Dialog} title="Push to a branch" verb="Push" explain=${explain} onSubmit=${submit} onClose=${onClose}>
    <p>This pushes <${Reviewed} diff=${diff} />, to the project's remote. The session stays open, and a later push adds to the branch.</p>
    <${Cautions} diff=${diff} />
    <${Field} label="Branch">
      <input name="branch" defaultValue=${session.pushed?.branch} placeholder=${session.pushed?.branch ?? branch} autocapitalize="off" spellcheck=${false} />
    <//>
    ${dirty && html`<${CommitMessage} session=${session} />`}
  <//>`;
}

/** `onUpdated` gets the session as it is afterwards. */
export function Update({ session, onUpdated, onClose }) {
  const { base } = session.workspace;
  const submit = async () => onUpdated(await post(path`sessions/${session.id}/update`));
  return html`<${Dialog} title="Update this session" verb="Update" onSubmit=${submit} onClose=${onClose}>
    <p>This brings the newest commits of ${session.base ?? base} into the session's files. Any conflicts are marked there, for the agent to resolve. You can undo it.</p>
  <//>`;
}

function land(session, diff, verb, fields, onStale) {
  // An update that was resolved to the session's own files leaves nothing dirty, and still needs its commit.
  const commit = fields.commit ?? (fields.squash ? undefined : `Merge ${session.workspace.base}`);
  return post(path`sessions/${session.id}/${verb}`, { ...fields, commit, revision: diff.revision }).catch((problem) => {
    if (problem.code === "STALE_REVISION") onStale?.();
    throw problem;
  });
}

function Reviewed({ diff }) {
  return html`revision <code>${diff.revision.slice(0, 10)}</code>, with the ${changedFiles(diff)} shown here`;
}

function CommitMessage({ session, hint = "For the files that the agent has not committed." }) {
  return html`<${Field} label="Commit message" hint=${hint}>
    <textarea name="commit" rows="2" required defaultValue=${session.title ?? ""} />
  <//>`;
}

function Cautions({ diff }) {
  const checks = checksOf(diff);
  return html`${checks.length > 0 && html`<p><${ChecksBadge} checks=${checks} /></p>`}<${Surprises} diff=${diff} />`;
}

/** What a person would not expect of this work. */
export function Surprises({ diff }) {
  const named = (files, words) => files.length > 0 && html`<${Notice}><p>${words}</p><${FileNames} files=${files} /><//>`;
  return html`${named(diff.outside_files, "The preset did not expect these files to change:")}
  ${named(diff.left_out, "These repositories inside it have changes that no diff, merge or push takes. Commit and push them there:")}`;
}

function Refusal({ problem, base, verb, onUpdate }) {
  const said = (cause, advice) =>
    html`<div class="notice bad" role="alert">
      <p><strong>Nothing was ${verb}. ${cause}</strong></p>
      ${problem.files.length > 0 && html`<${FileNames} files=${problem.files} />`}
      ${advice}
    </div>`;
  switch (problem.code) {
    case "MERGE_CONFLICT":
      return problem.checkout
        ? said(
            `The checkout of ${base} has uncommitted changes to these files:`,
            html`<p>Commit or stash them in <code>${problem.checkout}</code>, or move them aside. Then merge again.</p>`,
          )
        : said(
            `These files conflict with ${base}:`,
            html`<p>Update the session, have the agent resolve the conflicts, and merge again.</p>
              ${onUpdate && html`<button type="button" onClick=${onUpdate}>Update…</button>`}`,
          );
    case "STALE_REVISION":
      return said("The files have changed since you loaded them.", html`<p>Load the new changes, and review them.</p>`);
    case "CHECKS_FAILED":
      return said("The project takes only work that has passed its checks.", html`<p>Choose Run checks in the review, and have the agent fix any that fail.</p>`);
    default:
      return html`<${Trouble} problem=${problem} />`;
  }
}
