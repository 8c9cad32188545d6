// What can be done to a session, short of ending it.
import { patch, path, post } from "../lib/api.js";
import { count, dollars, excerpt, moment } from "../lib/format.js";
import { useRepeatable } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { go, sessionLink } from "../lib/router.js";
import { Facts, Field, Select } from "../parts/basics.js";
import { Dialog } from "../parts/dialog.js";
import { ParentLink } from "./session-notes.js";

function DelegateField({ session, delegates }) {
  const [value, setValue] = useState("");
  const others = delegates.map(({ name }) => name).filter((name) => name !== session.delegate);
  const choices = [["", session.delegate ?? "Let the gateway choose"], ...others];
  return html`<${Field} label="Delegate"><${Select} name="delegate" value=${value} choices=${choices} onChoice=${setValue} /><//>`;
}

/** With a `task`, it forks at the end of that turn. */
export function Fork({ session, delegates, task, onClose }) {
  const repeatable = useRepeatable();
  const submit = async (fields) => go(sessionLink((await post(path`sessions/${session.id}/fork`, repeatable({ ...fields, at: task?.id }))).id));
  return html`<${Dialog} title=${task ? "Fork from this turn" : "Fork this session"} verb="Fork" onSubmit=${submit} onClose=${onClose}>
    ${task && html`<blockquote class="said">${excerpt(task.input)}</blockquote>`}
    <p class="muted">
      The fork is a new session${session.project && " with a copy of the files"}${task && ", as things stood at the end of this turn"}. This one stays as it is.
    </p>
    <fieldset class="field">
      <legend>It starts from</legend>
      <div class="checks">
        <label class="check"><input type="radio" name="mode" value="full" defaultChecked />The full transcript</label>
        <label class="check"><input type="radio" name="mode" value="summary" />A summary</label>
      </div>
    </fieldset>
    <${DelegateField} session=${session} delegates=${delegates} />
    <${Field} label="Title (optional)"><input name="title" autocomplete="off" placeholder=${session.title} /><//>
  <//>`;
}

const revert = (session, task) => post(path`sessions/${session.id}/revert`, { task });

export function Revert({ session, task, onClose }) {
  return html`<${Dialog} title="Revert to before this turn" verb="Revert" danger onSubmit=${() => revert(session, task.id)} onClose=${onClose}>
    <blockquote class="said">${excerpt(task.input)}</blockquote>
    <p class="muted">The files go back to how they were before this message. That also takes back later turns' changes, and your own edits.</p>
    <p class="muted">The conversation stays, and the agent is told. You can undo this.</p>
  <//>`;
}

export function Undo({ session, reset, onClose }) {
  return html`<${Dialog} title="Undo this step" verb="Undo" danger onSubmit=${() => revert(session, reset)} onClose=${onClose}>
    <p class="muted">The files go back to how they were just before it, without any change made since. You can undo that in turn.</p>
  <//>`;
}

export function Continue({ session, onClose }) {
  const repeatable = useRepeatable();
  const submit = (fields) => post(path`sessions/${session.id}/continue`, repeatable(fields));
  return html`<${Dialog} title="Continue afresh" verb="Continue" onSubmit=${submit} onClose=${onClose}>
    <p class="muted">The agent forgets this conversation, and keeps its instructions and files.</p>
    <${Field} label="What it should know (optional)"><textarea name="seed" rows="4" /><//>
    <${Field} label="What it should do"><textarea name="input" rows="3" required /><//>
  <//>`;
}

export function Resume({ session, delegates, onClose }) {
  const [title, verb] = session.state === "open" ? ["Change delegate", "Change"] : ["Resume this session", "Resume"];
  const submit = (fields) => post(path`sessions/${session.id}/resume`, fields);
  return html`<${Dialog} title=${title} verb=${verb} onSubmit=${submit} onClose=${onClose}>
    <p class="muted">
      A new delegate is given the turns that it has missed.${session.project && !session.workspace && " The session gets a new worktree from the base."}
    </p>
    <${DelegateField} session=${session} delegates=${delegates} />
  <//>`;
}

export function Rename({ session, onClose }) {
  const submit = ({ title = null }) => patch(path`sessions/${session.id}`, { title });
  return html`<${Dialog} title="Rename this session" verb="Rename" onSubmit=${submit} onClose=${onClose}>
    <${Field} label="Title"><input name="title" autocomplete="off" defaultValue=${session.title ?? ""} /><//>
  <//>`;
}

export function Details({ session, onClose }) {
  const { workspace, parent, usage, labels } = session;
  const facts = {
    Id: session.id,
    "Started by": session.caller,
    Delegate: session.delegate,
    Model: session.model,
    Started: moment(session.created_at),
    "Forked from": parent && html`<${ParentLink} parent=${parent} />`,
    Labels: (Array.isArray(labels) ? labels : Object.entries(labels).map((pair) => pair.join("="))).join(", "),
    Branch: workspace?.branch,
    Folder: workspace?.path,
    Node: workspace?.node,
    Tokens: usage && `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out`,
    Cost: usage && dollars(usage.cost_usd),
    Instructions: session.instructions,
  };
  return html`<${Dialog} title="Details" onClose=${onClose}><${Facts} of=${facts} /><//>`;
}
