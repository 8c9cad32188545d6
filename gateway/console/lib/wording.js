// What the gateway's codes and remarks mean to a person at the console.

const AGAIN = "Try again in a moment.";
const RELOAD = "Reload the page, and try again.";
const SEE_DELEGATES = "The Delegates page shows how it is doing.";
const FOR_OPERATOR = "An operator can put this right in the gateway's config.";
const CHECK_FIRST = "Some of the work may be done, so check before you send it again.";

// Each code has a `title` and what to do `next`. The gateway's own message stands between them, unless it would
// say `nothingMore` to someone who does not use the API. With no `title`, that message is plain enough to be one.

/** Why a request was turned down. */
export const REFUSALS = {
  UNREACHABLE: { next: "Check that it is running, then try again." },
  UNAUTHENTICATED: {},
  FORBIDDEN: { title: "You are not allowed to do that" },
  INVALID_MESSAGE: { title: "The gateway cannot use what was entered" },
  TOO_LARGE: { title: "That is too large" },
  REPLAYED: { title: "That was sent already", next: RELOAD, nothingMore: true },
  RATE_LIMITED: { title: "That is too much at once", next: "Wait a moment, or end something that is open, then try again." },
  UNAVAILABLE: { title: "The gateway cannot do that just now", next: AGAIN },
  NODE_AWAY: { title: "The machine with this session's files is away", next: "Wait for the node to come back, or ask an operator to start it." },
  NODE_ALIVE: { title: "That node is still running", next: "Stop it first.", nothingMore: true },
  NOT_FOUND: { title: "That is not there" },
  METHOD_NOT_ALLOWED: { title: "This page is out of date", next: RELOAD, nothingMore: true },
  INVALID_CURSOR: { title: "This page is out of date", next: "Reload the page.", nothingMore: true },
  REQUEST_TIMEOUT: { title: "Sending that took too long", next: "Check your connection, and try again.", nothingMore: true },
  INTERNAL: { title: "Something went wrong in the gateway", next: "It may have taken effect, so look before you try again. The gateway's log has the cause.", nothingMore: true },
  NO_DELEGATE: { title: "No delegate can take this", next: "The Delegates page shows what is on offer." },
  UNSUPPORTED_INPUT: { title: "This delegate cannot take what you attached" },
  INVALID_OPTION: { title: "This delegate does not offer that choice" },
  SESSION_NOT_FOUND: { title: "There is no such session", next: "Check the link, or choose one under Sessions.", nothingMore: true },
  SESSION_EXPIRED: { title: "This session is closed", next: "Resume it first, under Actions.", nothingMore: true },
  SESSION_ID_CONFLICT: { title: "That session exists already", next: "Look for it under Sessions.", nothingMore: true },
  SESSION_BUSY: { title: "This session is busy" },
  QUESTION_NOT_FOUND: { title: "That question is gone", next: "There is nothing more to do.", nothingMore: true },
  QUESTION_CLOSED: { next: "There is nothing more to do." },
  INVALID_ANSWER: { title: "That answer does not fit the question" },
  PROJECT_NOT_FOUND: { title: "That project is not available" },
  PRESET_NOT_FOUND: { title: "That preset is not available" },
  PROJECT_INVALID: { title: "The project's repository cannot be used" },
  NO_WORKSPACE: { title: "This session has no files for that" },
  WORKSPACE_MISSING: { title: "This session's folder is missing" },
  WORKSPACE_FAILED: { title: "Git could not do that" },
  SETUP_FAILED: { title: "The session's folder could not be made ready" },
  DIRTY_WORKTREE: { title: "Some of the session's files are in the way" },
  UNMERGED_COMMITS: { title: "Some commits are not merged" },
  MERGE_CONFLICT: { title: "Nothing was merged" },
  STALE_REVISION: { title: "The files have changed since you loaded them", next: "Load the new changes, and review them.", nothingMore: true },
  PUSH_REFUSED: { title: "Nothing was pushed" },
  CHECKS_FAILED: { title: "The project's checks stand in the way" },
  LOOP_DETECTED: { title: "This would go round in a circle", next: FOR_OPERATOR },
  TASK_NOT_FOUND: { title: "There is no such task", next: "Check the link, or choose one under Tasks.", nothingMore: true },
  TASK_ID_CONFLICT: { title: "That was sent already", next: "Reload the page to see what came of it.", nothingMore: true },
  TASK_NOT_ENDED: { title: "That task has not ended", next: "Wait for its end, then try again.", nothingMore: true },
  BUDGET_EXCEEDED: { title: "The budget is used up", next: "The Usage page shows each daily budget, and when it resets." },
};

