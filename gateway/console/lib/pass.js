// The 12-hour pass, which is the only credential that the browser keeps. All tabs share it.
import { unlessBlocked } from "./storage.js";

const KEY = `ldp-gateway ${location.pathname}`;
const changes = new EventTarget();

const stored = () => unlessBlocked(() => localStorage.getItem(KEY));

let pass = stored();

function adopt(next, isWanted) {
  const before = pass;
  pass = next;
  changes.dispatchEvent(new CustomEvent("change", { detail: { before, isWanted } }));
}

export const currentPass = () => pass;

/** `isWanted` if the person has asked to sign out, and so needs no reason. */
export function keepPass(next, { isWanted = false } = {}) {
  unlessBlocked(() => (next ? localStorage.setItem(KEY, next) : localStorage.removeItem(KEY)));
  adopt(next, isWanted);
}

export const onPassChange = (listener) => changes.addEventListener("change", listener);

addEventListener("storage", () => stored() !== pass && adopt(stored()));
