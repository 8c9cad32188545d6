// Telling a raster image by its bytes, as a name or a media type can say anything.

/** A small file can unpack into gigabytes. */
const MOST_PIXELS = 64_000_000;
const FORMATS = [
  [/^\x89PNG\r\n\x1a\n/, (bytes) => [bytes.getUint32(16), bytes.getUint32(20)]],
  [/^GIF8[79]a/, (bytes) => [bytes.getUint16(6, true), bytes.getUint16(8, true)]],
  [/^\xff\xd8\xff/, jpegSize],
  [/^RIFF.{4}WEBPVP8 /s, (bytes) => [bytes.getUint16(26, true) & 0x3fff, bytes.getUint16(28, true) & 0x3fff]],
  [/^RIFF.{4}WEBPVP8L/s, (bytes) => [0, 14].map((shift) => ((bytes.getUint32(21, true) >> shift) & 0x3fff) + 1)],
  [/^RIFF.{4}WEBPVP8X/s, (bytes) => [23, 26].map((at) => (bytes.getUint32(at, true) >>> 8) + 1)],
];

export const SIGNATURE_BYTES = 16;

function jpegSize(bytes) {
  const startsFrame = (marker) => marker >> 4 === 0xffc && ![0xffc4, 0xffc8, 0xffcc].includes(marker);
  let at = 2;
  for (let marker; !startsFrame((marker = bytes.getUint16(at))); ) at += marker === 0xffff ? 1 : 2 + bytes.getUint16(at + 2);
  return [bytes.getUint16(at + 7), bytes.getUint16(at + 5)];
}

async function formatOf(blob) {
  const start = String.fromCharCode(...new Uint8Array(await blob.slice(0, SIGNATURE_BYTES).arrayBuffer()));
  return FORMATS.find(([signature]) => signature.test(start));
}

export const startsAsRaster = async (blob) => Boolean(await formatOf(blob));

/** The pixels of a PNG, GIF, JPEG or WebP. Null for anything else, and for one that is broken or too large. */
export async function decodeRaster(blob) {
  try {
    const [, sizeIn] = await formatOf(blob);
    const [width, height] = sizeIn(new DataView(await blob.arrayBuffer()));
    return width * height <= MOST_PIXELS ? await createImageBitmap(blob) : null;
  } catch {
    return null;
  }
}
