// What surrounds every view once signed in: navigation, the count of open questions, and word of an outage.
import { all, get, post } from "../lib/api.js";
import { isOutage, Shared, useAction, useResource } from "../lib/hooks.js";
import { html, useEffect, useLayoutEffect, useRef } from "../lib/html.js";
import { keepPass } from "../lib/pass.js";
import { usePlace } from "../lib/router.js";
import { Empty, Page } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Contained, Loaded } from "../parts/problems.js";
import { Delegates } from "./delegates.js";
import { Inbox } from "./inbox.js";
import { Session } from "./session.js";
import { Sessions } from "./sessions.js";
import { Task } from "./task.js";
import { Tasks } from "./tasks.js";
import { Usage } from "./usage.js";

const AREAS = [
  { name: "inbox", label: "Inbox", List: Inbox },
  { name: "sessions", label: "Sessions", List: Sessions, Item: Session },
  { name: "tasks", label: "Tasks", List: Tasks, Item: Task },
  { name: "delegates", label: "Delegates", List: Delegates },
  { name: "usage", label: "Usage", List: Usage },
];

export function Shell() {
  const whoami = useResource(() => get("whoami"), []);
  const inbox = useResource(() => all("questions", { state: "open" }), [], { every: 2000, always: true });
  const { parts, query } = usePlace();
  const [name, id, tab] = parts;
  const area = AREAS.find((one) => one.name === (name || "inbox"));
  const View = (id ? area?.Item : area?.List) ?? Nowhere;
  const viewKey = JSON.stringify([area?.name, id, id && query.caller]);
  const waiting = inbox.data?.length ?? 0;
  const main = useRef();
  const signOut = useAction(() => post("sign-out").then(() => keepPass(null)));

  useEffect(() => {
    document.title = `${waiting ? `(${waiting}) ` : ""}${area?.label ?? "Not found"} · ldp-gateway`;
  }, [waiting, area]);
  useLayoutEffect(() => {
    main.current.scrollTop = 0;
    main.current.focus();
  }, [viewKey]);

  const link = (one) =>
    html`<a href="#/${one.name}" aria-current=${one === area ? "page" : null}>
      <${Icon} name=${one.name} /><span>${one.label}</span>
      ${one.name === "inbox" && waiting > 0 && html`<span class="count">${waiting}</span>`}
    </a>`;
  return html`<div class="shell ${View === Session ? "immersed" : ""}">
    <header class="brand"><img src="console/icon.svg" alt="" width="24" height="24" />ldp-gateway</header>
    <nav class="areas" aria-label="Console">${AREAS.map(link)}</nav>
    <aside class="account" aria-label="Account">
      <span class="grow clipped">${whoami.data?.name}${whoami.data?.operator && html`<small> operator</small>`}</span>
      <button class="quiet" disabled=${signOut.busy} onClick=${() => (signOut.problem ? keepPass(null) : signOut.run())}>
        ${signOut.problem ? "Sign out here only" : "Sign out"}
      </button>
    </aside>
    <div class="outage" role="status">
      ${signOut.problem && `You are still signed in, as the pass could not be revoked: ${signOut.problem.message} `}
      ${isOutage(inbox.problem) && "The gateway does not answer. This page will catch up when it is back."}
    </div>
    <main ref=${main} tabindex="0">
      <${Loaded} resource=${whoami}>
        ${(me) =>
          html`<${Shared.Provider} value=${{ me, inbox }}>
            <${Contained} key=${viewKey}><${View} id=${id} tab=${tab} query=${query} /><//>
          <//>`}
      <//>
    </main>
  </div>`;
}

function Nowhere() {
  return html`<${Page} title="Not found">
    <${Empty} icon="gateway" title="There is no such page">Check the link, or go to the <a href="#/inbox">inbox</a>.<//>
  <//>`;
}
