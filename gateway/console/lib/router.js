// The place in the console, which is kept in the URL's fragment so that any path prefix works.
import { path, withQuery } from "./api.js";
import { useEffect, useState } from "./html.js";
import { arrive } from "./trail.js";

export const sessionLink = (id) => path`#/sessions/${id}`;
export const reviewLink = (id, query) => withQuery(path`#/sessions/${id}/review`, query);
export const taskLink = (id, caller) => withQuery(path`#/tasks/${id}`, { caller });

export function go(link) {
  location.hash = link;
}

function place() {
  const [route, query] = location.hash.replace(/^#\/?/, "").split("?");
  try {
    return { route, parts: route.split("/").map(decodeURIComponent), query: Object.fromEntries(new URLSearchParams(query)) };
  } catch {
    return { route, parts: [route], query: {} };
  }
}

export function setQuery(changes) {
  const { route, query } = place();
  location.replace(withQuery(`#/${route}`, { ...query, ...changes }));
}

export function usePlace() {
  const [, setHash] = useState();
  useEffect(() => {
    const moved = () => setHash(location.hash);
    moved();
    addEventListener("hashchange", moved);
    return () => removeEventListener("hashchange", moved);
  }, []);
  const here = place();
  arrive(here.parts, location.hash || "#/");
  return here;
}
