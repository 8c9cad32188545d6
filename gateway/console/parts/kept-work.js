// Where the work of a closed session is, and how to get it back.
import { html } from "../lib/html.js";
import { Notice } from "./basics.js";

/** The branch is named after the ref, so that one rescue is not in the way of the next. */
const rescue = (ref) => `git switch -c rescued-${ref.split("/").pop()} ${ref}`;

export function KeptWork({ recovery_ref, kept_folder }) {
  if (!recovery_ref && !kept_folder) return null;
  return html`<${Notice} tone="plain">
    ${recovery_ref && html`<p>To get its unmerged work back, run this in the project's repository: <code class="command">${rescue(recovery_ref)}</code></p>`}
    ${kept_folder && html`<p>Files that git does not hold are kept in <code>${kept_folder}</code></p>`}
  <//>`;
}
