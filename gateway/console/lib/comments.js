// A person's comments on lines of a diff. They are a draft until they go to the agent, all in one message.
import { newId } from "./api.js";
import { useMemo, useState } from "./html.js";
import { storedDraft, storeDraft } from "./storage.js";

const QUOTED_LINES = 12;
const QUOTED_CHARS = 300;
const SIGNS = { added: "+", removed: "-", same: " " };

const copyOf = ({ kind, text, before, after }) => ({ kind, text: text.slice(0, QUOTED_CHARS), before, after });

/** By its text too, as the same number may be another line's in a later revision. */
export const isSameLine = (kept, line) =>
  kept.before === line.before && kept.after === line.after && kept.text === line.text?.slice(0, QUOTED_CHARS);

/** Gives the comments, each {id, path, lines, text}, and the ways to change them. */
export function useComments(session) {
  const name = `comments on ${session}`;
  const [comments, setComments] = useState(() => storedDraft(name) ?? []);
  const edits = useMemo(() => {
    const change = (how) =>
      setComments((before) => {
        const next = how(before);
        storeDraft(name, next.length ? next : null);
        return next;
      });
    const amend = (id, fields) => change((all) => all.map((one) => (one.id === id ? { ...one, ...fields } : one)));
    return {
      /** One that was left blank goes. */
      add(path, lines) {
        const id = newId();
        change((all) => [...all.filter(({ text }) => text.trim()), { id, path, lines: lines.map(copyOf), text: "" }]);
        return id;
      },
      write: (id, text) => amend(id, { text }),
      cover: (id, lines) => amend(id, { lines: lines.map(copyOf) }),
      remove: (id) => change((all) => all.filter((one) => one.id !== id)),
      clear: () => change(() => []),
    };
  }, [name]);
  return [comments, edits];
}

export function linesInWords(lines) {
  const kept = lines.map(({ after }) => after).filter(Boolean);
  const numbers = kept.length ? kept : lines.map(({ before }) => before);
  const words = numbers.length > 1 ? `lines ${numbers[0]}–${numbers.at(-1)}` : `line ${numbers[0]}`;
  return kept.length ? words : `removed ${words}`;
}

export function quoteOf(lines) {
  const quoted = lines.map(({ kind, text }) => SIGNS[kind] + text);
  return quoted.length > QUOTED_LINES ? [...quoted.slice(0, QUOTED_LINES / 2), "…", ...quoted.slice(-QUOTED_LINES / 2)] : quoted;
}

/** Those that say something, in the order of the diff. */
export function written(comments) {
  const number = ({ lines: [first] }) => first.after ?? first.before;
  return comments.filter(({ text }) => text.trim()).sort((one, other) => one.path.localeCompare(other.path) || number(one) - number(other));
}

export function messageOf(comments, remark) {
  const each = ({ path, lines, text }) => [`${path}, ${linesInWords(lines)}:`, ...quoteOf(lines).map((line) => `> ${line}`), text.trim()].join("\n");
  const opening = "Please address these comments on your changes. If a line has moved, go by its quoted text.";
  return [opening, remark?.trim(), ...comments.map(each)].filter(Boolean).join("\n\n");
}
