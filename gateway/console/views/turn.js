// One turn of a transcript, and the notes between turns.
import { get, taskRoute } from "../lib/api.js";
import { asText, joined, objectsIn, percent } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html, useMemo } from "../lib/html.js";
import { oncePerRequest } from "../lib/questions.js";
import { sessionLink } from "../lib/router.js";
import { failureTitle } from "../lib/wording.js";
import { Fold, Notice } from "../parts/basics.js";
import { Candidates } from "../parts/candidates.js";
import { Checks } from "../parts/checks.js";
import { Icon } from "../parts/icons.js";
import { KeptWork } from "../parts/kept-work.js";
import { Markdown } from "../parts/markdown.js";
import { Attachment, Attachments, Input, Output } from "../parts/payloads.js";
import { Remark, Trouble, Warning } from "../parts/problems.js";
import { ProjectCommand } from "../parts/project-command.js";
import { Question } from "../parts/question.js";
import { ToolCall } from "../parts/tool-call.js";
import { optionsLine } from "./composer-options.js";
import { FrameNote, PushNote, ResetNote } from "./session-notes.js";
import { isCommand, TurnFoot } from "./turn-foot.js";

export function TurnView({ turn, session, isBehind, openDialog }) {
  const { caller } = session;
  // The log has neither a task's input nor an LDP delegate's output.
  const { data: task } = useResource(() => get(taskRoute(turn.task, caller)), [turn.ended, turn.waitsFor]);
  const body = useMemo(() => {
    const checks = task?.ended_at && !task.candidates ? task.checks : []; // a winner's are on its card
    const blocks = withoutRunsOf(checks, turn.blocks);
    const streamed = blocks.some(({ kind }) => kind === "text");
    const told = blocks.filter(({ kind }) => kind === "warning").map(({ message }) => message);
    const untold = task?.warnings?.filter((message) => !told.includes(message)) ?? [];
    return html`${task ? html`<${Asked} turn=${turn} task=${task} />` : html`<div class="said">…</div>`}
      ${turn.cut && html`<p class="divider">The start of this answer is not shown</p>`}
      ${shown(blocks, turn.task, caller, turn.ended)}
      ${task && turn.ended && !streamed && !isCommand(task) && html`<${Output} task=${task} />`}
      ${task && !blocks.some(({ kind }) => kind === "attachment") && html`<${Attachments} task=${task} />`}
      <${Checks} checks=${checks} caller=${caller} />
      ${task?.candidates && html`<${Candidates} task=${task} />`}
      ${untold.map((message) => html`<${Warning} message=${message} />`)}
      ${turn.state === "failed" && html`<${Trouble} problem=${turn.error} live=${false} />`}`;
  }, [turn, turn.lastSeq, task]);
  return html`<div class="turn" data-task=${turn.task}>
    ${body}<${TurnFoot} ...${{ turn, task, session, isBehind, openDialog }} isAsking=${Boolean(openQuestionIn(turn.blocks))} />
  </div>`;
}

/** The results of a turn's last checks take the place of their commands. */
function withoutRunsOf(checks, blocks) {
  const lastRound = blocks.findLastIndex(({ kind }) => kind === "repair");
  const isJudged = ({ kind, data }) => kind === "command" && data.isCheck && checks.some(({ name }) => name === data.name);
  return blocks.filter((block, index) => index < lastRound || !isJudged(block));
}

function Asked({ turn, task }) {
  if (turn.isSummary) return html`<p class="divider">A summary of the conversation so far</p>`;
  if (isCommand(task)) return task.skill === "check" && html`<p class="divider">The project's checks</p>`;
  const wasPutOff = task.steering?.delivery === "queued" && !task.steering.question;
  return html`${task.input !== "" && html`<div class="said"><${Input} input=${task.input} /></div>`}
    ${wasPutOff && html`<small class="aside">The agent could not take this during its turn, so it was queued</small>`}
    <div class="given"><${Attachments} task=${task} direction="input" /></div>`;
}

export function AfterworkView({ work, caller }) {
  return useMemo(
    () => work.blocks.length > 0 && html`<div class="turn afterwork"><p class="divider">After the turn</p>${shown(work.blocks, work.task, caller)}</div>`,
    [work, work.lastSeq],
  );
}

const openQuestionIn = (blocks) => blocks.find(({ kind, data }) => kind === "question" && data.state === "open");

function shown(blocks, task, caller, isOver) {
  return oncePerRequest(blocks).map((block) => html`<${Block} key=${block.seq} ...${{ block, task, caller, isOver }} />`);
}

function Block({ block, task, caller, isOver }) {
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
      return html`<${Question} question=${data} call=${block.call} />`;
    case "progress":
      return html`<p class="muted">${joined(asText(data.message), data.progress != null && percent(data.progress))}</p>`;
    case "steer":
      return html`<div class="said"><${Input} input=${block.text} /></div><small class="aside">Added during the turn</small>`;
    case "options_changed":
      return html`<p class="muted">The agent changed to ${optionsLine(block.options)}.</p>`;
    case "command":
      return html`<${ProjectCommand} run=${data} isOver=${isOver} />`;
    case "repair":
      return html`<${Fold} kind="thought" summary="The agent was asked to mend what failed (repair ${block.number})"><${Input} input=${block.message} /><//>`;
    case "warning":
      return html`<${Warning} message=${block.message} />`;
    case "task_requeued":
      if (block.error?.code === "UNSUPPORTED_INPUT" && !block.sent) return null; // a steer that was queued, as its message says
      return html`<${Notice}>${failureTitle(block.error.code)}, so the task was queued again. <${Remark} text=${block.error.message} /><//>`;
    case "child_task":
      if (block.tool === "candidate") return null;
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

export function SessionNote({ event: { kind, data }, session, openDialog }) {
  switch (kind) {
    case "frame":
      return html`<${FrameNote} frame=${data} session=${session} />`;
    case "reverted":
    case "updated":
      return html`<${ResetNote} ...${{ kind, data, session, openDialog }} />`;
    case "pushed":
      return html`<${PushNote} ...${data} />`;
    case "warning":
      return html`<${Warning} message=${data.message} />`;
    case "work_kept":
      return html`<${KeptWork} ...${data} />`;
    default:
      return html`<p class="divider">${kind === "session_closed" ? "Closed" : "Resumed"}</p>`;
  }
}
