// What a session started from, and what was done to its files between turns.
import { get, path, taskRoute } from "../lib/api.js";
import { excerpt, revealed, sentence, titleOf } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { sessionLink } from "../lib/router.js";
import { Fold } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Markdown } from "../parts/markdown.js";
import { Input } from "../parts/payloads.js";

/** The parent may be gone, or another caller's. */
export function ParentLink({ parent }) {
  const { data, problem } = useResource(() => get(path`sessions/${parent.session}`), [parent.session]);
  return problem ? "a session that you cannot open" : html`<a href=${sessionLink(parent.session)}>${titleOf(data ?? { id: parent.session })}</a>`;
}

export function FrameNote({ frame: { frame, seed = [], summary_task }, session: { parent } }) {
  const isForkPoint = parent && (frame === 0 || summary_task);
  const told = !summary_task && seed.length > 0 && html`<div class="turn seed">${seed.map(seedMessage)}</div>`;
  if (isForkPoint) {
    return html`${told}<p class="divider"><span>Forked from <${ParentLink} parent=${parent} />${summary_task && ", with a summary"}</span></p>`;
  }
  return html`<p class="divider">A fresh context starts here</p>
    ${told && html`<${Fold} kind="thought" summary="What it was told">${told}<//>`}`;
}

function seedMessage({ role, text }) {
  if (role === "user") return html`<div class="said"><${Input} input=${text} /></div>`;
  return html`${role !== "assistant" && html`<small>${sentence(role)}</small>`}<${Markdown} text=${text} />`;
}

function Deed({ icon, children }) {
  return html`<div class="deed"><${Icon} name=${icon} />${children}</div>`;
}

/** A revert or an update. The last one can be undone. */
export function ResetNote({ kind, data, session, openDialog }) {
  const isRevert = kind === "reverted" && !data.undoes;
  const { data: task } = useResource(async () => isRevert && get(taskRoute(data.task, session.caller)), []);
  const what =
    kind === "updated"
      ? html`brought in the newest commits of <code>${revealed(data.from)}</code>`
      : isRevert
        ? `put the files back as they were before ${task ? `“${excerpt(task.input, 60)}”` : "an earlier step"}`
        : `undid ${data.undoes === "updated" ? "an update" : "a revert"}`;
  const canUndo = session.last_reset === data.id && session.state === "open" && session.workspace;
  return html`<${Deed} icon=${kind === "updated" ? "down" : "undo"}>
    <p>${data.by} ${what}. ${canUndo && html`<button class="link" onClick=${() => openDialog("Undo", { reset: data.id })}>Undo…</button>`}</p>
  <//>`;
}

export function PushNote({ by, remote, branch, commit }) {
  return html`<${Deed} icon="up"><p>${by} pushed <code>${commit.slice(0, 8)}</code> to <code>${revealed(`${remote}/${branch}`)}</code>.</p><//>`;
}
