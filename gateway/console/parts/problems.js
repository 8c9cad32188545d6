// Saying what went wrong, and what to do next.
import { sentence } from "../lib/format.js";
import { isOutage } from "../lib/hooks.js";
import { html, useErrorBoundary } from "../lib/html.js";
import { FileNames } from "./basics.js";

const NEXT_STEPS = {
  UNREACHABLE: "Check that it is running, then try again.",
  UNAVAILABLE: "Try again in a moment.",
  RATE_LIMITED: "Wait a moment, then try again.",
  BUDGET_EXCEEDED: "The Usage page shows each daily budget, and when it resets.",
  NO_DELEGATE: "The Delegates page shows what is on offer.",
  SESSION_NOT_FOUND: "Check the link, or choose one under Sessions.",
  TASK_NOT_FOUND: "Check the link, or choose one under Tasks.",
  SESSION_EXPIRED: "Resume the session first.",
  SESSION_BUSY: "Wait for its turn to end, or cancel it.",
  QUESTION_CLOSED: "There is nothing more to do.",
  STALE_REVISION: "Nothing was merged. Load the new changes, and review them.",
  MERGE_CONFLICT: "Nothing was merged. Ask the agent to merge the base and resolve the conflicts, then review again.",
  NODE_AWAY: "Wait for the node to come back, or ask an operator to start it.",
  INVALID_CURSOR: "Reload the page.",
  INTERRUPTED: "Some of the work may be done, so check before you send it again.",
  AGENT_AUTH_REQUIRED: "Fix the agent's login or key on the gateway's host, then send it again.",
  AGENT_CONTEXT_FULL: "To go on in a fresh context here, choose Continue afresh under Actions.",
  AGENT_LIMIT_REACHED: "Wait for its allowance, or resume on another delegate.",
};

/** A refusal, or a task's error. */
export function Trouble({ problem, retry, live = true }) {
  if (!problem) return null;
  return html`<div class="notice bad" role=${live ? "alert" : null}>
    <p><strong>${sentence(problem.message)}</strong></p>
    ${problem.code === "MERGE_CONFLICT" && html`<${FileNames} files=${problem.files ?? []} />`}
    <p>${Object.hasOwn(NEXT_STEPS, problem.code) && `${NEXT_STEPS[problem.code]} `}<code>${problem.code}</code></p>
    ${retry && html`<button type="button" onClick=${retry}>Try again</button>`}
  </div>`;
}

/** Calls its child with the data. An outage leaves the last data in view, as the page's banner tells of it. */
export function Loaded({ resource: { data, problem, reload }, children }) {
  if (problem && !(data && isOutage(problem))) return html`<${Trouble} problem=${problem} retry=${reload} />`;
  return data ? children(data) : html`<p class="loading" role="status">Loading…</p>`;
}

/** Keeps one odd thing from an agent from taking the page with it. */
export function Contained({ children }) {
  const [fault] = useErrorBoundary((error) => console.error(error));
  if (!fault) return children;
  return html`<div class="notice bad">This part cannot be shown. The ldp-gateway command can print it with --json.</div>`;
}
