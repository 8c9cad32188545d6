// Templates become elements and text nodes, never markup, so whatever is put into one stays text.
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export const html = htm.bind(h);
export { createContext, render } from "../vendor/preact.js";
export * from "../vendor/preact-hooks.js";