/** Why a task, or one attempt at it, failed. A delegate may also give codes of its own. */
export const FAILURES = {
  CANCELLED: { title: "It was cancelled" },
  INTERRUPTED: { title: "The work was interrupted", next: CHECK_FIRST },
  DEADLINE_EXCEEDED: { title: "It ran out of time" },
  STALLED: { title: "The delegate went silent", next: CHECK_FIRST },
  PREREQUISITE_FAILED: { title: "This did not run, as the task before it did not complete", nothingMore: true },
  QUESTION_UNANSWERED: { title: "It had a question that was not answered" },
  CONTRACT_VIOLATED: { title: "It went past the limits that were set for it" },
  BUDGET_EXCEEDED: REFUSALS.BUDGET_EXCEEDED,
  LOOP_DETECTED: { title: "It would have gone round in a circle", next: FOR_OPERATOR },
  NO_DELEGATE: REFUSALS.NO_DELEGATE,
  UNSUPPORTED_INPUT: REFUSALS.UNSUPPORTED_INPUT,
  INVALID_OPTION: REFUSALS.INVALID_OPTION,
  UNAVAILABLE: { title: "The delegate could not be reached", next: `Nothing ran. ${SEE_DELEGATES}` },
  RATE_LIMITED: { title: "The delegate is too busy", next: "Nothing ran. Send it again in a while." },
  UNAUTHENTICATED: { title: "The gateway and the delegate do not recognise each other", next: FOR_OPERATOR },
  FORBIDDEN: { title: "This task was not allowed" },
  SESSION_REJECTED: { title: "The delegate declined to work with this gateway", next: FOR_OPERATOR },
  PAYLOAD_MODE_FAILED: { title: "The delegate cannot read this kind of input", next: "Nothing ran.", nothingMore: true },
  BAD_REPLY: { title: "The delegate's answer could not be read", next: CHECK_FIRST },
  TOO_LARGE: { title: "The task or its answer was too large" },
  DELEGATE_FAILED: { title: "The delegate could not do it" },
  EMPTY_RESULT: { title: "The agent gave no answer", next: "Send it again, perhaps in other words.", nothingMore: true },
  AGENT_EXITED: { title: "The agent stopped unexpectedly", next: CHECK_FIRST },
  AGENT_FAILED: { title: "The agent reported an error" },
  AGENT_REFUSED: { title: "The agent refused to do this", nothingMore: true },
  AGENT_CONTEXT_FULL: { title: "The conversation is too long for the agent" },
  AGENT_LIMIT_REACHED: { title: "The agent has reached its usage limit", next: "Wait for its allowance, or choose Change delegate under Actions." },
  AGENT_AUTH_REQUIRED: { title: "The agent is not logged in", next: "Once that is mended on the gateway's host, send it again." },
  AGENT_MODE_FAILED: { title: "The agent could not be made to ask before it acts", next: `Nothing ran. ${FOR_OPERATOR}` },
  SANDBOX_UNAVAILABLE: { title: "The sandbox could not be set up", next: "Nothing ran outside it." },
  WORKSPACE_MISSING: REFUSALS.WORKSPACE_MISSING,
  WORKSPACE_FAILED: { title: "The session's folder could not be used" },
  SETUP_FAILED: { ...REFUSALS.SETUP_FAILED, next: "The agent did not run." },
  CHECKS_FAILED: { title: "The work did not pass its checks", next: "The work is kept." },
  NODE_AWAY: { title: "The machine with this session's files is gone" },
  INTERNAL: { title: "Something went wrong in the gateway", next: `${CHECK_FIRST} The gateway's log has the cause.`, nothingMore: true },
};

