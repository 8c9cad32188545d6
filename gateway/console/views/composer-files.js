// The files of a message that is being written: pasted, dropped or picked.
import { bytes, revealed } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { Icon } from "../parts/icons.js";
import { Raster } from "../parts/picture.js";

const THUMBNAIL_PX = 160;

/** What is copied from a document comes with a picture of itself, and is meant as text. */
export function pastedFiles({ clipboardData: { files, types } }) {
  return types.includes("text/html") && types.includes("text/plain") ? [] : [...files];
}

/** Whether files are being dragged. They can be dropped anywhere, as a near miss would have the browser open them. */
export function useDrop(onFiles) {
  const [dragging, setDragging] = useState(false);
  const take = useRef();
  take.current = onFiles;
  useLayoutEffect(() => {
    const stop = new AbortController();
    const listen = (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      setDragging(event.type === "dragover");
      if (event.type === "drop") take.current([...event.dataTransfer.files]);
    };
    for (const kind of ["dragover", "dragleave", "drop"]) addEventListener(kind, listen, { signal: stop.signal });
    return () => stop.abort();
  }, []);
  return dragging;
}

export function FilePicker({ onFiles }) {
  const input = useRef();
  const picked = () => {
    onFiles([...input.current.files]);
    input.current.value = "";
  };
  return html`<button type="button" class="quiet square" aria-label="Attach files" title="Attach files" onClick=${() => input.current.click()}>
      <${Icon} name="clip" />
    </button>
    <input type="file" multiple hidden ref=${input} onChange=${picked} />`;
}

export function DraftFiles({ files, onRemove }) {
  const chip = (file) =>
    html`<li key=${file.name}>
      <span class="thumbnail" aria-hidden="true"><${Raster} ...${file} side=${THUMBNAIL_PX}><${Icon} name="page" /><//></span>
      <span><span class="clipped">${revealed(file.name)}</span><small>${bytes(file.blob.size)}</small></span>
      <button type="button" class="quiet square" aria-label="Remove ${revealed(file.name)}" onClick=${() => onRemove(file)}><${Icon} name="cross" /></button>
    </li>`;
  return files.length > 0 && html`<ul class="draft-files" aria-label="Attachments">${files.map(chip)}</ul>`;
}
