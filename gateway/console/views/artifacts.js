// The files that a session has written: listing, reading and downloading them.
import { path, request } from "../lib/api.js";
import { bytes, revealed } from "../lib/format.js";
import { useAction, useList, useResource } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { save } from "../lib/save.js";
import { Empty, More, Section } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Markdown } from "../parts/markdown.js";
import { Loaded, Trouble } from "../parts/problems.js";

const READABLE_BYTES = 2 ** 20;

const fetched = (session, name) => request(path`sessions/${session}/artifacts/${name}`);

export const isReadable = (name) => /\.md$/i.test(name);

/** They are loaded again when `version` changes. */
export function Artifacts({ session, version }) {
  const artifacts = useList(path`sessions/${session}/artifacts`, {}, { version });
  return html`<${Loaded} resource=${artifacts}>
    ${({ items }) =>
      items.length
        ? html`<${Section} title="Artifacts">
            <ul class="card rows">${items.map((one) => html`<${Artifact} key=${one.name} session=${session} ...${one} />`)}</ul>
            <${More} list=${artifacts} />
          <//>`
        : html`<${Empty} icon="download" title="No files yet">Ask the agent to write some.<//>`}
  <//>`;
}

function Artifact({ session, name, size, modified_at }) {
  const [reading, setReading] = useState(false);
  return html`<li class="artifact">
    <span class="file-path grow">${revealed(name)}</span>
    <small>${bytes(size)}</small>
    ${isReadable(name) && html`<button class="quiet" aria-expanded=${reading} onClick=${() => setReading(!reading)}>Read</button>`}
    <${Download} session=${session} name=${name} />
    ${reading && html`<${Reading} session=${session} name=${name} version="${size} ${modified_at}" />`}
  </li>`;
}

export function Download({ session, name }) {
  const download = useAction(async () => save(await (await fetched(session, name)).blob(), name.split("/").pop()));
  return html`<button class="quiet square" aria-label="Download ${revealed(name)}" title="Download" disabled=${download.busy} onClick=${download.run}>
      <${Icon} name="download" />
    </button>
    <${Trouble} problem=${download.problem} />`;
}

async function textOf(session, name) {
  const data = new Uint8Array(await (await fetched(session, name)).arrayBuffer());
  if (data.length > READABLE_BYTES) throw new Error("This is too long to read here. Download it instead.");
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[data.slice(0, 2).join()];
  // Front matter would otherwise read as a rule and a heading.
  return new TextDecoder(encoding).decode(data).replace(/^---\r?\n([^]*?)\r?\n---\r?\n/, "```\n$1\n```\n");
}

/** A Markdown file, as it is now. */
export function Reading({ session, name, version }) {
  const file = useResource(async () => ({ text: await textOf(session, name) }), [version]);
  return html`<div class="reading"><${Loaded} resource=${file}>${({ text }) => html`<${Markdown} text=${text} />`}<//></div>`;
}
