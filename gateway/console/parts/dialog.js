import { useAction } from "../lib/hooks.js";
import { html, useId, useLayoutEffect, useRef } from "../lib/html.js";
import { GuardedButton } from "./guarded-button.js";
import { Trouble } from "./problems.js";

/**
 * A modal form. It closes once `onSubmit` has taken its fields, and shows a refusal in place, as `explain` has it.
 * Its button is guarded, as it may open under the finger, or turn from "Close" into "Discard".
 */
export function Dialog({ title, verb, danger, disabled, explain, onSubmit, onClose, children }) {
  const [dialog, heading, closed] = [useRef(), useId(), useRef()];
  closed.current = onClose;
  useLayoutEffect(() => {
    dialog.current.showModal();
    // The `close` event may come after the next key or tap, and would then close the dialog that this opened.
    new MutationObserver(() => closed.current()).observe(dialog.current, { attributeFilter: ["open"] });
  }, []);
  const close = () => dialog.current?.close();
  const action = useAction(async (form) => {
    await onSubmit(Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim())));
    close();
  });
  const submit = (event) => {
    event.preventDefault();
    action.run(event.currentTarget);
  };
  return html`<dialog ref=${dialog} aria-labelledby=${heading}>
    <form class="stack" onSubmit=${submit}>
      <h2 id=${heading}>${title}</h2>
      ${children}
      ${action.problem && explain ? explain(action.problem) : html`<${Trouble} problem=${action.problem} />`}
      <div class="buttons end">
        <button type="button" onClick=${close}>${verb ? "Cancel" : "Done"}</button>
        ${verb &&
        html`<${GuardedButton} type="submit" subject=${verb} class=${danger ? "danger" : "primary"} disabled=${disabled || action.busy}>${verb}<//>`}
      </div>
    </form>
  </dialog>`;
}
