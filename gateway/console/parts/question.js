// A question from an agent, in the inbox and in a transcript.
import { path, post } from "../lib/api.js";
import { asText, joined, reachInWords, revealed } from "../lib/format.js";
import { useAction, useClock, useShared } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Badge } from "./basics.js";
import { AnswerForm } from "./form.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { Trouble } from "./problems.js";
import { ToolDetail } from "./tool-call.js";

// An option is labelled by its kind, which is what it does; the agent's name for it could say anything.
const OPTION_LABELS = new Map([
  ["allow_once", "Allow once"],
  ["allow_always", "Always allow"],
  ["reject_once", "Deny"],
  ["reject_always", "Always deny"],
]);
const WISHES = new Map([
  ["execute", "wants to run a command"],
  ["edit", "wants to change a file"],
  ["delete", "wants to delete"],
  ["move", "wants to move a file"],
  ["read", "wants to read"],
  ["fetch", "wants to fetch"],
]);

export function OpenQuestion({ question, source, held }) {
  const { inbox } = useShared();
  const action = useAction((answer) => post(path`questions/${question.id}/answer`, answer).finally(inbox.reload));
  const permission = question.kind === "permission";
  const wish = permission ? (WISHES.get(question.tool_call?.kind) ?? "asks for permission") : "has a question";
  return html`<article class="card question stack" aria-label="${question.delegate} ${wish}">
    <header>
      <p class="grow"><strong>${question.delegate}</strong> ${wish}${source}</p>
      <${TimeLeft} until=${question.expires_at} />
    </header>
    ${permission
      ? html`<p class="ask">${revealed(question.text)}</p><${ToolDetail} call=${question.tool_call ?? {}} />`
      : html`<div class="ask"><${Markdown} text=${question.text} /></div>`}
    <${Trouble} problem=${action.problem} />
    <fieldset class="stack" disabled=${action.busy || held}>
      <${permission ? Options : AnswerForm} options=${question.options} schema=${question.schema} answer=${action.run} />
    </fieldset>
  </article>`;
}

function Options({ options, answer }) {
  const kinds = [...OPTION_LABELS.keys()];
  const rank = ({ kind }) => (OPTION_LABELS.has(kind) ? kinds.indexOf(kind) : kinds.length);
  const button = ({ id, name, kind, reach }) => {
    const label = OPTION_LABELS.get(kind) ?? (kind.startsWith("allow") ? "Allow" : "Deny");
    return html`<button class=${kind === "allow_once" ? "primary" : ""} onClick=${() => answer({ option: id })}>
      <span>
        ${label}${name.toLowerCase() !== label.toLowerCase() && html`<small>${revealed(name)}</small>`}
        ${reach && html`<small class="reach">Holds ${reachInWords(reach)}</small>`}
      </span>
    </button>`;
  };
  return html`<div class="buttons options">
    ${[...options].sort((one, other) => rank(one) - rank(other)).map(button)}
    ${!options.some(({ kind }) => kind.startsWith("reject")) &&
    html`<button onClick=${() => answer({ decision: "deny" })}>Deny</button>`}
  </div>`;
}

function TimeLeft({ until }) {
  const secs = Math.max(0, Math.round((Date.parse(until) - useClock(1000)) / 1000));
  const minutes = Math.floor(secs / 60);
  const left = minutes < 60 ? `${minutes}:${String(secs % 60).padStart(2, "0")}` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return html`<span class="badge ${secs < 60 ? "bad" : "warn"}" role="timer" title="With no answer by then, it is denied.">
    <${Icon} name="clock" />${left} left
  </span>`;
}

export function ClosedQuestion({ question: { kind, text, state, answer, answered_by, reach } }) {
  const outcome = answer?.decision === "deny" ? "denied" : kind === "permission" ? "allowed" : "answered";
  const values = Object.values(answer?.values ?? {}).flat().map(asText).join(", ");
  return html`<div class="settled">
    <${Badge} word=${state === "answered" ? outcome : state} />
    <p>${revealed(text)} <span class="muted">${joined(values, answered_by && `by ${answered_by}`, reachInWords(reach))}</span></p>
  </div>`;
}
