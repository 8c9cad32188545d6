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

/** A draft is whatever this tab's storage holds under a key that has the page's path as one of its words. */
export function forgetDrafts() {
  unlessBlocked(() => {
    for (const key of Object.keys(sessionStorage)) if (key.split(" ").includes(location.pathname)) sessionStorage.removeItem(key);
  });
}

/** A link can sign another caller in with no sign-out between. */
export function keepOnlyDraftsOf(caller) {
  const key = `drafter ${location.pathname}`;
  unlessBlocked(() => {
    if (sessionStorage.getItem(key) !== caller) forgetDrafts();
    sessionStorage.setItem(key, caller);
  });
}

export const onPassChange = (listener) => changes.addEventListener("change", listener);

addEventListener("storage", () => stored() !== pass && adopt(stored()));
