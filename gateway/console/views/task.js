// One task: what came of it, where it went, and why.
import { get, post, taskRoute } from "../lib/api.js";
import { count, dollars, excerpt, joined, moment, percent, sentence, span, usageLine } from "../lib/format.js";
import { useAction, useResource } from "../lib/hooks.js";
import { html, useEffect, useState } from "../lib/html.js";
import { sessionLink, taskLink } from "../lib/router.js";
import { GATEWAY } from "../lib/transcript.js";
import { failureTitle, reworded } from "../lib/wording.js";
import { Badge, Code, Facts, Fold, Meter, Page, Section } from "../parts/basics.js";
import { Candidates, useChildren } from "../parts/candidates.js";
import { Chain } from "../parts/chain.js";
import { Checks } from "../parts/checks.js";
import { GuardedButton } from "../parts/guarded-button.js";
import { Attachments, Input, Output, resultOf } from "../parts/payloads.js";
import { Loaded, Remark, Trouble, Warning } from "../parts/problems.js";

const SCORES = [[0, "Useless"], [0.25, "Poor"], [0.5, "Fair"], [0.75, "Good"], [1, "Excellent"]];

export function Task({ id, query: { caller } }) {
  const [every, setEvery] = useState(2000);
  const resource = useResource(() => get(taskRoute(id, caller)), [], { every });
  const { data: task, reload } = resource;
  useEffect(() => void (task?.ended_at && setEvery(null)), [task]);
  const cancel = useAction(() => post(taskRoute(id, caller, "/cancel")).then(reload));
  const actions =
    task &&
    html`<${Badge} word=${task.state} />
      ${!task.ended_at && html`<${GuardedButton} subject=${id} disabled=${cancel.busy} onClick=${cancel.run}>Cancel task<//>`}`;
  return html`<${Page} title="Task" back="#/tasks" actions=${actions}>
    <${Trouble} problem=${cancel.problem} />
    <${Loaded} resource=${resource}>${() => html`<${Report} task=${task} onRated=${reload} />`}<//>
  <//>`;
}

function Report({ task, onRated }) {
  const isDelegated = task.delegate !== GATEWAY;
  const hasProducer = isDelegated || task.winner !== null;
  const canBeRated = task.ended_at && hasProducer && task.attempts.some(({ sent }) => sent);
  return html`<${Outcome} task=${task} />
    ${task.candidates
      ? html`<${Section} title="Candidates"><${Candidates} task=${task} /><//>`
      : html`${task.checks.length > 0 && html`<${Section} title="Checks"><${Checks} checks=${task.checks} /><//>`}
          ${task.children.length > 0 && html`<${Children} task=${task} />`}`}
    ${canBeRated && html`<${Feedback} task=${task} onGiven=${onRated} />`}
    ${hasProducer && html`<${Section} title="Where it went"><${Chain} task=${task} /><//>`}
    ${isDelegated && task.route && html`<${Section} title="Why ${task.delegate}"><div class="card stack"><${Route} ...${task} /></div><//>`}
    ${isDelegated && task.attempts.length > 0 && html`<${Section} title="Attempts"><${Attempts} task=${task} /><//>`}
    <${Section} title="Details"><${Details} task=${task} /><//>`;
}

function Outcome({ task }) {
  const { origin } = task;
  return html`<div class="card turn">
    <div class="said"><${Input} input=${task.input} /></div>
    <${Attachments} task=${task} direction="input" />
    ${task.error && resultOf(task) !== "" && html`<small>What it had said</small>`}
    <${Output} task=${task} />
    <${Attachments} task=${task} />
    ${!task.ended_at && html`<p class="muted">It has not ended yet.</p>`}
    ${task.state === "cancelled" ? html`<p class="muted"><${Remark} text=${task.error.message} /></p>` : html`<${Trouble} problem=${task.error} live=${false} />`}
    ${task.warnings?.map((warning) => html`<${Warning} message=${warning} />`)}
    <div class="turn-foot">
      <a href=${sessionLink(task.session)}>Open its session</a>
      ${origin && html`<a href=${taskLink(origin.task, task.caller)}>${origin.tool === "candidate" ? "Compare with the other candidates" : "The task whose agent made it"}</a>`}
    </div>
  </div>`;
}

