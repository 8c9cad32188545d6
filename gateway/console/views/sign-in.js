import { post, Problem } from "../lib/api.js";
import { useAction } from "../lib/hooks.js";
import { html, useEffect } from "../lib/html.js";
import { keepPass } from "../lib/pass.js";
import { Field } from "../parts/basics.js";
import { Trouble } from "../parts/problems.js";

export function SignIn({ linkProblem }) {
  useEffect(() => void (document.title = "Sign in · ldp-gateway"), []);
  const action = useAction(async (token) => {
    if (!/^[ -~]+$/.test(token)) throw new Problem("UNAUTHENTICATED", "A token is plain ASCII. Copy it again.");
    keepPass((await post("sign-in", {}, { token })).token);
  });
  const submit = (event) => {
    event.preventDefault();
    action.run(event.currentTarget.elements.token.value.trim());
  };
  return html`<main class="sign-in">
    <form class="card stack" method="post" onSubmit=${submit}>
      <img src="console/icon.svg" alt="" width="40" height="40" />
      <h1>Sign in to ldp-gateway</h1>
      <p class="muted">Run <code>ldp-gateway console</code> for a link that signs you in, or paste your token.</p>
      <${Field} label="Token" hint="It is exchanged for a 12-hour pass, and is not kept.">
        <input id="token" type="password" autocomplete="current-password" required autofocus />
      <//>
      <${Trouble} problem=${action.problem ?? linkProblem} />
      <button class="primary" disabled=${action.busy}>Sign in</button>
    </form>
  </main>`;
}
