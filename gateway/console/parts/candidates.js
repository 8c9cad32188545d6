// The delegates that tried one task, side by side.
import { get, taskRoute } from "../lib/api.js";
import { count, dollars, duration, excerpt, plural } from "../lib/format.js";
import { useClock, useResource } from "../lib/hooks.js";
import { html, useEffect, useState } from "../lib/html.js";
import { reviewLink, sessionLink, taskLink } from "../lib/router.js";
import { failureTitle } from "../lib/wording.js";
import { Badge } from "./basics.js";
import { Checks } from "./checks.js";
import { resultOf } from "./payloads.js";
import { Loaded, Remark } from "./problems.js";

const POLL_MS = 2000;
const ANSWER_CHARS = 200;

/** `{parent, children}`, kept fresh until all have ended. A child that is no longer kept is left out. */
export function useChildren(task) {
  const [isOver, setOver] = useState(false);
  const find = (id) => get(taskRoute(id, task.caller));
  const unlessGone = (problem) => (problem.code === "TASK_NOT_FOUND" ? null : Promise.reject(problem));
  async function load() {
    const parent = task.ended_at ? task : await find(task.id);
    const children = await Promise.all(parent.children.map((id) => find(id).catch(unlessGone)));
    return { parent, children: children.filter(Boolean) };
  }
  const resource = useResource(load, [task.id, task.ended_at], { every: isOver ? null : POLL_MS });
  const { data } = resource;
  useEffect(() => setOver(Boolean(data) && [data.parent, ...data.children].every((one) => one.ended_at)), [data]);
  return resource;
}

export function Candidates({ task }) {
  return html`<${Loaded} resource=${useChildren(task)}>${(family) => html`<${Comparison} ...${family} />`}<//>`;
}

function Comparison({ parent, children }) {
  const unmatched = [...children];
  const cards = parent.candidates.delegates.map((name) => {
    const at = unmatched.findIndex(({ delegate }) => delegate === name); // one delegate may be named twice
    const [child] = at < 0 ? [] : unmatched.splice(at, 1);
    return child ? html`<${Candidate} key=${child.id} child=${child} parent=${parent} />` : html`<${Untried} name=${name} parent=${parent} />`;
  });
  return html`<p class="muted">${summaryOf(parent, children)}</p>
    <ul class="candidates" aria-label="Candidates">${cards}</ul>`;
}

function summaryOf({ candidates: { delegates, run }, winner, ended_at, in_workspace }, children) {
  const how = `${plural(delegates.length, "candidate")}, ${run === "in_turn" ? "one after another" : "all at once"}.`;
  const won = children.find(({ id }) => id === winner);
  if (won) return `${how} The winner is ${won.delegate}${in_workspace ? ", and its work is in its own session" : ""}.`;
  const isChoice = ended_at && children.some(({ state }) => state === "completed");
  return isChoice ? `${how} Nothing was checked, so the choice is yours.` : how;
}

function Candidate({ child, parent }) {
  const { id, caller, delegate, session, state, error, usage, repairs } = child;
  const hasWon = id === parent.winner;
  const answer = excerpt(resultOf(child), ANSWER_CHARS);
  const figures = { Time: html`<${Elapsed} ...${child} />`, Cost: dollars(usage?.cost_usd), Tokens: count(usage?.total_tokens) };
  return html`<li class="card stack candidate ${hasWon ? "winner" : ""}" aria-label=${delegate}>
    <header>
      <strong class="grow">${delegate}</strong>
      ${hasWon ? html`<span class="badge good">Winner</span>` : html`<${Badge} word=${state} />`}
    </header>
    <dl>${Object.entries(figures).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
    ${answer && html`<p>${answer}</p>`}
    ${state === "cancelled" && html`<p class="muted"><${Remark} text=${error.message} /></p>`}
    ${state === "failed" && html`<p class="muted">${failureTitle(error.code)}.</p>`}
    <${Checks} checks=${child.checks} />
    ${repairs > 0 && html`<small>After ${plural(repairs, "repair")}</small>`}
    <footer>
      ${child.in_workspace && html`<a class="button" href=${reviewLink(session)} aria-label="Review the work of ${delegate}">Review</a>`}
      <a href=${sessionLink(session)} aria-label="Conversation with ${delegate}">Conversation</a>
      <a href=${taskLink(id, caller)} aria-label="Details of ${delegate}">Details</a>
    </footer>
  </li>`;
}

function Elapsed({ started_at, ended_at }) {
  const now = useClock(ended_at ? 3_600_000 : 1000);
  return duration(started_at && Math.max(0, (ended_at ? Date.parse(ended_at) : now) - Date.parse(started_at)));
}

function Untried({ name, parent }) {
  const word = !parent.ended_at ? "waiting" : parent.winner && parent.candidates.run === "in_turn" ? "not needed" : "not tried";
  return html`<li class="card stack candidate" aria-label=${name}>
    <header><strong class="grow">${name}</strong><${Badge} word=${word} /></header>
  </li>`;
}