const entry = (table, code) => (Object.hasOwn(table, code) ? table[code] : null);

/** In a few words, for a list. */
export const failureTitle = (code) => (entry(FAILURES, code) ?? FAILURES.DELEGATE_FAILED).title;
const inPassing = (code) => failureTitle(code).replace(/^./, (letter) => letter.toLowerCase());

// The gateway's remarks are written for every client, so they name settings, ids and commands. Those are left out here,
// or become what the console calls them. Nothing is decided by these, and a remark that fits none is shown as it is.
const REWORDINGS = [
  [/ \((?:(?:limits|gateway)\.\w+[^)]*|max_concurrent|connect_secs|on_question = "\w+"|`ldp-gateway [^`]*`|-m)\)/g, ""],
  [/passed limits\.\w+/, "was more than the gateway keeps"],
  [/^(?:base|branch|input|file|at|after|q|attachments(?:\[\d+\])?): /, ""],
  [/\b(this|the) caller\b(?! named)/g, "this account"],
  [/^the bearer token is not known.*/, "that token is not known"],
  [/ with `sessions continue`/, ": choose Continue afresh under Actions"],
  [/run `ldp-gateway sessions check [^`]*`/, "choose Run checks in the review"],
  [/push to another `branch`/, "push to another branch"],
  [/give a `commit` message/, "give a commit message"],
  [/, or force the close/, ", or discard them"],
  [/add them to delegates\.\S+\.sandbox\.network/, "an operator can allow them in the gateway's config"],
  [/^it waits for task .*, which it follows$/, "it waits for the task that it follows"],
  [/^the work of task .* is in session .*, and not in this one;/, "the last turn's work is in the winning candidate's session, and not in this one;"],
  [/^(no candidate succeeded|the checks failed)([^\n]*?):\n.*/s, "$1$2"],
  [/; some or all of its work may be done$/, ""],
  [/^it is cooling down after (\w+)/, (_, code) => inPassing(code)],
  [/^its breaker is open after (\d+) faults in a row, the last (\S+)/, (_, times, code) => `it failed ${times} times in a row; the last time, ${inPassing(code)}`],
  [/^its breaker is being probed/, "it is being tried with one task, after failing"],
  [/(is|was) at max_concurrent/, "$1 running as many tasks as it may"],
  [/^the caller named it/, "it was asked for by name"],
  [/no delegate is fit, and this one is the likeliest/, "none was ready, and this one seemed the first to be"],
  [/^failed over from (.+?): /, "$1 could not take it, and of the others: "],
  [/ \(max_tokens\)$/, ", as its answer grew too long"],
  [/ \(max_turn_requests\)$/, ", as it took too many steps"],
  [/no USD(?: or tokens)? were reported/, (said) => (said.includes("tokens") ? "neither cost nor tokens were reported" : "no cost was reported")],
  [/\bdeadline_exceeded\b/, "it ended after its deadline"],
  [/\bbudget_cost_exceeded\b/, "it cost more than its budget"],
  [/\bbudget_tokens_exceeded\b/, "it used more tokens than its budget"],
  [/the contract's max_delegation_depth allows no further delegation/, "it may not be handed on any further"],
];

export const reworded = (remark) => REWORDINGS.reduce((text, [pattern, words]) => text.replace(pattern, words), remark);

/** A refusal, or a task's error, as `{title, cause, next}`. Only an error has a `category`. */
export function explained({ code, category, message, files }) {
  const { title, next, nothingMore } = category ? (entry(FAILURES, code) ?? FAILURES.DELEGATE_FAILED) : (entry(REFUSALS, code) ?? {});
  const listed = files?.length ? message.lastIndexOf(`: ${files.slice(0, 10).join(", ").slice(0, 200)}`) : -1;
  const cause = nothingMore ? null : reworded(listed < 0 ? message : message.slice(0, listed));
  return title ? { title, cause, next } : { title: cause, next };
}
