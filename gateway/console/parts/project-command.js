// One of a project's own commands in a transcript: its setup, a check, or what follows a push.
import { fullSentence, printed, revealed } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Code, Fold } from "./basics.js";
import { Icon } from "./icons.js";

const SHOWN_CHARS = 50_000;
const TITLES = { setup: "Setting up the worktree", after_push: "After the push" };

export function ProjectCommand({ run: { name, command, output = "", isCheck, ended, problem }, isOver }) {
  const [status, icon] = !ended ? (isOver ? ["stopped", "ring"] : ["running", "clock"]) : problem ? ["failed", "cross"] : [isCheck ? "passed" : "done", "check"];
  const summary = html`<span class="status"><${Icon} name=${icon} /></span>
    <span class="grow clipped">${!isCheck && Object.hasOwn(TITLES, name) ? TITLES[name] : `Check: ${revealed(name)}`}</span>
    <small>${status}</small>`;
  const text = printed(output.slice(-SHOWN_CHARS));
  return html`<${Fold} kind="tool command" summary=${summary}>
    ${command && html`<${Code} value=${command} />`}
    ${text && html`<small>${output.length > SHOWN_CHARS ? "The end of its output" : "Output"}</small><${Code} value=${text} />`}
    ${problem && html`<p class="muted">${fullSentence(`it ${problem}`)}</p>`}
  <//>`;
}
