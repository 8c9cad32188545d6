// The ways to answer a request for permission: for this once, or for longer.
import { reachInWords, revealed } from "../lib/format.js";
import { useShared } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { GuardedButton } from "./guarded-button.js";
import { AddReason, denialWith, Reason } from "./reason.js";

// An option is labelled by its kind, which is what it does; the agent's name for it could say anything.
const LABELS = new Map([
  ["allow_once", "Allow once"],
  ["reject_once", "Deny"],
  ["allow_always", "Always allow"],
  ["reject_always", "Always deny"],
]);
// What the gateway takes for the same request: see gateway/model/tool_requests.py.
const SAME = new Map([
  ["execute", "This exact command, in this folder"],
  ["edit", "Any such change to these files"],
  ["read", "Reading these files"],
  ["network", "This host and port"],
]);

export function PermissionOptions({ question, answer, busy, isClosed }) {
  const { me } = useShared();
  const [reason, setReason] = useState(null);
  const choices = choicesFor(question, reason).filter(({ allows }) => me.operator || !(allows && question.for_operator));
  const button = ({ key, label, note, reach, isPrimary, gives }) =>
    html`<${GuardedButton} key=${key} subject=${question.id} class=${isPrimary ? "primary" : ""} disabled=${busy} onClick=${() => answer(gives)}>
      <span>
        ${label}${note && html`<small>${note}</small>`}
        ${reach && html`<small class="reach">Holds ${reachInWords(reach)}. It cannot be taken back here.</small>`}
      </span>
    <//>`;
  const lasting = choices.filter(({ lasts }) => lasts);
  return html`<${Reason} label="Reason for denying" reason=${reason} onReason=${setReason} readOnly=${isClosed} />
    ${!isClosed &&
    html`<div class="options stack">
      ${question.for_operator && !me.operator && html`<p class="muted">Only an operator can allow this. Deny it to go on without.</p>`}
      <div class="buttons once">
        ${choices.filter(({ lasts }) => !lasts).map(button)}
        ${!question.for_operator && html`<${AddReason} reason=${reason} onReason=${setReason} />`}
      </div>
      ${lasting.length > 0 && html`<div class="lasting">${lasting.map(button)}</div>`}
    </div>`}`;
}

function choicesFor({ options, tool_call: call, for_operator }, reason) {
  const kinds = [...LABELS.keys()];
  const rank = ({ kind }) => (LABELS.has(kind) ? kinds.indexOf(kind) : kinds.length);
  const first = (kind) => options.find((option) => option.kind === kind);
  // The option that the gateway picks for a denial, and so the only one that a reason can go with.
  const denial = first("reject_once") ?? first("reject_always") ?? { name: "", kind: "reject_once" };
  const denying = denialWith(reason);
  const choice = (option) => {
    const { id, name, kind, reach } = option;
    const allows = kind.startsWith("allow");
    const usual = LABELS.get(kind) ?? (allows ? "Allow" : "Deny");
    const gives = option === denial ? denying : { option: id };
    const isNetwork = call?.kind === "network";
    return {
      key: `option ${id}`,
      label: gives.text ? `${usual} with this reason` : isNetwork && kind === "allow_once" ? "Allow for this turn" : usual,
      note: !isNetwork && name.toLowerCase() !== usual.toLowerCase() && revealed(name),
      isPrimary: !reach && (denying.text ? option === denial : kind === "allow_once"),
      lasts: Boolean(reach),
      reach,
      allows,
      gives,
    };
  };
  const remembered = {
    key: "session",
    label: "Allow for this session",
    note: `${SAME.get(call?.kind) ?? "This exact request"}. You can take it back in the transcript.`,
    gives: { decision: "allow", remember: "session" },
    allows: true,
    lasts: true,
  };
  const offered = [...new Set([...options, denial])].sort((one, other) => rank(one) - rank(other)).map(choice);
  return first("allow_once") && !for_operator ? [remembered, ...offered] : offered;
}