function Children({ task }) {
  const row = (child) =>
    html`<li>
      <a href=${taskLink(child.id, child.caller)}>
        <strong class="clipped">${excerpt(child.input) || child.id}</strong>
        <${Badge} word=${child.state} />
        <small>${joined(child.delegate, span(child.started_at, child.ended_at), usageLine(child.usage))}</small>
      </a>
    </li>`;
  return html`<${Section} title="Tasks that its agent made">
    <${Loaded} resource=${useChildren(task)}>${({ children }) => html`<ul class="card rows">${children.map(row)}</ul>`}<//>
  <//>`;
}

function Feedback({ task, onGiven }) {
  const rate = useAction((score) => post(taskRoute(task.id, task.caller, "/feedback"), { score }).then(onGiven));
  const button = ([score, label]) =>
    html`<button aria-pressed=${task.feedback === score} onClick=${() => rate.run(score)}>${label}</button>`;
  return html`<${Section} title="How good was the result?">
    <div class="segments">${SCORES.map(button)}</div>
    <small role="status">${task.feedback !== null && `Rated ${percent(task.feedback)}. `}Routing learns from ratings.</small>
    <${Trouble} problem=${rate.problem} />
  <//>`;
}

function Route({ route: { reason, scores = {}, passed_over = {} }, delegate }) {
  const ranked = Object.entries(scores).sort((one, other) => other[1] - one[1]);
  const score = ([name, value]) =>
    html`<div class="gauge">
      <span class="clipped">${name}</span>
      <${Meter} share=${value / (ranked[0][1] || 1)} tone=${name === delegate ? "active" : "plain"} />
      <span>${value.toFixed(2)}</span>
    </div>`;
  return html`<p><${Remark} text=${reason} /></p>
    ${ranked.map(score)}
    ${ranked.length > 1 && html`<small>A score weighs success, quality, cost and speed, with some chance, so that each delegate gets tried.</small>`}
    ${Object.entries(passed_over).map(([name, why]) => html`<p class="muted">${name} was passed over: ${reworded(why)}.</p>`)}`;
}

/** Tries in a row that never reached one delegate, for one reason, are shown as one. */
function Attempts({ task }) {
  const isRepeat = (one, before) => before && !one.sent && !before.sent && one.delegate === before.delegate && one.error.code === before.error.code;
  const runs = [];
  task.attempts.forEach((one, index) => {
    if (isRepeat(one, task.attempts[index - 1])) Object.assign(runs.at(-1), { to: index + 1, ended_at: one.ended_at });
    else runs.push({ ...one, from: index + 1, to: index + 1 });
  });
  const wordFor = (one) => {
    if (!one.sent) return "not sent";
    if (one.to === task.attempts.length) return task.state === "queued" ? "failed" : task.state;
    return one.error ? "failed" : "repaired";
  };
  const row = (one) =>
    html`<li>
      <div>
        <strong>${one.from}${one.to > one.from && `–${one.to}`}. ${one.delegate}</strong>
        <${Badge} word=${wordFor(one)} />
        <small>
          ${joined(moment(one.started_at), span(one.started_at, one.ended_at), usageLine(one.usage), one.node && `on ${one.node}`)}
          ${one.error && html`<br />${failureTitle(one.error.code)}${one.to < task.attempts.length && html`. <${Remark} text=${one.error.message} />`}`}
        </small>
      </div>
    </li>`;
  return html`<ol class="card rows">${runs.map(row)}</ol>`;
}

function Details({ task }) {
  const { usage, provenance, contract } = task;
  const reported = (figure, format) => (figure == null ? task.ended_at && "Not reported" : format(figure));
  const broken = provenance?.contract_violations.map(reworded).join(", ");
  const facts = {
    Id: task.id,
    "Sent by": task.caller,
    Skill: task.skill,
    Sent: moment(task.created_at),
    "Waited to start": span(task.created_at, task.started_at),
    "Ran for": span(task.started_at, task.ended_at),
    "In all": span(task.created_at, task.ended_at),
    Tokens: reported(usage?.total_tokens, count),
    Cost: reported(usage?.cost_usd, dollars),
    "Deadline and budget": contract && (provenance?.contract_satisfied ? "Kept" : broken ? sentence(broken) : "Not checked"),
  };
  const isSum = usage && (task.candidates || task.attempts.filter((one) => one.usage).length > 1);
  return html`<div class="card stack">
    <${Facts} of=${facts} />
    ${isSum && html`<small>Tokens and cost are those of all its ${task.candidates ? "candidates" : "attempts"} together.</small>`}
    <${Fold} summary="As JSON"><${Code} value=${task} /><//>
  </div>`;
}
