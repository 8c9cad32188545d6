// One turn of a transcript, and the notes between turns.
import { get, taskRoute } from "../lib/api.js";
import { asText, joined, objectsIn, percent, sentence, usageLine } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html, useMemo } from "../lib/html.js";
import { sessionLink, taskLink } from "../lib/router.js";
import { Ago, Badge, Fold, Notice } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { KeptWork } from "../parts/kept-work.js";
import { Markdown } from "../parts/markdown.js";
import { Attachment, Attachments, Input, Output } from "../parts/payloads.js";
import { Trouble } from "../parts/problems.js";
import { ClosedQuestion, OpenQuestion } from "../parts/question.js";
import { ToolCall } from "../parts/tool-call.js";

export function TurnView({ turn, caller }) {
  // The log has neither a task's input nor an LDP delegate's output.
  const { data: task } = useResource(() => get(taskRoute(turn.task, caller)), [turn.ended, turn.waitsFor]);
  return useMemo(() => {
    const { blocks } = turn;
    const streamed = blocks.some(({ kind }) => kind === "text");
    const told = blocks.filter(({ kind }) => kind === "warning").map(({ message }) => message);
    const untold = task?.warnings?.filter((message) => !told.includes(message)) ?? [];
    const asked = openQuestionIn(blocks);
    return html`<div class="turn">
      <div class="said">${task ? html`<${Input} input=${task.input} />` : "…"}</div>
      ${task && html`<${Attachments} task=${task} direction="input" />`}
      ${turn.cut && html`<p class="divider">The start of this answer is not shown</p>`}
      ${shown(blocks, turn.task, caller)}
      ${task && turn.ended && !streamed && html`<${Output} task=${task} />`}
      ${task && !blocks.some(({ kind }) => kind === "attachment") && html`<${Attachments} task=${task} />`}
      ${untold.map((message) => html`<${Notice}>${sentence(message)}<//>`)}
      ${turn.state === "failed" && html`<${Trouble} problem=${turn.error} live=${false} />`}
      <div class="turn-foot">
        ${turn.state !== "completed" && !asked && html`<${Badge} word=${turn.state} />`}
        <span>${joined(turn.delegate ?? task?.delegate, usageLine(task?.usage ?? turn.usage))}</span>
        <${Ago} at=${turn.at} />
        <a href=${taskLink(turn.task, caller)}>Task details</a>
      </div>
    </div>`;
  }, [turn, turn.lastSeq, task]);
}

export function AfterworkView({ work, caller }) {
  return useMemo(
    () => work.blocks.length > 0 && html`<div class="turn afterwork"><p class="divider">After the turn</p>${shown(work.blocks, work.task, caller)}</div>`,
    [work, work.lastSeq],
  );
}

const openQuestionIn = (blocks) => blocks.find(({ kind, data }) => kind === "question" && data.state === "open");

/** An open question shows its tool call itself. */
function shown(blocks, task, caller) {
  const asked = openQuestionIn(blocks);
  return blocks
    .filter(({ kind, data }) => kind !== "tool_call" || data.id !== asked?.data.tool_call?.id)
    .map((block) => html`<${Block} key=${block.seq} ...${{ block, task, caller }} />`);
}

function Block({ block, task, caller }) {
  const { data } = block;
  switch (block.kind) {
    case "text":
      return html`<${Markdown} text=${block.text} />`;
    case "thought":
      return html`<${Fold} kind="thought" summary="Thoughts"><${Markdown} text=${block.text} /><//>`;
    case "subagent_text":
      return html`<${Fold} kind="thought" summary="What a subagent said"><${Markdown} text=${data.text} /><//>`;
    case "attachment":
      return html`<${Attachment} file=${block} ...${{ task, caller }} />`;
    case "tool_call":
      return html`<${ToolCall} call=${data} />`;
    case "plan":
      return html`<${Plan} entries=${objectsIn(data.entries)} />`;
    case "question":
      return html`<${data.state === "open" ? OpenQuestion : ClosedQuestion} question=${data} />`;
    case "progress":
      return html`<p class="muted">${joined(asText(data.message), data.progress != null && percent(data.progress))}</p>`;
    case "steer":
      return block.delivery === "joined" && html`<div class="said"><${Input} input=${block.text} /></div>`;
    case "warning":
      return html`<${Notice}>${sentence(block.message)}<//>`;
    case "task_requeued":
      return html`<${Notice}>This attempt ${block.sent ? "failed" : "did not start"}, so the task was queued again: ${block.error?.message}<//>`;
    case "child_task":
      if (block.tool !== "delegate") return html`<p class="muted">The agent goes on in a fresh context.</p>`;
      return html`<p class="muted">The agent handed on <a href=${sessionLink(block.session)}>a task of its own</a>.</p>`;
  }
}

const STEP_ICONS = new Map([["completed", "check"], ["in_progress", "clock"]]);

function Plan({ entries }) {
  const done = entries.filter(({ status }) => status === "completed").length;
  const step = ({ status = "pending", content }) =>
    html`<li>
      <span class="status" role="img" aria-label=${asText(status).replace("_", " ")}><${Icon} name=${STEP_ICONS.get(status) ?? "ring"} /></span>
      ${asText(content)}
    </li>`;
  return html`<${Fold} kind="plan" open summary=${html`<span class="grow">Plan</span><small>${done} of ${entries.length} done</small>`}>
    <ul>${entries.map(step)}</ul>
  <//>`;
}

export function SessionNote({ event: { kind, data } }) {
  switch (kind) {
    case "frame":
      return html`<p class="divider">A fresh context starts here</p>
        ${data.seed?.length > 0 && !data.summary_task &&
        html`<${Fold} kind="thought" summary="What it was told">
          ${data.seed.map(({ role, text }) => html`<small>${sentence(role)}</small><${Markdown} text=${text} />`)}
        <//>`}`;
    case "warning":
      return html`<${Notice}>${sentence(data.message)}<//>`;
    case "work_kept":
      return html`<${KeptWork} ...${data} />`;
    default:
      return html`<p class="divider">${kind === "session_closed" ? "Closed" : "Resumed"}</p>`;
  }
}
