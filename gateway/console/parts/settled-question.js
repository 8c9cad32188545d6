// A closed question, as a transcript keeps it.
import { all, path, post } from "../lib/api.js";
import { joined, reachInWords, revealed } from "../lib/format.js";
import { useAction, useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { askedInWords, outcomeOf, valuesOf } from "../lib/questions.js";
import { Badge } from "./basics.js";
import { GuardedButton } from "./guarded-button.js";
import { Trouble } from "./problems.js";
import { ToolCall } from "./tool-call.js";

export function SettledQuestion({ question, call }) {
  const { tool_call: asked, answer, answered_by, reach, remembered, session } = question;
  const outcome = outcomeOf(question);
  const facts = joined(valuesOf(question), answered_by && `by ${answered_by}`, reachInWords(reach), answer?.text && `“${revealed(answer.text)}”`);
  if (!asked) {
    return html`<div class="settled"><${Badge} word=${outcome} /><p>${askedInWords(question)} <span class="muted">${facts}</span></p></div>`;
  }
  // What was asked stays as it was asked, whatever the agent calls it later.
  const { status, output, content = asked.content, subagent } = outcome === "allowed" ? (call ?? {}) : { status: "failed" };
  const shown = { ...asked, title: askedInWords(question), status: status ?? (asked.kind === "network" ? "completed" : "pending"), output, content, subagent };
  return html`<div class="settled with-call">
    <${ToolCall} call=${shown} verdict=${outcome} />
    ${facts && html`<small>${facts}${remembered && html`<${Approval} id=${question.id} session=${session} />`}</small>`}
  </div>`;
}

function Approval({ id, session }) {
  const route = path`sessions/${session}/approvals`;
  const held = useResource(async () => (await all(route)).some((approval) => approval.id === id), [id]);
  const withdraw = useAction(() => post(route + path`/${id}/withdraw`).finally(held.reload));
  if (held.data === false) return " · no longer allowed for this session";
  return html` · for this session
    <${GuardedButton} subject=${id} class="inline" disabled=${withdraw.busy} onClick=${withdraw.run}>Ask me again<//>
    <${Trouble} problem=${withdraw.problem} />`;
}
