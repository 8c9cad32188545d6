// Choosing an agent's model, its mode and its other options. A choice goes with the next message, and then sticks.
import { get, taskRoute } from "../lib/api.js";
import { joined, sentence } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { Field, Select } from "../parts/basics.js";
import { Dialog } from "../parts/dialog.js";
import { Icon } from "../parts/icons.js";

const MAIN = ["model", "mode"];
const ALIASES = { thought_level: "effort" };
const UNLISTED = MAIN.map((id) => ({ id, choices: null }));

/** The gateway checks a mode at once only under the key `mode`. */
const keyOf = ({ id, category }) => (MAIN.includes(category) && !MAIN.includes(id) ? category : id);
const labelOf = (option) => sentence(option.name || option.id);
const inWords = (value) => (typeof value === "boolean" ? (value ? "on" : "off") : value);

export const optionsLine = (options) => joined(...Object.entries(options ?? {}).map(([key, value]) => `${key} ${inWords(value)}`));

/** An option has several names, and the last one given counts. */
function valueOf(option, layers) {
  const names = [option.id, option.category, ALIASES[option.category]];
  return layers.flatMap((layer) => Object.entries(layer ?? {})).findLast(([key]) => names.includes(key))?.[1] ?? option.value;
}

/** What the next message would run with if it chose nothing: the session's options, then those of the turns before it. */
export function useStandingOptions(session, unfinished) {
  const load = () => Promise.all(unfinished.map(({ task }) => get(taskRoute(task, session.caller))));
  const { data: tasks = [] } = useResource(load, [unfinished.map(({ task }) => task).join("\n")]);
  return [session.options, ...tasks.map(({ options }) => options)];
}

export function OptionsButton({ offered, layers, onClick }) {
  const options = offered.length ? offered : UNLISTED;
  const values = MAIN.map((key) => options.find((one) => keyOf(one) === key)).map((one) => one && valueOf(one, layers));
  const summary = joined(...values);
  return html`<button type="button" class="quiet settings" aria-label=${summary ? `Model and mode: ${summary}` : null} onClick=${onClick}>
    <${Icon} name="sliders" /><span class="clipped">${summary || "Model and mode"}</span>
  </button>`;
}

/** `onChoice` gets those that differ from what is `standing`. */
export function OptionsDialog({ offered, standing, chosen, onChoice, onClose }) {
  const [values, setValues] = useState(chosen);
  const rank = (option) => [...MAIN, keyOf(option)].indexOf(keyOf(option));
  const options = offered.length ? offered.filter(({ choices }) => choices.length).sort((a, b) => rank(a) - rank(b)) : UNLISTED;
  function field(option) {
    const value = valueOf(option, [...standing, values]);
    const set = (next) => {
      const { [keyOf(option)]: _, ...others } = values;
      setValues(next === "" || next === valueOf(option, standing) ? others : { ...others, [keyOf(option)]: next });
    };
    if (!option.choices) {
      const typed = (event) => set(event.target.value.trim());
      return html`<${Field} label=${labelOf(option)}><input defaultValue=${value ?? ""} autocomplete="off" autocapitalize="off" onInput=${typed} /><//>`;
    }
    const choices = [...new Set([value ?? "", ...option.choices].sort((a, b) => option.choices.indexOf(a) - option.choices.indexOf(b)))];
    const pairs = choices.map((one, number) => [String(number), inWords(one) || "The agent's own"]);
    return html`<${Field} label=${labelOf(option)} hint=${keyOf(option) === "mode" && "Only the modes that the gateway's config allows are offered."}>
      <${Select} value=${String(choices.indexOf(value ?? ""))} choices=${pairs} onChoice=${(number) => set(choices[number])} />
    <//>`;
  }
  return html`<${Dialog} title="Model and mode" verb="Use" onSubmit=${() => onChoice(values)} onClose=${onClose}>
    <p class="muted">They hold from your next message on.${!offered.length && " No choices are known here yet, so type the agent's own names for them."}</p>
    ${options.map(field)}
  <//>`;
}
