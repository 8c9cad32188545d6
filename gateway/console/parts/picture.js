// Raster images. They are drawn on a canvas, so their bytes get no URL, and the page's policy need admit none.
import { request } from "../lib/api.js";
import { useResource } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { decodeRaster, SIGNATURE_BYTES, startsAsRaster } from "../lib/raster.js";
import { Dialog } from "./dialog.js";

const INLINE_PX = 1200;
const ENLARGED_PX = 4096;

/** Its children stand in for what is no raster image. Pixels beyond `side` each way are not kept. */
export function Raster({ blob, name, side, children }) {
  const canvas = useRef();
  const { data: image } = useResource(() => decodeRaster(blob), [blob]);
  useLayoutEffect(() => {
    if (!image) return;
    const scale = Math.min(1, side / image.width, side / image.height);
    const [width, height] = [image.width, image.height].map((length) => Math.ceil(length * scale));
    const context = Object.assign(canvas.current, { width, height }).getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(image, 0, 0, width, height);
    image.close();
  }, [image]);
  return image ? html`<canvas class="raster" role="img" aria-label=${name} ref=${canvas} />` : children;
}

/** The attachment at `route`, if it is a raster image. */
export function Picture({ route, name }) {
  const [enlarged, setEnlarged] = useState(false);
  const { data: blob } = useResource((signal) => fetchRaster(route, signal), [route]);
  return html`<div class="picture">
    ${blob &&
    html`<button type="button" aria-label="Enlarge ${name}" onClick=${() => setEnlarged(true)}><${Raster} ...${{ blob, name }} side=${INLINE_PX} /></button>`}
    ${enlarged && html`<${Dialog} title=${name} onClose=${() => setEnlarged(false)}><${Raster} ...${{ blob, name }} side=${ENLARGED_PX} /><//>`}
  </div>`;
}

/** Of any other file, only the start is read. */
async function fetchRaster(route, signal) {
  const [reader, pieces] = [(await request(route, { signal })).body.getReader(), []];
  for (let read, size = 0; !(read = await reader.read()).done; ) {
    const wasJudged = size >= SIGNATURE_BYTES;
    pieces.push(read.value);
    size += read.value.length;
    if (!wasJudged && size >= SIGNATURE_BYTES && !(await startsAsRaster(new Blob(pieces)))) return reader.cancel();
  }
  return new Blob(pieces);
}
