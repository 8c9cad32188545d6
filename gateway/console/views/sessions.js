import { all, post } from "../lib/api.js";
import { joined, titleOf, usageLine } from "../lib/format.js";
import { useRepeatable, useResource, useShared } from "../lib/hooks.js";
import { html, useLayoutEffect, useState } from "../lib/html.js";
import { useKeptList } from "../lib/kept-list.js";
import { go, sessionLink, setQuery } from "../lib/router.js";
import { Ago, Empty, Field, Filter, More, Page, Select, SessionBadge } from "../parts/basics.js";
import { Dialog } from "../parts/dialog.js";
import { Icon } from "../parts/icons.js";
import { Loaded, Trouble } from "../parts/problems.js";

const TYPING_MS = 300;
const STATES = [["", "Any state"], ["open", "Open"], ["merging", "Merging"], ["closed", "Closed"]];

export function Sessions({ query }) {
  const { me } = useShared();
  const { project, state } = query;
  const q = /[\p{L}\p{N}]/u.test(query.q ?? "") ? query.q : null;
  const sessions = useKeptList("sessions", { project, state, q, order: "activity" }, { every: 5000 });
  const [starting, setStarting] = useState(false);
  const start = html`<button class="primary" onClick=${() => setStarting(true)}><${Icon} name="plus" />New session</button>`;
  const row = (session) =>
    html`<li key=${session.id}>
      <a href=${sessionLink(session.id)}>
        <span class="titled"><strong class="clipped">${titleOf(session)}</strong><${ForkMark} session=${session} /></span>
        <${SessionBadge} session=${session} />
        <small>
          ${joined(session.caller !== me.name && session.caller, session.delegate, session.project, session.preset, usageLine(session.usage))}
        </small>
        <small><${Ago} at=${session.active_at} /></small>
      </a>
    </li>`;
  const none =
    project || state || q
      ? html`<${Empty} icon="sessions" title="No session matches">
          ${q && "A search looks for whole words in titles, messages and answers. "}<a href="#/sessions">Clear the filters</a> to see them all.
        <//>`
      : html`<${Empty} icon="sessions" title="No sessions yet">Choose New session to put an agent to work.<//>`;
  return html`<${Page} title="Sessions" actions=${start}>
    <div class="filters">
      <${Search} value=${query.q ?? ""} />
      <${Filter} name="project" query=${query} choices=${[["", "All projects"], ...me.projects]} />
      <${Filter} name="state" query=${query} choices=${STATES} />
    </div>
    <${Loaded} resource=${sessions}>
      ${({ items }) => (items.length ? html`<ul class="card rows">${items.map(row)}</ul><${More} list=${sessions} />` : none)}
    <//>
    ${starting && html`<${NewSession} project=${project} onClose=${() => setStarting(false)} />`}
  <//>`;
}

/** A fork may have its parent's title, and so may that one's other forks. */
export function ForkMark({ session: { id, parent } }) {
  const mark = /candidate-\d+$/.exec(id)?.[0].replace("-", " ") ?? `fork ${[...id].slice(-6).join("")}`;
  return parent && html`<small class="fork-mark"><${Icon} name="fork" />${mark}</small>`;
}

/** Its words are kept in the URL, once the typing pauses. */
function Search({ value }) {
  const [typed, setTyped] = useState(value);
  useLayoutEffect(() => setTyped(value), [value]);
  useLayoutEffect(() => {
    if (typed === value) return;
    const timer = setTimeout(setQuery, TYPING_MS, { q: typed });
    return () => clearTimeout(timer);
  }, [typed, value]);
  const onInput = (event) => setTyped(event.target.value);
  return html`<input type="search" aria-label="Search sessions" placeholder="Search sessions" autocomplete="off" value=${typed} onInput=${onInput} />`;
}

function NewSession({ project: filtered, onClose }) {
  const { me } = useShared();
  const delegates = useResource(() => all("delegates"), []);
  const repeatable = useRepeatable();
  const [chosen, setChosen] = useState({ project: filtered });
  const names = delegates.data?.map(({ name }) => name) ?? [];
  const values = { delegate: names[0], ...chosen };
  const needsProject = me.presets.find(({ name }) => name === values.preset)?.workspace === "worktree";
  const select = (name, choices, required) => {
    const onChoice = (value) => setChosen((before) => ({ ...before, [name]: value }));
    return html`<${Select} name=${name} value=${values[name]} choices=${choices} required=${required} onChoice=${onChoice} />`;
  };
  const submit = async (fields) => go(sessionLink((await post("sessions", repeatable(fields))).id));
  const projectHint = me.projects.length
    ? "The agent works in a git worktree of its own, which you can review and merge."
    : "You have no projects. An operator can add them in the gateway's config.";
  return html`<${Dialog} title="New session" verb="Start" disabled=${!delegates.data} onSubmit=${submit} onClose=${onClose}>
    <${Trouble} problem=${delegates.problem} />
    <${Field} label="Delegate">${select("delegate", [...names, ["", "Let the gateway choose"]])}<//>
    <${Field} label="Project" hint=${projectHint}>${select("project", [["", "None"], ...me.projects], needsProject)}<//>
    <${Field} label="Preset" hint=${needsProject && "This preset needs a project."}>
      ${select("preset", [["", "None"], ...me.presets.map(({ name }) => name)])}
    <//>
    <${Field} label="Title (optional)"><input name="title" autocomplete="off" /><//>
  <//>`;
}
