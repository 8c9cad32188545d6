// Handing bytes to the browser as a download.

const SAVE_MS = 60_000;

/** A blob's URL is of our origin, so it gets a type that no browser shows or runs. */
export function save(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVE_MS);
}
