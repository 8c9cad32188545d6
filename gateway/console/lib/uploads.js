// Files as a task's attachments.
import { Problem } from "./api.js";
import { bytes } from "./format.js";

const MOST_FILES = 64;
const SPARE_BYTES = 16 * 1024; // for the rest of the request

/** As /v1 takes it. The gateway tells its type from its bytes and its name, unless that is given. */
export function packed({ name, blob, media_type }) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name, media_type, data: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([blob]));
  });
}

/** `held` and then `added`, each as `{name, blob}`. It throws if they would not fit in a request of `bodyBytes`. */
export async function withFiles(held, added, bodyBytes) {
  const room = Math.max(0, Math.floor((bodyBytes - SPARE_BYTES) * 0.75));
  const size = [...held.map(({ blob }) => blob), ...added].reduce((sum, file) => sum + file.size, 0);
  if (held.length + added.length > MOST_FILES) throw notAttached(`A message can have ${MOST_FILES} files.`);
  if (size > room) throw notAttached(`A message's files can take ${bytes(room)} together, and these would take ${bytes(size)}.`);
  const files = [...held];
  for (const file of added) {
    // It is read now, as the file may have changed or gone by the time that it is sent.
    const content = await file.arrayBuffer().catch(() => Promise.reject(notAttached(`${file.name} is a folder, or cannot be read.`)));
    files.push({ name: freeName(file.name, files), blob: new Blob([content]) });
  }
  return files;
}

const notAttached = (why) => new Problem("NOT_ATTACHED", `Nothing was attached. ${why}`);

/** Every pasted screenshot is called image.png. */
function freeName(wanted, files) {
  let name = wanted;
  for (let number = 2; files.some((file) => file.name === name); number++) name = wanted.replace(/(\.[^.]*)?$/, `-${number}$1`);
  return name;
}
