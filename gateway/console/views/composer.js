// Where a person writes to a session, or is told why they cannot.
import { newId, patch, path, post, taskRoute } from "../lib/api.js";
import { excerpt } from "../lib/format.js";
import { useAction, useShared } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { unlessBlocked } from "../lib/pass.js";
import { Select } from "../parts/basics.js";
import { Trouble } from "../parts/problems.js";

export function Composer({ session, delegates, running, after, reload, openDialog, onSent }) {
  const { me } = useShared();
  const cancel = useAction(() => post(taskRoute(running, session.caller, "/cancel")));
  const stop = running && html`<button type="button" disabled=${cancel.busy} onClick=${cancel.run}>Cancel turn</button>`;
  const instead = (text, dialog) =>
    html`<div class="composer closed">
      <p class="grow muted">${text}</p>
      ${stop}<button onClick=${() => openDialog(dialog)}>${dialog}…</button>
    </div>`;
  let body = html`<${Message} ...${{ session, delegates, after, reload, onSent, stop }} />`;
  if (session.caller !== me.name) body = instead(`Only ${session.caller} can write here. Fork it to carry on.`, "Fork");
  else if (session.state === "closed" && session.closed_reason !== "expired") {
    body = instead(`This session was ${session.closed_reason}.`, "Resume");
  }
  return html`<${Trouble} problem=${cancel.problem} />${body}`;
}

function Message({ session, delegates, after, reload, onSent, stop }) {
  const [draft, write, keep] = useDraft(session.id);
  const [chosen, choose] = useState(session.skill);
  const box = useRef();
  const able = delegates.filter(({ name }) => !session.delegate || name === session.delegate);
  const skills = [...new Set(able.flatMap((delegate) => delegate.skills))];
  const skill = skills.includes(chosen) ? chosen : (skills[0] ?? session.skill);
  const send = useAction(async () => {
    const sent = keep({ after: after ?? null, ...draft });
    await post("tasks", { id: sent.id, input: sent.text, skill, session: session.id, after: sent.after });
    write("");
    onSent();
    if (!session.title) patch(path`sessions/${session.id}`, { title: excerpt(draft.text, 60) }).then(reload, reload);
  });
  const ready = draft.text.trim() && skill;
  const submit = (event) => {
    event.preventDefault();
    if (ready) send.run();
  };
  const onKeyDown = (event) => {
    const hasKeyboard = !matchMedia("(pointer: coarse)").matches;
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && hasKeyboard) submit(event);
  };
  useLayoutEffect(() => {
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [draft.text]);
  const nobody = able.length > 0 && !skill;
  return html`<${Trouble} problem=${send.problem} />
    <form class="composer" onSubmit=${submit}>
      <textarea
        ref=${box}
        rows="1"
        aria-label="Message"
        placeholder=${nobody ? "No skill is on offer. See Delegates." : `Message ${session.delegate ?? "a delegate"}`}
        value=${draft.text}
        readOnly=${send.busy}
        onInput=${(event) => write(event.target.value)}
        onKeyDown=${onKeyDown}
      />
      <div class="buttons end">
        ${skills.length > 1 && html`<${Select} aria-label="Skill" value=${skill} choices=${skills} onChoice=${choose} />`}
        ${stop}
        <button class="primary" disabled=${!ready || send.busy}>Send</button>
      </div>
    </form>`;
}

/** A draft outlasts a reload with its task id and what it was sent after, so that sending it again cannot run it twice. */
function useDraft(session) {
  const key = `draft ${location.pathname} ${session}`;
  const [draft, setDraft] = useState(() => unlessBlocked(() => JSON.parse(sessionStorage.getItem(key))) ?? { text: "" });
  function keep(next) {
    setDraft(next);
    unlessBlocked(() => (next.text ? sessionStorage.setItem(key, JSON.stringify(next)) : sessionStorage.removeItem(key)));
    return next;
  }
  return [draft, (text) => keep({ text, id: newId() }), keep];
}
