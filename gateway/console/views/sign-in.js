import { post, Problem } from "../lib/api.js";
import { fullSentence } from "../lib/format.js";
import { useAction } from "../lib/hooks.js";
import { html, useEffect } from "../lib/html.js";
import { keepPass } from "../lib/pass.js";
import { Field } from "../parts/basics.js";

export const whyLinkFailed = ({ status, message }) =>
  status === 401 ? "That link has been used already, or is over 10 minutes old." : `That link did not sign you in. ${fullSentence(message)}`;

function whyTokenFailed({ status, message }) {
  return status === 401 ? "That token is not known here. Copy it again, or use a link." : fullSentence(message);
}

/** `whyOut` is the gateway's reason for no longer taking the pass. */
export function SignIn({ linkProblem, whyOut }) {
  useEffect(() => void (document.title = "Sign in · ldp-gateway"), []);
  const action = useAction(async (token) => {
    if (!/^[ -~]+$/.test(token)) throw new Problem("UNAUTHENTICATED", "A token is plain ASCII. Copy it again.");
    keepPass((await post("sign-in", {}, { token })).token);
  });
  const submit = (event) => {
    event.preventDefault();
    action.run(event.currentTarget.elements.token.value.trim());
  };
  const trouble = action.problem ? whyTokenFailed(action.problem) : linkProblem && whyLinkFailed(linkProblem);
  return html`<main class="sign-in">
    <form class="card stack" method="post" onSubmit=${submit}>
      <img src="console/icon.svg" alt="" width="40" height="40" />
      <h1>Sign in to ldp-gateway</h1>
      ${whyOut && html`<p class="notice warn" role="status">You have been signed out. ${fullSentence(whyOut)}</p>`}
      <p class="muted">Run <code>ldp-gateway console</code> for a link that signs you in, or paste your token.</p>
      <${Field} label="Token" hint="It is exchanged for a 12-hour pass, and is not kept.">
        <input id="token" type="password" autocomplete="current-password" required autofocus />
      <//>
      ${trouble && html`<p class="notice bad" role="alert">${trouble}</p>`}
      <button class="primary" disabled=${action.busy}>Sign in</button>
    </form>
  </main>`;
}
