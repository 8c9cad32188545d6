import { plural, revealed } from "../lib/format.js";
import { html, useState } from "../lib/html.js";

const LINES_AT_ONCE = 1000;
const SIGNS = { added: "+", removed: "−" };

export function DiffLines({ lines, numbered }) {
  const [shown, setShown] = useState(LINES_AT_ONCE);
  const line = ({ kind, text, before, after }) =>
    html`<div class="line ${kind}">
      ${numbered && html`<span class="number">${before}</span><span class="number">${after}</span>`}
      <span class="sign">${SIGNS[kind]}</span>
      <span class="text">${revealed(text)}</span>
    </div>`;
  return html`<div class="diff">
    ${lines.slice(0, shown).map(line)}
    ${lines.length > shown &&
    html`<button type="button" class="centred" onClick=${() => setShown(shown + 5 * LINES_AT_ONCE)}>
      Show more (${plural(lines.length - shown, "line")} left)
    </button>`}
  </div>`;
}
