// Requests to /v1.
import { parseJson } from "./json.js";
import { currentPass, keepPass } from "./pass.js";

const BASE = new URL("../../v1/", import.meta.url);
const READ_TIMEOUT_MS = 60_000;
const CLOCK_TOLERANCE_MS = 3000;

let clockOffset = 0;

/** The gateway's time, since deadlines are by its clock. */
export const now = () => Date.now() + clockOffset;

export class Problem extends Error {
  constructor(code, detail, status = 0, files = [], checkout = null) {
    super(detail);
    this.files = files;
    this.checkout = checkout;
    this.code = code;
    this.status = status;
  }
}

const unreachable = () => new Problem("UNREACHABLE", "The gateway does not answer.");

/** A template tag that escapes each value as one segment of a path. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export function withQuery(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${route}?${new URLSearchParams(given)}` : route;
}

/** crypto.randomUUID is missing on plain-http origins. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export async function request(route, { method = "GET", body, token = currentPass(), accept, signal } = {}) {
  const headers = { Accept: accept ?? "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  if (body) headers["Content-Type"] = "application/json";
  const options = { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" };
  const response = await fetch(new URL(route, BASE), options).catch(() => Promise.reject(unreachable()));
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffset = Math.abs(offset) > CLOCK_TOLERANCE_MS ? offset : 0;
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  if (!problem?.code) {
    throw new Problem("UNREACHABLE", `The gateway does not answer (HTTP ${response.status} on the way to it).`);
  }
  if (response.status === 401 && token && token === currentPass()) keepPass(null);
  throw new Problem(problem.code, problem.detail, response.status, problem.files, problem.checkout);
}

async function json(route, options) {
  return (await request(route, options)).text().then(parseJson).catch(() => Promise.reject(unreachable()));
}

export const get = (route, query) => json(withQuery(route, query), { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
export const post = (route, body = {}, options = {}) => json(route, { method: "POST", body, ...options });
export const patch = (route, body) => json(route, { method: "PATCH", body });

/** A list's first `count` items, or a few more, over as many pages as that takes. */
export async function list(route, query = {}, count = Infinity) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(route, { ...query, cursor, limit: Math.min(count - items.length, 1000) });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < count);
  return { items, more: Boolean(cursor) };
}

export const all = async (route, query) => (await list(route, query)).items;

/** Task ids are unique only for one caller. */
export const taskRoute = (id, caller, verb = "") => withQuery(path`tasks/${id}` + verb, { caller });
