import { excerpt, joined, span, usageLine } from "../lib/format.js";
import { useShared } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useKeptList } from "../lib/kept-list.js";
import { taskLink } from "../lib/router.js";
import { GATEWAY } from "../lib/transcript.js";
import { failureTitle } from "../lib/wording.js";
import { Ago, Badge, Empty, Filter, More, Page } from "../parts/basics.js";
import { Loaded } from "../parts/problems.js";

const STATES = [
  ["", "Any state"],
  ["queued", "Queued"],
  ["running", "Running"],
  ["completed", "Completed"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];

export function Tasks({ query }) {
  const { me } = useShared();
  const tasks = useKeptList("tasks", { state: query.state }, { every: 5000 });
  const row = (task) =>
    html`<li key="${task.caller} ${task.id}">
      <a href=${taskLink(task.id, task.caller)}>
        <strong class="clipped">${excerpt(task.input) || task.id}</strong>
        <${Badge} word=${task.state} />
        <small>
          ${joined(
            task.caller !== me.name && task.caller,
            task.state === "failed" && failureTitle(task.error.code),
            [task.skill, GATEWAY].includes(task.delegate) ? task.skill : `${task.skill} by ${task.delegate}`,
            task.candidates && "with candidates",
            task.origin?.tool === "candidate" && "as a candidate",
            span(task.started_at, task.ended_at),
            usageLine(task.usage),
          )}
        </small>
        <small><${Ago} at=${task.created_at} /></small>
      </a>
    </li>`;
  const none = query.state
    ? html`<${Empty} icon="tasks" title="No task matches"><a href="#/tasks">Clear the filter</a> to see them all.<//>`
    : html`<${Empty} icon="tasks" title="No tasks yet">Each message is a task. Start a <a href="#/sessions">session</a>, or run <code>ldp-gateway send</code>.<//>`;
  return html`<${Page} title="Tasks" actions=${html`<${Filter} name="state" query=${query} choices=${STATES} />`}>
    <${Loaded} resource=${tasks}>
      ${({ items }) => (items.length ? html`<ul class="card rows">${items.map(row)}</ul><${More} list=${tasks} />` : none)}
    <//>
  <//>`;
}
