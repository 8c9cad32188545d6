import { get, path } from "../lib/api.js";
import { joined, titleOf } from "../lib/format.js";
import { isOutage, useAction, useResource, useShared } from "../lib/hooks.js";
import { html, useMemo, useState } from "../lib/html.js";
import { canNotify, notifies, startNotifying, stopNotifying } from "../lib/notifications.js";
import { sessionLink } from "../lib/router.js";
import { Empty, Page } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Contained, Loaded, Trouble } from "../parts/problems.js";
import { Question } from "../parts/question.js";

const MOST_CLOSED = 20;

export function Inbox() {
  const { inbox } = useShared();
  const toggle = useAction(() => (notifies() ? stopNotifying() : startNotifying()));
  const bell = html`<button disabled=${toggle.busy} onClick=${toggle.run}>
    <${Icon} name="bell" />${notifies() ? "Turn off notifications" : "Turn on notifications"}
  </button>`;
  // A list that fails to load again must not take the forms, and what is typed in them, with it.
  return html`<${Page} title="Inbox" actions=${canNotify && bell}>
    ${toggle.problem && html`<div class="notice warn" role="alert">${toggle.problem.message}</div>`}
    ${inbox.data && !isOutage(inbox.problem) && html`<${Trouble} problem=${inbox.problem} retry=${inbox.reload} />`}
    ${inbox.data ? html`<${Questions} open=${inbox.data} />` : html`<${Loaded} resource=${inbox} />`}
  <//>`;
}

/** In the order that they came, so that a new one moves nothing. One that has closed elsewhere keeps its place. */
function Questions({ open }) {
  const [seen, done] = useMemo(() => [new Map(), new Set()], []);
  const [, redraw] = useState();
  const openIds = new Set(open.map(({ id }) => id));
  for (const question of [...open].reverse()) if (!done.has(question.id)) seen.set(question.id, question);
  for (const id of [...seen.keys()].filter((one) => !openIds.has(one)).slice(0, -MOST_CLOSED)) seen.delete(id);
  if (!seen.size) {
    return html`<${Empty} icon="inbox" title="Nothing needs you">
      When an agent asks for permission or an answer, it shows here and in the tab's title. To put one to work, go to <a href="#/sessions">Sessions</a>.
    <//>`;
  }
  const remove = (id) => {
    done.add(id);
    seen.delete(id);
    redraw({});
  };
  return [...seen].map(
    ([id, question]) => html`<${Contained} key=${id}><${Card} question=${question} isOpen=${openIds.has(id)} onDone=${() => remove(id)} /><//>`,
  );
}

function Card({ question, isOpen, onDone }) {
  const { data: closed } = useResource(async () => (isOpen ? null : get(path`questions/${question.id}`)), [isOpen]);
  return html`<${Question} question=${closed ?? question} source=${html`<${Source} question=${question} />`} onDone=${onDone} />`;
}

function Source({ question }) {
  const { me } = useShared();
  const { data: session } = useResource(() => get(path`sessions/${question.session}`), [question.session]);
  const facts = joined(session?.project, question.caller !== me.name && `for ${question.caller}`);
  return html`<small class="source clipped">
    <a href=${sessionLink(question.session)}>${titleOf(session ?? { id: question.session })}</a>${facts && ` · ${facts}`}
  </small>`;
}
