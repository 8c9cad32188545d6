// One of a project's own commands in a transcript: its setup, a check, or what follows a push.
import { revealed, sentence } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Code, Fold } from "./basics.js";
import { Icon } from "./icons.js";

const SHOWN_CHARS = 50_000;
const TITLES = { setup: "Setting up the worktree", after_push: "After the push" };
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function ProjectCommand({ run: { name, command, output = "", isCheck, ended, problem }, isOver }) {
  const [status, icon] = !ended ? (isOver ? ["stopped", "ring"] : ["running", "clock"]) : problem ? ["failed", "cross"] : [isCheck ? "passed" : "done", "check"];
  const summary = html`<span class="status"><${Icon} name=${icon} /></span>
    <span class="grow clipped">${!isCheck && Object.hasOwn(TITLES, name) ? TITLES[name] : `Check: ${revealed(name)}`}</span>
    <small>${status}</small>`;
  const text = output.slice(-SHOWN_CHARS).replace(TERMINAL_CODES, "").replace(/^.*\r(?!$)/gm, "").trimEnd();
  return html`<${Fold} kind="tool command" summary=${summary}>
    ${command && html`<${Code} value=${command} />`}
    ${text && html`<small>${output.length > SHOWN_CHARS ? "The end of its output" : "Output"}</small><${Code} value=${text} />`}
    ${problem && html`<p class="muted">${sentence(`it ${problem}`)}.</p>`}
  <//>`;
}
