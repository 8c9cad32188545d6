// A question from an agent, in the inbox and in a transcript.
import { get, path, post } from "../lib/api.js";
import { reachInWords, revealed, sentence } from "../lib/format.js";
import { useAction, useClock, useShared } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { askerOf, outcomeOf, valuesOf, wishOf } from "../lib/questions.js";
import { addressOf, commandOf } from "../lib/tool-calls.js";
import { Badge, Code } from "./basics.js";
import { AnswerForm } from "./form.js";
import { GuardedButton } from "./guarded-button.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { PermissionOptions } from "./permission.js";
import { Trouble } from "./problems.js";
import { SettledQuestion } from "./settled-question.js";
import { ToolDetail } from "./tool-call.js";

/**
 * A card while it is open. If it closes other than by an answer given here, the card stays, with its fate and all that was
 * typed, until it is dismissed. Then `onDone` is called, and it becomes a line. `call` is its tool call as that is by now.
 */
export function Question({ question: told, call, source, onDone }) {
  const { inbox } = useShared();
  const [learned, learn] = useState();
  const [isDone, setDone] = useState(told.state !== "open");
  const question = told.state === "open" ? (learned ?? told) : told;
  const route = path`questions/${told.id}`;
  const finish = () => {
    setDone(true);
    onDone?.();
  };
  const action = useAction(async (answer) => {
    try {
      learn(await post(`${route}/answer`, answer));
      finish();
    } catch (problem) {
      if (problem.code !== "QUESTION_CLOSED") throw problem;
      learn(await get(route));
    }
    inbox.reload();
  });
  if (isDone) return html`<${SettledQuestion} question=${question} call=${call} />`;
  // The log may tell of our own answer before the reply to it has come.
  const isClosed = question.state !== "open" && !action.busy;
  const Answering = question.kind === "permission" ? PermissionOptions : AnswerForm;
  return html`<article class="card question stack ${isClosed ? "closed" : ""}" aria-label="${askerOf(question)} ${wishOf(question)}">
    <header>
      <p class="grow"><strong>${askerOf(question)}</strong> ${wishOf(question)}${source}</p>
      ${isClosed ? html`<${Badge} word=${outcomeOf(question)} />` : html`<${TimeLeft} until=${question.expires_at} />`}
    </header>
    <${Asked} question=${question} />
    <${Answering} question=${question} answer=${action.run} busy=${action.busy} isClosed=${isClosed} />
    ${isClosed ? html`<${Fate} question=${question} onDismiss=${finish} />` : html`<${Trouble} problem=${action.problem} />`}
  </article>`;
}

function Asked({ question: { kind, text, tool_call: call, for_operator } }) {
  if (kind !== "permission") return html`<div class="ask"><${Markdown} text=${text} /></div>`;
  if (for_operator) {
    const [ask, ...file] = text.split("\n\n");
    return html`<p class="ask">${revealed(ask)}</p>${file.length > 0 && html`<${Code} value=${file.join("\n\n")} />`}`;
  }
  const isRepeated = addressOf(call) || commandOf(call).includes(text.replace(/^`|`$/g, ""));
  return html`${!isRepeated && html`<p class="ask">${revealed(text)}</p>`}<${ToolDetail} call=${call ?? {}} />`;
}

function TimeLeft({ until }) {
  const secs = Math.max(0, Math.round((Date.parse(until) - useClock(1000)) / 1000));
  const minutes = Math.floor(secs / 60);
  const left = minutes < 60 ? `${minutes}:${String(secs % 60).padStart(2, "0")}` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return html`<span class="badge ${secs < 60 ? "bad" : "warn"}" role="timer" title="With no answer by then, it is denied.">
    <${Icon} name="clock" />${left} left
  </span>`;
}

function Fate({ question, onDismiss }) {
  return html`<div class="notice warn fate">
    <p class="grow" role="alert">${fateOf(question, useShared().me)}</p>
    <${GuardedButton} subject=${question.id} onClick=${onDismiss}>Dismiss<//>
  </div>`;
}

function fateOf(question, me) {
  const { state, answer, answered_by: by, reach, remembered } = question;
  if (state === "expired") return "This expired before anyone answered, so it was denied.";
  if (state === "withdrawn") return "This was withdrawn, as the agent no longer waits for an answer.";
  const howFar = remembered ? "for this session" : reachInWords(reach);
  const said = revealed(answer.text) || valuesOf(question);
  const who = by === me.name ? `you (${by}) somewhere else` : by;
  return `${sentence(outcomeOf(question))} by ${who}${howFar ? `, ${howFar}` : ""}${said ? `: ${said}` : "."}`;
}
