// Saying what went wrong, and what to do next.
import { fullSentence, revealed } from "../lib/format.js";
import { isOutage } from "../lib/hooks.js";
import { html, useErrorBoundary } from "../lib/html.js";
import { explained, reworded } from "../lib/wording.js";
import { FileNames, Notice } from "./basics.js";

/** Text of the gateway's as a sentence, with what it has in backticks as code. */
function prose(text) {
  return fullSentence(revealed(text)).split(/`([^`\n]+)`/).map((piece, index) => (index % 2 ? html`<code>${piece}</code>` : piece));
}

/** A warning, a reason or the like, from the gateway. */
export const Remark = ({ text }) => prose(reworded(text));

export const Warning = ({ message }) => html`<${Notice}><${Remark} text=${message} /><//>`;

/** A refusal, or a task's error. What the API said is kept, for a search or a bug report. */
export function Trouble({ problem, retry, live = true }) {
  if (!problem) return null;
  const { title, cause, next } = explained(problem);
  return html`<div class="notice bad trouble" role=${live ? "alert" : null}>
    <p><strong>${prose(title)}</strong></p>
    ${cause && html`<p class="verbatim">${prose(cause)}</p>`}
    ${problem.files?.length > 0 && html`<${FileNames} files=${problem.files} />`}
    ${next && html`<p>${next}</p>`}
    ${retry && html`<button type="button" onClick=${retry}>Try again</button>`}
    ${(problem.status > 0 || problem.category) &&
    html`<details class="fold">
      <summary>Technical details</summary>
      <pre class="verbatim">${revealed(joinedCode(problem, cause ?? title))}</pre>
    </details>`}
  </div>`;
}

const joinedCode = ({ code, message }, shown) => (message === shown ? code : `${code}: ${message}`);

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
