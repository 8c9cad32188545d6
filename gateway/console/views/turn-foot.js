// The line below a turn: how it stands, what it used, and what can be done from it.
import { post, taskRoute } from "../lib/api.js";
import { joined, usageLine } from "../lib/format.js";
import { useAction } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { reviewLink, taskLink } from "../lib/router.js";
import { GATEWAY } from "../lib/transcript.js";
import { Ago, Badge } from "../parts/basics.js";
import { GuardedButton } from "../parts/guarded-button.js";
import { Trouble } from "../parts/problems.js";
import { optionsLine } from "./composer-options.js";

export function TurnFoot({ turn, task, session, isAsking, isBehind, openDialog }) {
  const cancel = useAction(() => post(taskRoute(turn.task, session.caller, "/cancel")));
  const delegate = turn.delegate ?? task?.delegate;
  const { before, after } = task?.checkpoint ?? {};
  const hasChanges = after && after.tree !== before.tree;
  const hasRun = task?.ended_at && task.attempts.some(({ sent }) => sent);
  const canFork = hasRun && !isCommand(task) && (session.project ? after : !session.workspace);
  const canRevert = hasChanges && session.state === "open" && session.workspace;
  const action = (dialog, label) => html`<button class="link" onClick=${() => openDialog(dialog, { task })}>${label}</button>`;
  return html`<${Trouble} problem=${cancel.problem} />
    <div class="turn-foot">
      ${turn.state !== "completed" && !isAsking && html`<${Badge} word=${turn.state} />`}
      <span>${joined(delegate !== GATEWAY && delegate, optionsLine(task?.options), usageLine(task?.usage ?? turn.usage))}</span>
      <${Ago} at=${turn.at} />
      <span class="turn-actions">
        ${hasChanges && html`<a class="changes" href=${reviewLink(session.id, { task: turn.task })}>View changes</a>`}
        ${canRevert && action("Revert", "Revert…")}
        ${canFork && action("Fork", "Fork from here…")}
        ${isBehind && turn.state === "queued" &&
        html`<${GuardedButton} class="link" subject=${turn.task} disabled=${cancel.busy} onClick=${cancel.run}>Take back<//>`}
        <a href=${taskLink(turn.task, session.caller)}>Task details</a>
      </span>
    </div>`;
}

/** It only runs a project's commands, and nobody said anything. */
export const isCommand = (task) => task.delegate === GATEWAY && !task.candidates;
