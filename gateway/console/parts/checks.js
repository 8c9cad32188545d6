// The results of a project's checks, for a task or for a session's files.
import { get, taskRoute } from "../lib/api.js";
import { fullSentence, printed } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Code, Fold } from "./basics.js";
import { Icon } from "./icons.js";
import { Loaded } from "./problems.js";

const STATES = {
  passed: { tone: "good", icon: "check", words: "Passed" },
  failed: { tone: "bad", icon: "cross", words: "Failed" },
  passedEarlier: { tone: "warn", icon: "clock", words: "Passed on an earlier revision" },
  failedEarlier: { tone: "warn", icon: "clock", words: "Failed on an earlier revision" },
  notRun: { tone: "plain", icon: "ring", words: "Not run" },
};

function stateOf({ passed, is_current: isCurrent = true }) {
  return STATES[passed == null ? "notRun" : `${passed ? "passed" : "failed"}${isCurrent ? "" : "Earlier"}`];
}

/** A task's `checks`, or a diff's, whose output is fetched from the task of `caller` that ran it. */
export function Checks({ checks, caller }) {
  if (!checks?.length) return null;
  return html`<ul class="verdicts" aria-label="Checks">
    ${checks.map((check) => html`<li key="${check.name} ${check.task} ${check.passed}"><${Check} check=${check} caller=${caller} /></li>`)}
  </ul>`;
}

/** The same in one badge. */
export function ChecksBadge({ checks }) {
  if (!checks?.length) return null;
  const [passed, failed] = [STATES.passed, STATES.failed].map((state) => checks.filter((one) => stateOf(one) === state).length);
  const of = (count) => (checks.length === 1 ? "Check" : `${count} of ${checks.length} checks`);
  let [{ tone, icon }, words] = [STATES.notRun, "Not checked at this revision"];
  if (failed) [{ tone, icon }, words] = [STATES.failed, `${of(failed)} failed`];
  else if (passed) [{ tone, icon }, words] = [passed < checks.length ? STATES.notRun : STATES.passed, `${of(passed)} passed`];
  return html`<span class="badge ${tone}"><${Icon} name=${icon} />${words}</span>`;
}

function Check({ check, caller }) {
  const state = stateOf(check);
  const summary = html`<code class="grow">${check.name}</code>
    <span class="badge ${state.tone}"><${Icon} name=${state.icon} />${state.words}</span>`;
  if (state === STATES.notRun) return html`<div class="not-run">${summary}</div>`;
  return html`<${Fold} summary=${summary} open=${state === STATES.failed}>
    ${check.task ? html`<${StoredResult} check=${check} caller=${caller} />` : html`<${Result} ...${check} />`}
  <//>`;
}

function StoredResult({ check, caller }) {
  const task = useResource(() => get(taskRoute(check.task, caller)), []);
  return html`<${Loaded} resource=${task}>
    ${({ checks }) => {
      const result = checks.find(({ name }) => name === check.name);
      return result ? html`<${Result} ...${result} isCurrent=${check.is_current} />` : html`<p class="muted">Its output was not kept.</p>`;
    }}
  <//>`;
}

// A failure's cause is usually at the end.
const toEnd = (box) => box?.scrollTo(0, box.scrollHeight);

function Result({ name, output, problem, revision, isCurrent }) {
  return html`${problem && html`<p>${fullSentence(`it ${problem}`)}</p>`}
    ${output.trim()
      ? html`<div class="check-output" role="group" aria-label="Output of ${name}" tabindex="0" ref=${toEnd}>
          <${Code} value=${printed(output)} />
        </div>`
      : html`<p class="muted">It printed nothing.</p>`}
    ${revision && html`<small>Run on ${isCurrent ? "the files as they are shown here" : html`revision <code>${revision.slice(0, 10)}</code>`}.</small>`}`;
}
