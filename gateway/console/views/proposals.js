// A session's proposals, apart from those that it found on its base.
import { joined, plural, sentence } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Badge, Fold, Notice, Section } from "../parts/basics.js";
import { Reading } from "./artifacts.js";

export function Proposals({ session, proposals, version }) {
  if (!proposals.length) return null;
  const { own = [], found = [] } = Object.groupBy(proposals, ({ status }) => (status === "unchanged" ? "found" : "own"));
  const listed = (some) =>
    html`<ul class="proposals">${some.map((one) => html`<li key=${one.path}><${Proposal} ...${one} session=${session.id} version=${version} /></li>`)}</ul>`;
  return html`<${Section} title="Proposals">
    ${own.length > 0 && listed(own)}
    ${found.length > 0 && html`<${Fold} summary="${plural(found.length, "proposal")} already on ${session.workspace.base ?? "its base"}">${listed(found)}<//>`}
  <//>`;
}

function Proposal({ id, title, metadata: { priority, dependencies }, problem, path, status, session, version }) {
  const summary = html`<span class="grow">
      <strong>${title}</strong>
      <small>${joined(id, priority && `${priority} priority`, dependencies.length > 0 && `needs ${dependencies.join(", ")}`)}</small>
    </span>
    ${status && html`<${Badge} word=${status} />`}`;
  return html`<${Fold} summary=${summary}><${Reading} session=${session} name=${path} version=${version} /><//>
    ${problem && html`<${Notice}>${sentence(problem)}<//>`}`;
}
