// Figures and values as text. What is unknown is a dash, never 0.

const UNKNOWN = "–";
const known = (format) => (value) => (value == null ? UNKNOWN : format(value));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = known((value) => (value < 10_000 ? value.toLocaleString("en") : compact.format(value)));
export const percent = known((share) => `${Math.min(Math.round(share * 100), share < 1 ? 99 : Infinity)}%`);
/** Parts of a cent count below a dollar, or small sums would not add up. */
export const dollars = known((value) => {
  const digits = value.toLocaleString("en", value < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
  const [whole, cents = ""] = digits.split(".");
  return `$${whole}.${cents.padEnd(2, "0")}`;
});
export const moment = known((at) => new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const fullSentence = (text) => sentence(text.trim()).replace(/[\p{L}\p{N})`]$/u, "$&.");
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export const duration = known((ms) => {
  const secs = Math.round(ms / 1000);
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 10_000) return `${Number((ms / 1000).toFixed(1))} s`;
  if (secs < 60) return `${secs} s`;
  if (secs < 3600) return `${Math.floor(secs / 60)} min ${secs % 60} s`;
  return `${Math.floor(secs / 3600)} h ${Math.floor((secs % 3600) / 60)} min`;
});

export const span = (from, to) => (from && to ? duration(Date.parse(to) - Date.parse(from)) : null);

export function ago(at, now) {
  const minutes = Math.floor((now - Date.parse(at)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

export function bytes(size) {
  if (size < 1024) return `${size} B`;
  return size < 2 ** 20 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

export function usageLine(usage) {
  const { total_tokens: tokens, cost_usd: cost } = usage ?? {};
  return joined(tokens != null && plural(tokens, "token"), cost != null && dollars(cost));
}

const REACHES = new Map([
  ["session", "for the rest of this agent's session"],
  ["project", "for good, in every session and for every caller in this project"],
  ["user", "for good, in every project of the gateway's user"],
  ["unknown", "for as long and as widely as the agent decides, maybe for good"],
]);

/** How far an "always" holds, in the words of gateway/model/questions.py. */
export const reachInWords = (reach) => reach && (REACHES.get(reach) ?? REACHES.get("unknown"));

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);
export const objectsIn = (value) => (Array.isArray(value) ? value.filter(isObject) : []);

/** An agent may put any JSON where a text belongs. */
export const asText = (value) => (typeof value === "string" ? value : value == null ? "" : JSON.stringify(value, null, 2));

export function excerpt(value, length = 120) {
  const letters = [...asText(value).slice(0, length * 20).replace(/\s+/g, " ").trim()];
  return letters.length > length ? `${letters.slice(0, length - 1).join("")}…` : letters.join("");
}

const DECEPTIVE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069]|\r(?!\n|$)/g;

export const spelledOut = (mark) => `‹U+${mark.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;

/** Spells out the characters that could make a command, a name or a diff look like another. */
export const revealed = (value) => asText(value).replace(DECEPTIVE, spelledOut);

/** A command's output without its colour codes, and without what a progress bar has drawn over. */
export const printed = (output) => output.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/^.*\r(?!$)/gm, "").trimEnd();

export const titleOf = (session) => session.title || `Session ${excerpt(session.id, 14)}`;
