// The 12-hour pass, which is the only credential that the browser keeps. All tabs share it.

// Gateways behind one host's path prefixes share its storage.
const KEY = `ldp-gateway ${location.pathname}`;
const changes = new EventTarget();

/** Where storage is blocked or full, things last as long as the page. */
export function unlessBlocked(useStorage) {
  try {
    return useStorage();
  } catch {
    return null;
  }
}

const stored = () => unlessBlocked(() => localStorage.getItem(KEY));

let pass = stored();

function adopt(next) {
  pass = next;
  changes.dispatchEvent(new Event("change"));
}

export const currentPass = () => pass;

export function keepPass(next) {
  unlessBlocked(() => (next ? localStorage.setItem(KEY, next) : localStorage.removeItem(KEY)));
  adopt(next);
}

export const onPassChange = (listener) => changes.addEventListener("change", listener);

addEventListener("storage", () => stored() !== pass && adopt(stored()));
