import { all } from "../lib/api.js";
import { count, dollars, duration, joined, percent, plural } from "../lib/format.js";
import { useResource, useShared } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Ago, Badge, Empty, Fold, Notice, Page, Section, Table } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Loaded, Remark } from "../parts/problems.js";

const KINDS = { acp: "Agent that the gateway runs", ldp: "Remote delegate (LDP)", a2a: "Remote agent (A2A)" };

export function Delegates() {
  const { me } = useShared();
  const delegates = useResource(() => all("delegates"), [], { every: 3000 });
  const none = html`<${Empty} icon="delegates" title="No delegates">
    Add one to the gateway's config, or ask an operator to let you use its skills.
  <//>`;
  return html`<${Page} title="Delegates">
    <${Loaded} resource=${delegates}>${(items) => (items.length ? items.map((one) => html`<${Delegate} key=${one.name} ...${one} />`) : none)}<//>
    ${delegates.data?.length > 0 && html`<${Legend} />`}
    ${me.operator && html`<${Nodes} />`}
  <//>`;
}

/** An agent's health is known only once it has run since the gateway started, while its record is kept for good. */
function stateOf({ health, resting_secs, standing }) {
  if (resting_secs) return "cooling down";
  if (health !== "unknown") return health;
  return Object.values(standing).some(({ tasks }) => tasks) ? "idle" : "not tried yet";
}

function Delegate(delegate) {
  const { name, kind, problem, resting_secs, running, standing, sessions, active_sessions } = delegate;
  const link = (one) => [one.caller, count(one.task_count), html`<${Ago} at=${one.last_used_at} />`, html`<code>${one.upstream_session}</code>`];
  const open = plural(active_sessions, "open conversation");
  return html`<article class="card stack delegate" aria-label=${name}>
    <header>
      <h2 class="grow">${name}</h2>
      <${Confinement} ...${delegate} />
      <${Badge} word=${stateOf(delegate)} />
      <small>${joined(KINDS[kind], running > 0 && plural(running, "unfinished task"))}</small>
    </header>
    ${(problem || resting_secs > 0) &&
    html`<${Notice}>
      ${problem && html`<p><${Remark} text=${problem} /></p>`}
      ${resting_secs > 0 && html`<p>It rests for another ${duration(resting_secs * 1000)}.</p>`}
    <//>`}
    ${Object.entries(standing).map(([skill, figures]) => html`<${Standing} skill=${skill} ...${figures} />`)}
    ${active_sessions > 0 &&
    html`<${Fold} summary=${open}>
      <${Table} label="Open conversations of ${name}" columns=${["With", "Tasks", "Last used", "Its id there"]} rows=${sessions.map(link)} />
      ${sessions.length < active_sessions && html`<small>These are ${sessions.length} of them.</small>`}
    <//>`}
  </article>`;
}

/** Only an agent runs on the gateway's host. How a delegate elsewhere is confined is not known here. */
function Confinement({ kind, sandboxed }) {
  if (sandboxed) return html`<span class="badge good"><${Icon} name="lock" />Sandboxed</span>`;
  return kind === "acp" && html`<${Badge} word="not sandboxed" />`;
}

function Standing({ skill, claimed, observed, operator_quality, success_rate, tasks, ratings, checked, pass_rate, cost_per_pass_usd }) {
  const rows = [["Claimed", claimed], ["Configured", { quality: operator_quality }], ["Observed", observed]]
    .filter(([label, figures]) => label === "Observed" || Object.values(figures).some((figure) => figure !== null))
    .map(([label, { quality, latency_ms, cost_usd }]) => [label, percent(quality), duration(latency_ms), dollars(cost_usd)]);
  const record = joined(
    plural(tasks, "task"),
    success_rate !== null && `${percent(success_rate)} answered`,
    checked > 0 && `${count(checked)} checked, ${percent(pass_rate)} passed`,
    cost_per_pass_usd !== null && `${dollars(cost_per_pass_usd)} for each pass`,
    ratings > 0 && plural(ratings, "rating"),
  );
  return html`<div class="standing">
    <${Table} label="Figures for ${skill}" columns=${[html`<code>${skill}</code>`, "Quality", "Typical time", "Mean cost"]} rows=${rows} />
    <small>${record}</small>
  </div>`;
}

function Legend() {
  const meanings = {
    Claimed: "What the delegate says of itself.",
    Observed: "From everyone's tasks, and mostly the last 50. A task counts once, however often it was retried or repaired.",
    Quality: "The mean of the ratings that its results were given.",
    "Typical time": "How long it worked on a task that it answered. Time in the queue does not count, nor do tasks that asked a person.",
    "Mean cost": "What it reported for a task, whether or not that succeeded.",
    Answered: "The share of its tasks that it saw through, whatever their checks said afterwards.",
    Idle: "It has worked before, but not since the gateway started or since its last problem.",
    Sandboxed: "It can reach only the files and hosts that the config allows.",
  };
  return html`<${Fold} summary="What these mean">
    <dl class="legend">${Object.entries(meanings).map(([term, meaning]) => html`<dt>${term}</dt><dd>${meaning}</dd>`)}</dl>
  <//>`;
}

function Nodes() {
  const nodes = useResource(() => all("nodes"), [], { every: 5000 });
  const row = (node) =>
    html`<li>
      <div>
        <strong class="clipped">${node.name}</strong>
        <${Badge} word=${node.state} />
        <small>
          ${joined(plural(node.tasks, "unfinished task"), node.delegates.join(", "))}<br />
          Version ${node.version} · started <${Ago} at=${node.started_at} /> · seen <${Ago} at=${node.seen_at} />
        </small>
      </div>
    </li>`;
  return html`<${Section} title="Nodes">
    <${Loaded} resource=${nodes}>${(items) => html`<ul class="card rows">${items.map(row)}</ul>`}<//>
  <//>`;
}
