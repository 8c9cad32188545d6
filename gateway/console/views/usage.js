// Tasks, latency and cost over time, and budgets.
import { all, get, now } from "../lib/api.js";
import { count, dollars, duration, joined, moment, sentence } from "../lib/format.js";
import { useResource, useShared } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Badge, Empty, Filter, Meter, Page, Section, Table } from "../parts/basics.js";
import { Plot } from "../parts/plot.js";
import { Loaded } from "../parts/problems.js";

const RANGES = [
  { name: "hour", label: "Last hour", steps: 60, stepSecs: 60 },
  { name: "", label: "Last 24 hours", steps: 48, stepSecs: 1800 },
  { name: "week", label: "Last 7 days", steps: 42, stepSecs: 4 * 3600 },
  { name: "month", label: "Last 30 days", steps: 30, stepSecs: 86_400 },
];

async function report({ steps, stepSecs }, delegate) {
  const first = (Math.floor(now() / 1000 / stepSecs) - steps + 1) * stepSecs;
  const query = { since: new Date(first * 1000).toISOString(), delegate };
  const [activity, usage] = await Promise.all([get("activity", { ...query, step_secs: stepSecs }), get("usage", query)]);
  const byTime = new Map(activity.items.map((step) => [Date.parse(step.at) / 1000, step]));
  const times = Array.from({ length: steps }, (_, index) => first + index * stepSecs);
  return { usage, times, steps: times.map((time) => byTime.get(time)) };
}

export function Usage({ query }) {
  const range = RANGES.find(({ name }) => name === query.range) ?? RANGES[1];
  const figures = useResource(() => report(range, query.delegate), [range, query.delegate], { every: 30_000 });
  const delegates = useResource(() => all("delegates"), []).data ?? [];
  return html`<${Page} title="Usage">
    <div class="filters">
      <${Filter} name="range" query=${query} choices=${RANGES.map(({ name, label }) => [name, label])} />
      <${Filter} name="delegate" query=${query} choices=${[["", "All delegates"], ...delegates.map(({ name }) => name)]} />
    </div>
    <${Loaded} resource=${figures}>${(data) => html`<${Figures} ...${data} />`}<//>
    <${Budgets} />
  <//>`;
}

function Figures({ usage, times, steps }) {
  const { me } = useShared();
  const sum = (of) => steps.reduce((total, step) => total + (step ? of(step) : 0), 0);
  if (!steps.some(Boolean)) {
    return html`<${Empty} icon="usage" title="Nothing happened in this time">Choose a longer range, or start a <a href="#/sessions">session</a>.<//>`;
  }
  const [completed, failed, cancelled] = ["completed", "failed", "cancelled"].map((name) => sum((step) => step[name]));
  const endings = Object.entries({ completed, failed, cancelled }).map(([name, tasks]) => tasks > 0 && `${count(tasks)} ${name}`);
  const totals = [
    ["Tasks ended", count(completed + failed + cancelled), joined(...endings)],
    ["Mean time", duration(completed ? sum((step) => step.latency_ms * step.completed) / completed : null), "from sent to completed"],
    ["Tokens", count(usage.total_tokens), usage.total_tokens === null ? "none reported" : "as reported"],
    ["Cost", dollars(usage.cost_usd), usage.cost_usd === null ? "none reported" : "as reported"],
  ];
  const series = (label, colour, name) => ({ label, colour, values: steps.map((step) => step?.[name] ?? null) });
  const outcomes = [series("Completed", "accent", "completed"), series("Failed", "bad", "failed"), series("Cancelled", "faint", "cancelled")];
  return html`<div class="card stack">
      <dl class="totals">${totals.map(([name, value, note]) => html`<div><dt>${name}</dt><dd>${value}</dd><dd><small>${note}</small></dd></div>`)}</dl>
      <small>
        ${me.operator ? "Everyone's work" : "Your work"} since ${moment(times[0] * 1000)}. A task counts for the delegate that ended it, and tokens
        and cost for the one that spent them. A candidate counts as a task, and what the gateway runs itself does not.
      </small>
    </div>
    <${Plot} title="Tasks" times=${times} series=${outcomes} format=${count} whole />
    <div class="pair">
      <${Plot} title="Mean time" times=${times} series=${[series("From sent to completed", "accent", "latency_ms")]} format=${duration} none="No task completed in this time." line />
      <${Plot} title="Cost" times=${times} series=${[series("Cost", "accent", "cost_usd")]} format=${dollars} none="None was reported in this time." />
    </div>
    <${Split} noun="delegate" by=${usage.by_delegate} />
    <${Split} noun="project" by=${usage.by_project} whole=${usage} />
    ${me.operator && html`<${Split} noun="caller" by=${usage.by_caller} />`}`;
}

/** The dearest first. What `by` leaves of the `whole` gets a row too, so that each table adds up to the totals. */
function Split({ noun, by, whole }) {
  const parts = Object.entries(by).sort(([, one], [, other]) => other.cost_usd - one.cost_usd || other.total_tokens - one.total_tokens);
  if (!parts.length) return null;
  const left = (name) => Number(parts.reduce((rest, [, used]) => rest - used[name], whole?.[name] ?? 0).toFixed(8));
  const [tokens, cost] = ["total_tokens", "cost_usd"].map((name) => (left(name) > 0 ? left(name) : null));
  if (tokens || cost) parts.push([html`<span class="muted">No ${noun}</span>`, { total_tokens: tokens, cost_usd: cost }]);
  const rows = parts.map(([name, used]) => [name, count(used.total_tokens), dollars(used.cost_usd)]);
  return html`<${Section} title="By ${noun}">
    <div class="card figures"><${Table} label="Usage by ${noun}" columns=${[sentence(noun), "Tokens", "Cost"]} rows=${rows} /></div>
  <//>`;
}

function Budgets() {
  const budgets = useResource(() => all("budgets"), [], { every: 30_000 });
  const none = html`<p class="muted">None is set. An operator can give a caller a <code>budget</code> in the config.</p>`;
  return html`<${Section} title="Daily budgets">
    <${Loaded} resource=${budgets}>${(items) => (items.length ? items.map(budget) : none)}<//>
  <//>`;
}

function budget({ caller, budget: { max_cost_usd, max_tokens }, spent, resets_at }) {
  const limits = [
    ["Cost", spent.cost_usd, max_cost_usd, dollars],
    ["Tokens", spent.total_tokens, max_tokens, count],
  ].filter(([, , most]) => most != null);
  const gauge = ([name, used, most, format]) =>
    html`<div class="gauge">
      <span>${name}</span>
      <${Meter} share=${used / most} tone=${used >= most ? "bad" : used >= 0.8 * most ? "warn" : "active"} />
      <span>${used === null ? "None" : format(used)} of ${format(most)}</span>
    </div>`;
  return html`<div class="card stack">
    <header>
      <strong class="grow">${caller}</strong>
      ${limits.some(([, used, most]) => used >= most) && html`<${Badge} word="used up" />`}
      <small>Today, at all delegates. Resets ${moment(resets_at)}</small>
    </header>
    ${limits.map(gauge)}
  </div>`;
}
