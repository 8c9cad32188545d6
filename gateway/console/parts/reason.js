// The reason that may go with a denial.
import { html, useLayoutEffect, useRef } from "../lib/html.js";
import { Field } from "./basics.js";

/** `reason` is null until it is asked for. */
export const denialWith = (reason) => ({ decision: "deny", text: reason?.trim() || undefined });

export function AddReason({ reason, onReason }) {
  return reason === null && html`<button type="button" class="quiet add-reason" onClick=${() => onReason("")}>Add a reason…</button>`;
}

export function Reason({ label, reason, onReason, readOnly }) {
  const box = useRef();
  useLayoutEffect(() => box.current?.focus(), [reason === null]);
  if (reason === null) return null;
  return html`<${Field} label=${label}>
    <textarea
      ref=${box}
      rows="2"
      placeholder="Tell the agent why, or what to do instead"
      value=${reason}
      readOnly=${readOnly}
      onInput=${(event) => onReason(event.target.value)}
    />
  <//>`;
}
