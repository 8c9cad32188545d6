// The slash commands that an agent has announced, offered as they are typed.
import { asText, objectsIn, revealed } from "../lib/format.js";
import { html, useId, useLayoutEffect, useState } from "../lib/html.js";

const STEPS = { ArrowDown: 1, ArrowUp: -1 };

/** Gives the `menu`, the `attributes` of the box that it serves, and `takesKey`, which is true for a key that it has used. */
export function useCommands(announced, text, write) {
  const id = useId();
  const [state, setState] = useState({});
  const { index = 0, dismissed } = state.text === text ? state : {};
  const commands = objectsIn(announced).map((one) => ({ ...one, name: `/${asText(one.name)}` }));
  const typed = /^\/\S*$/.test(text) && !dismissed ? text.slice(1).toLowerCase() : null;
  const place = ({ name }) => name.toLowerCase().indexOf(typed);
  const rank = (one) => (one.name === text ? 0 : place(one));
  const matches = typed === null ? [] : commands.filter((one) => place(one) >= 0).sort((a, b) => rank(a) - rank(b));
  const active = matches[index];
  const choose = ({ name }) => write(`${name} `);
  useLayoutEffect(() => void document.getElementById(`${id}-${index}`)?.scrollIntoView({ block: "nearest" }), [index, text]);

  function takesKey({ key, shiftKey }) {
    if (!active || shiftKey) return false;
    if (Object.hasOwn(STEPS, key)) setState({ text, index: (index + STEPS[key] + matches.length) % matches.length });
    else if (key === "Escape") setState({ text, dismissed: true });
    else if (key === "Tab" || (key === "Enter" && active.name !== text)) choose(active);
    else return false;
    return true;
  }

  const option = (one, number) =>
    html`<li id="${id}-${number}" role="option" aria-selected=${one === active} onClick=${() => choose(one)}>
      <code>${revealed(one.name)}</code><small class="clipped">${asText(one.description)}</small>
    </li>`;
  const keepFocus = (event) => event.preventDefault();
  const current = commands.find(({ name }) => name === text.split(/\s/, 1)[0]);
  return {
    menu: active && html`<ul id=${id} class="commands" role="listbox" aria-label="Commands" tabindex="0" onMouseDown=${keepFocus}>${matches.map(option)}</ul>`,
    attributes: active ? { "aria-autocomplete": "list", "aria-controls": id, "aria-activedescendant": `${id}-${index}` } : {},
    takesKey,
    isCommand: Boolean(current),
    hint: current?.input?.hint ? `${current.name} ${asText(current.input.hint)}` : text === "/" && !commands.length && "The agent has announced no commands here yet.",
  };
}
