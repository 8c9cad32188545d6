// What surrounds every view once signed in: navigation, the count of open questions, and word of an outage.
import { get, post } from "../lib/api.js";
import { fullSentence } from "../lib/format.js";
import { isOutage, Shared, useAction, useResource } from "../lib/hooks.js";
import { html, useEffect, useLayoutEffect, useRef } from "../lib/html.js";
import { useInbox } from "../lib/inbox.js";
import { useNotifications } from "../lib/notifications.js";
import { keepPass } from "../lib/pass.js";
import { usePlace } from "../lib/router.js";
import { keepOnlyDraftsOf } from "../lib/storage.js";
import { Empty, Page } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Contained, Loaded } from "../parts/problems.js";
import { Delegates } from "./delegates.js";
import { Inbox } from "./inbox.js";
import { Session } from "./session.js";
import { Sessions } from "./sessions.js";
import { whyLinkFailed } from "./sign-in.js";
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

async function whoIsThis() {
  const me = await get("whoami");
  keepOnlyDraftsOf(me.name);
  return me;
}

/** `linkProblem` is why a sign-in link did nothing. */
export function Shell({ linkProblem, onDismiss }) {
  const whoami = useResource(whoIsThis, []);
  const inbox = useInbox();
  useNotifications(inbox);
  const { parts, query } = usePlace();
  const [name, id, tab] = parts;
  const area = AREAS.find((one) => one.name === (name || "inbox"));
  const View = (id ? area?.Item : area?.List) ?? Nowhere;
  const viewKey = JSON.stringify([area?.name, id, id && query.caller]);
  const waiting = inbox.data?.length ?? 0;
  const main = useRef();
  const leave = () => keepPass(null, { isWanted: true });
  const signOut = useAction(() => post("sign-out").then(leave));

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
      <button class="quiet" disabled=${signOut.busy} onClick=${() => (signOut.problem ? leave() : signOut.run())}>
        ${signOut.problem ? "Sign out here only" : "Sign out"}
      </button>
    </aside>
    <div class="outage" role="status">
      ${signOut.problem && `You are still signed in, as the pass could not be revoked: ${signOut.problem.message} `}
      ${inbox.streamProblem && streamTrouble(inbox.streamProblem)}
      ${linkProblem &&
      whoami.data &&
      html`<p>
        ${whyLinkFailed(linkProblem)} You are still signed in as ${whoami.data.name}.
        <button class="inline" onClick=${onDismiss}>Dismiss</button>
      </p>`}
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

function streamTrouble(problem) {
  if (isOutage(problem)) return "The gateway does not answer. This page will catch up when it is back.";
  return `New questions may show late. ${fullSentence(problem.message)}`;
}

function Nowhere() {
  return html`<${Page} title="Not found">
    <${Empty} icon="gateway" title="There is no such page">Check the link, or go to the <a href="#/inbox">inbox</a>.<//>
  <//>`;
}
