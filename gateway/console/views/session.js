// One session: its heading and actions, over its conversation or its review.
import { all, get, path } from "../lib/api.js";
import { joined, titleOf, usageLine } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html, useRef, useState } from "../lib/html.js";
import { reviewLink, sessionLink } from "../lib/router.js";
import { backLink } from "../lib/trail.js";
import { Notice, Page, SessionBadge } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Loaded, Remark } from "../parts/problems.js";
import { Close } from "./closing.js";
import { Conversation } from "./conversation.js";
import { Review } from "./review.js";
import { Continue, Details, Fork, Rename, Resume, Revert, Undo } from "./session-dialogs.js";
import { ForkMark } from "./sessions.js";

const DIALOGS = { Details, Rename, Fork, Continue, Resume, Revert, Undo, Close };

export function Session({ id, tab, query }) {
  const reviewing = tab === "review";
  // A conversation hears of changes from its stream, and a review has none.
  const resource = useResource(() => get(path`sessions/${id}`), [id], { every: reviewing ? 3000 : 10_000 });
  // An agent's options are known once it has run, and may change with each turn.
  const delegates = useResource(() => all("delegates"), [resource.data?.activity, resource.data?.model]).data ?? [];
  const [dialog, setDialog] = useState(null);
  const { data: session, reload } = resource;
  if (!session) {
    return resource.problem && html`<${Page} title="Session" back="#/sessions"><${Loaded} resource=${resource} /><//>`;
  }
  const { workspace } = session;
  const openDialog = (name, about) => setDialog({ name, about });
  const shared = { session, delegates, query, reload, openDialog };
  const closeDialog = () => {
    setDialog(null);
    reload();
  };
  return html`<div class="session">
    <header class="session-head">
      <div class="page-head">
        <a class="button quiet square" href=${backLink("#/sessions")} aria-label="Back"><${Icon} name="back" /></a>
        <div class="grow session-name">
          <div class="titled"><h1 class="clipped">${titleOf(session)}</h1><${ForkMark} session=${session} /></div>
          <${SessionBadge} session=${session} />
          <small class="clipped">
            ${joined(session.delegate, session.project, session.preset, workspace?.node && `on ${workspace.node}`, usageLine(session.usage))}
          </small>
        </div>
        <${Actions} session=${session} onChoice=${openDialog} />
      </div>
      ${(workspace || session.project) &&
      html`<nav class="tabs" aria-label="Session">
        <a href=${sessionLink(id)} aria-current=${reviewing ? null : "page"}>Conversation</a>
        <a href=${reviewLink(id)} aria-current=${reviewing ? "page" : null}>Review</a>
      </nav>`}
      ${workspace?.problem && html`<${Notice}>Its workspace has a problem. <${Remark} text=${workspace.problem} /><//>`}
    </header>
    <${reviewing ? Review : Conversation} ...${shared} />
    ${dialog && html`<${DIALOGS[dialog.name]} ...${shared} ...${dialog.about} onClose=${closeDialog} />`}
  </div>`;
}

function Actions({ session, onChoice }) {
  const menu = useRef();
  const open = session.state === "open";
  const item = (name, label) => {
    const choose = () => {
      menu.current.hidePopover();
      onChoice(name);
    };
    return html`<button class="quiet" onClick=${choose}>${label}</button>`;
  };
  const place = (event) => {
    const { bottom, right } = event.currentTarget.getBoundingClientRect();
    Object.assign(menu.current.style, { top: `${bottom + 4}px`, right: `${innerWidth - right}px` });
  };
  return html`<button class="square" popovertarget="actions" aria-label="Actions" onClick=${place}><${Icon} name="more" /></button>
    <div id="actions" class="menu" popover="auto" ref=${menu}>
      ${item("Details", "Details")}
      ${item("Rename", "Rename…")}
      ${item("Fork", "Fork…")}
      ${open && item("Continue", "Continue afresh…")}
      ${item("Resume", open ? "Change delegate…" : "Resume…")}
      ${open && item("Close", "Close…")}
    </div>`;
}
