// One task: what came of it, where it went, and why.
import { get, post, taskRoute } from "../lib/api.js";
import { count, dollars, joined, moment, percent, sentence, span } from "../lib/format.js";
import { useAction, useResource } from "../lib/hooks.js";
import { html, useEffect, useState } from "../lib/html.js";
import { sessionLink, taskLink } from "../lib/router.js";
import { Badge, Code, Facts, Fold, Meter, Notice, Page, Section } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Attachments, Input, Output, resultOf } from "../parts/payloads.js";
import { Loaded, Trouble } from "../parts/problems.js";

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
      ${!task.ended_at && html`<button disabled=${cancel.busy} onClick=${cancel.run}>Cancel task</button>`}`;
  return html`<${Page} title="Task" back="#/tasks" actions=${actions}>
    <${Trouble} problem=${cancel.problem} />
    <${Loaded} resource=${resource}>
      ${() =>
        html`<${Outcome} task=${task} />
          ${task.ended_at && task.attempts.some(({ sent }) => sent) && html`<${Feedback} task=${task} onGiven=${reload} />`}
          <${Section} title="Chain of hops"><${Chain} task=${task} /><//>
          ${task.route && html`<${Section} title="Why ${task.delegate}"><div class="card stack"><${Route} ...${task} /></div><//>`}
          ${task.attempts.length > 0 && html`<${Section} title="Attempts"><ol class="card rows">${task.attempts.map(attempt(task))}</ol><//>`}
          <${Section} title="Details"><${Details} task=${task} /><//>`}
    <//>
  <//>`;
}

function Outcome({ task }) {
  return html`<div class="card turn">
    <div class="said"><${Input} input=${task.input} /></div>
    ${task.error && resultOf(task) !== "" && html`<small>Partial output</small>`}
    <${Output} task=${task} />
    <${Attachments} task=${task} direction="input" />
    <${Attachments} task=${task} />
    ${!task.ended_at && html`<p class="muted">It has not ended yet.</p>`}
    <${Trouble} problem=${task.error} live=${false} />
    ${task.warnings?.map((warning) => html`<${Notice}>${sentence(warning)}<//>`)}
    <div class="turn-foot">
      <a href=${sessionLink(task.session)}>Open its session</a>
      ${task.origin && html`<a href=${taskLink(task.origin.task, task.caller)}>The task whose agent made it</a>`}
    </div>
  </div>`;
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

/** `hops` are the gateways before this one; a lineage starts with this one and goes on toward the producer. */
function Chain({ task: { caller, hops, delegate, provenance, state } }) {
  const [here, ...later] = provenance?.lineage ?? [];
  const producer = provenance?.produced_by || delegate;
  const model = provenance?.model_version && provenance.model_version !== "unknown" && `model ${provenance.model_version}`;
  const stops = [
    ...(hops.length ? hops.map((name) => ["gateway", name, "Earlier gateway"]) : [["person", caller, "Caller"]]),
    ["gateway", here?.delegate_id ?? "ldp-gateway", "This gateway"],
    ...later.filter((hop) => hop.delegate_id !== producer).map((hop) => ["gateway", hop.delegate_id, sentence(hop.step || "hop")]),
    ["delegates", producer, joined(state === "completed" ? "Did the work" : sentence(state), model)],
  ];
  const stop = ([icon, name, role]) =>
    html`<li><span class="stop"><${Icon} name=${icon} /></span><div><strong>${name}</strong><small>${role}</small></div></li>`;
  return html`<ol class="card chain ${state}">${stops.map(stop)}</ol>`;
}

function Route({ route: { reason, scores = {}, passed_over = {} }, delegate }) {
  const ranked = Object.entries(scores).sort((one, other) => other[1] - one[1]);
  const score = ([name, value]) =>
    html`<div class="gauge">
      <span class="clipped">${name}</span>
      <${Meter} share=${value / (ranked[0][1] || 1)} tone=${name === delegate ? "active" : "plain"} />
      <span>${value.toFixed(2)}</span>
    </div>`;
  return html`<p>${sentence(reason)}.</p>
    ${ranked.map(score)}
    ${Object.entries(passed_over).map(([name, why]) => html`<p class="muted">${name} was passed over: ${why}.</p>`)}`;
}

const attempt = (task) => (one, index) => {
  const word = one.error && !one.sent ? "not sent" : index < task.attempts.length - 1 ? "failed" : task.state;
  return html`<li>
    <div>
      <strong>${index + 1}. ${one.delegate}</strong>
      <${Badge} word=${word} />
      <small>
        ${joined(moment(one.started_at), span(one.started_at, one.ended_at), one.node && `on ${one.node}`, one.route?.reason)}
        ${one.error && html`<br />${one.error.code}: ${one.error.message}`}
      </small>
    </div>
  </li>`;
};

function Details({ task }) {
  const { usage, provenance, contract } = task;
  const kept = provenance?.contract_satisfied;
  const facts = {
    Id: task.id,
    Caller: task.caller,
    Skill: task.skill,
    Accepted: moment(task.created_at),
    Queued: span(task.created_at, task.started_at),
    Ran: span(task.started_at, task.ended_at),
    Tokens: count(usage?.total_tokens),
    Cost: dollars(usage?.cost_usd),
    Contract: contract && (kept ? "Kept" : provenance?.contract_violations.join(", ") || "Not checked"),
  };
  return html`<div class="card stack">
    <${Facts} of=${facts} />
    <${Fold} summary="As JSON"><${Code} value=${task} /><//>
  </div>`;
}
