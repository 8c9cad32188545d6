// The files that a session has written.
import { path, request } from "../lib/api.js";
import { bytes, revealed } from "../lib/format.js";
import { useAction, useList, useResource } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { save } from "../lib/save.js";
import { Empty, More, Section } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Markdown } from "../parts/markdown.js";
import { Loaded, Trouble } from "../parts/problems.js";

const READABLE_BYTES = 200_000;

export function Artifacts({ session, quietIfNone }) {
  const artifacts = useList(path`sessions/${session}/artifacts`, {});
  return html`<${Loaded} resource=${artifacts}>
    ${({ items }) =>
      items.length
        ? html`<${Section} title="Artifacts">
            <ul class="card rows">${items.map((one) => html`<${Artifact} key=${one.name} session=${session} ...${one} />`)}</ul>
            <${More} list=${artifacts} />
          <//>`
        : !quietIfNone && html`<${Empty} icon="download" title="No files yet">Ask the agent to write some, then refresh.<//>`}
  <//>`;
}

function Artifact({ session, name, size }) {
  const fetched = () => request(path`sessions/${session}/artifacts/${name}`);
  const [reading, setReading] = useState(false);
  const download = useAction(async () => save(await (await fetched()).blob(), name.split("/").pop()));
  const readable = /\.md$/i.test(name) && size <= READABLE_BYTES;
  return html`<li class="artifact">
    <span class="file-path grow">${revealed(name)}</span>
    <small>${bytes(size)}</small>
    ${readable && html`<button class="quiet" aria-expanded=${reading} onClick=${() => setReading(!reading)}>Read</button>`}
    <button class="quiet square" aria-label="Download ${name}" title="Download" disabled=${download.busy} onClick=${download.run}>
      <${Icon} name="download" />
    </button>
    <${Trouble} problem=${download.problem} />
    ${reading && html`<${Reading} fetched=${fetched} />`}
  </li>`;
}

function Reading({ fetched }) {
  const file = useResource(async () => ({ text: await (await fetched()).text() }), []);
  // Front matter would otherwise read as a rule and a heading.
  const fenced = (text) => text.replace(/^---\r?\n([^]*?)\r?\n---\r?\n/, "```\n$1\n```\n");
  return html`<div class="reading"><${Loaded} resource=${file}>${({ text }) => html`<${Markdown} text=${fenced(text)} />`}<//></div>`;
}
