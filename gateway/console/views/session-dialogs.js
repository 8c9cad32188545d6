// What can be done to a session, short of ending it.
import { patch, path, post } from "../lib/api.js";
import { count, dollars, moment, titleOf } from "../lib/format.js";
import { useRepeatable } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { go, sessionLink } from "../lib/router.js";
import { Facts, Field, Select } from "../parts/basics.js";
import { Dialog } from "../parts/dialog.js";

function DelegateField({ session, delegates }) {
  const [value, setValue] = useState("");
  const others = delegates.map(({ name }) => name).filter((name) => name !== session.delegate);
  const choices = [["", session.delegate ?? "Let the gateway choose"], ...others];
  return html`<${Field} label="Delegate"><${Select} name="delegate" value=${value} choices=${choices} onChoice=${setValue} /><//>`;
}

export function Fork({ session, delegates, onClose }) {
  const repeatable = useRepeatable();
  const submit = async (fields) => go(sessionLink((await post(path`sessions/${session.id}/fork`, repeatable(fields))).id));
  return html`<${Dialog} title="Fork this session" verb="Fork" onSubmit=${submit} onClose=${onClose}>
    <p class="muted">The fork is a new session${session.project && " with a copy of the files"}. This one stays as it is.</p>
    <fieldset class="field">
      <legend>It starts from</legend>
      <div class="checks">
        <label class="check"><input type="radio" name="mode" value="full" defaultChecked />The full transcript</label>
        <label class="check"><input type="radio" name="mode" value="summary" />A summary</label>
      </div>
    </fieldset>
    <${DelegateField} session=${session} delegates=${delegates} />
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
    Caller: session.caller,
    Delegate: session.delegate,
    Model: session.model,
    Started: moment(session.created_at),
    "Forked from": parent && html`<a href=${sessionLink(parent.session)}>${titleOf({ id: parent.session })}</a>`,
    Labels: (Array.isArray(labels) ? labels : Object.entries(labels).map((pair) => pair.join("="))).join(", "),
    Branch: workspace?.branch,
    Folder: workspace?.path,
    Node: workspace?.node,
    "Tokens in, out": usage && `${count(usage.input_tokens)}, ${count(usage.output_tokens)}`,
    Cost: usage && dollars(usage.cost_usd),
    Instructions: session.instructions,
  };
  return html`<${Dialog} title="Details" onClose=${onClose}><${Facts} of=${facts} /><//>`;
}
