import { all } from "../lib/api.js";
import { count, dollars, duration, joined, percent, plural, sentence } from "../lib/format.js";
import { useResource, useShared } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Ago, Badge, Empty, Fold, Notice, Page, Section, Table } from "../parts/basics.js";
import { Loaded } from "../parts/problems.js";

const KINDS = { acp: "ACP agent", ldp: "LDP delegate" };

export function Delegates() {
  const { me } = useShared();
  const delegates = useResource(() => all("delegates"), [], { every: 3000 });
  const none = html`<${Empty} icon="delegates" title="No delegates">
    Add one to the gateway's config, or ask an operator to let you use its skills.
  <//>`;
  return html`<${Page} title="Delegates">
    <${Loaded} resource=${delegates}>${(items) => (items.length ? items.map((one) => html`<${Delegate} key=${one.name} ...${one} />`) : none)}<//>
    ${me.operator && html`<${Nodes} />`}
  <//>`;
}

function Delegate({ name, kind, health, problem, resting_secs, running, standing, sessions, active_sessions }) {
  const link = (one) => [
    one.caller,
    html`<code>${one.upstream_session}</code>`,
    one.payload_mode,
    count(one.task_count),
    html`<${Ago} at=${one.last_used_at} />`,
  ];
  return html`<article class="card stack delegate">
    <header>
      <div class="grow">
        <h2>${name}</h2>
        <small>${joined(KINDS[kind], `${running} running`, !active_sessions && "no cached sessions")}</small>
      </div>
      <${Badge} word=${resting_secs ? "cooling down" : health === "unknown" ? "not tried yet" : health} />
    </header>
    ${(problem || resting_secs > 0) &&
    html`<${Notice}>
      ${problem && html`<p>${sentence(problem)}</p>`}
      ${resting_secs > 0 && html`<p>It rests for another ${duration(resting_secs * 1000)}.</p>`}
    <//>`}
    ${Object.entries(standing).map(([skill, figures]) => html`<${Standing} skill=${skill} ...${figures} />`)}
    ${active_sessions > 0 &&
    html`<${Fold} summary=${plural(active_sessions, "cached session")}>
      <${Table} label="Cached sessions of ${name}" columns=${["Caller", "Upstream session", "Mode", "Tasks", "Last used"]} rows=${sessions.map(link)} />
    <//>`}
  </article>`;
}

function Standing({ skill, claimed, observed, operator_quality, success_rate, tasks, ratings }) {
  const row = (label, { quality, latency_ms, cost_usd }) => [label, percent(quality), duration(latency_ms), dollars(cost_usd)];
  const rows = [row("Claimed", claimed), row("Observed", observed)];
  if (operator_quality !== null) rows.splice(1, 0, row("Configured", { quality: operator_quality }));
  const record = joined(plural(tasks, "task"), success_rate !== null && `${percent(success_rate)} succeed`, plural(ratings, "rating"));
  return html`<div class="standing">
    <${Table} label="Figures for ${skill}" columns=${[html`<code>${skill}</code>`, "Quality", "Latency", "Cost"]} rows=${rows} />
    <small>${record}</small>
  </div>`;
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
