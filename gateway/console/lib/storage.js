// What the browser keeps. Gateways behind one host's path prefixes share its storage, so each key has the page's path.

const DRAFT = `draft ${location.pathname} `;

/** Where storage is blocked or full, things last as long as the page. */
export function unlessBlocked(useStorage) {
  try {
    return useStorage();
  } catch {
    return null;
  }
}

/** A draft is whatever was written and not yet sent. It is this tab's, and outlasts a reload. */
export const storedDraft = (name) => unlessBlocked(() => JSON.parse(sessionStorage.getItem(DRAFT + name)));

export function storeDraft(name, draft) {
  unlessBlocked(() => (draft ? sessionStorage.setItem(DRAFT + name, JSON.stringify(draft)) : sessionStorage.removeItem(DRAFT + name)));
}

export function forgetDrafts() {
  unlessBlocked(() => {
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(DRAFT)) sessionStorage.removeItem(key);
  });
}

/** A link can sign another caller in with no sign-out between. */
export function keepOnlyDraftsOf(caller) {
  if (storedDraft("author") !== caller) forgetDrafts();
  storeDraft("author", caller);
}
