// Tasks, latency and cost over time, and budgets.
import { all, get, now } from "../lib/api.js";
import { count, dollars, duration, moment } from "../lib/format.js";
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
  const ended = sum((step) => step.completed + step.failed + step.cancelled);
  if (!ended) {
    return html`<${Empty} icon="usage" title="No task ended in this time">Choose a longer range, or start a <a href="#/sessions">session</a>.<//>`;
  }
  const completed = sum((step) => step.completed);
  const totals = {
    Tasks: count(ended),
    Failed: count(sum((step) => step.failed)),
    "Mean latency": duration(completed ? sum((step) => step.latency_ms * step.completed) / completed : null),
    Tokens: count(usage.total_tokens),
    Cost: dollars(usage.cost_usd),
  };
  const series = (label, colour, name) => ({ label, colour, values: steps.map((step) => step?.[name] ?? null) });
  const outcomes = [series("Completed", "accent", "completed"), series("Failed", "bad", "failed"), series("Cancelled", "faint", "cancelled")];
  return html`<dl class="card totals">
      ${Object.entries(totals).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
    </dl>
    <${Plot} title="Tasks" times=${times} series=${outcomes} format=${count} whole />
    <div class="pair">
      <${Plot} title="Latency" times=${times} series=${[series("Mean", "accent", "latency_ms")]} format=${duration} line />
      <${Plot} title="Cost" times=${times} series=${[series("Cost", "accent", "cost_usd")]} format=${dollars} />
    </div>
    <${Split} noun="delegate" by=${usage.by_delegate} />
    ${me.operator && html`<${Split} noun="caller" by=${usage.by_caller} />`}`;
}

function Split({ noun, by }) {
  const rows = Object.entries(by).map(([name, usage]) => [name, count(usage.total_tokens), dollars(usage.cost_usd)]);
  if (!rows.length) return null;
  return html`<${Section} title="By ${noun}">
    <div class="card figures"><${Table} label="Usage by ${noun}" columns=${["Name", "Tokens", "Cost"]} rows=${rows} /></div>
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
      <span>${format(used)} of ${format(most)}</span>
    </div>`;
  return html`<div class="card stack">
    <header>
      <strong class="grow">${caller}</strong>
      ${limits.some(([, used, most]) => used >= most) && html`<${Badge} word="used up" />`}
      <small>Resets ${moment(resets_at)}</small>
    </header>
    ${limits.map(gauge)}
  </div>`;
}
