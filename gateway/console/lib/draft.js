// A message that has yet to be sent: its text, its options and its files.
import { newId } from "./api.js";
import { useShared } from "./hooks.js";
import { useRef, useState } from "./html.js";
import { storedDraft, storeDraft } from "./storage.js";

const BLANK = { text: "", options: {}, files: [] };

/** By sign-in, and then by session. Files are too large for the browser's storage, so a reload drops them. */
const heldFiles = new WeakMap();

/** A draft outlasts a reload with its task id and how it was sent, so that sending it again cannot run it twice. */
export function useDraft(session) {
  const { me } = useShared();
  const name = `message to ${session}`;
  if (!heldFiles.has(me)) heldFiles.set(me, new Map());
  const held = heldFiles.get(me);
  const [draft, setDraft] = useState(() => ({ ...BLANK, ...storedDraft(name), files: held.get(session) ?? [] }));
  const latest = useRef(draft); // a file may be read while the text goes on changing
  function keep(next) {
    const { files, ...stored } = (latest.current = next);
    const isBlank = !next.text && !Object.keys(next.options).length;
    setDraft(next);
    held.set(session, files);
    storeDraft(name, isBlank ? null : stored);
    return next;
  }
  return {
    ...draft,
    change(changes) {
      const { text, options, files } = latest.current;
      keep({ text, options, files, ...changes, id: newId() });
    },
    /** The draft with `terms`, or with those of an earlier try to send it. */
    fix: (terms) => keep({ ...terms, ...latest.current }),
    clear: () => keep(BLANK),
  };
}
