// Starts the console: takes a sign-in link's code, then shows the sign-in form or the signed-in shell.
import { post, request } from "./lib/api.js";
import { html, render } from "./lib/html.js";
import { currentPass, keepPass, onPassChange } from "./lib/pass.js";
import { forgetDrafts } from "./lib/storage.js";
import { Shell } from "./views/shell.js";
import { SignIn } from "./views/sign-in.js";

function show({ linkProblem, whyOut } = {}) {
  const pass = currentPass();
  const shell = html`<${Shell} key=${pass} linkProblem=${linkProblem} onDismiss=${() => show()} />`;
  render(pass ? shell : html`<${SignIn} linkProblem=${linkProblem} whyOut=${whyOut} />`, document.body);
}

function takeCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code === null) return false;
  history.replaceState(null, "", location.pathname);
  post("sign-in", { code }, { token: null }).then(({ token }) => keepPass(token), (linkProblem) => show({ linkProblem }));
  return true;
}

/** Another tab may have dropped the pass, so the gateway is asked what became of it. */
async function explain(lost) {
  const problem = await request("whoami", { token: lost }).then(() => null, (refusal) => refusal);
  if (!currentPass() && problem?.status === 401) show({ whyOut: problem.message });
}

onPassChange(({ detail: { before, isWanted } }) => {
  show();
  if (currentPass()) return;
  forgetDrafts();
  if (before && !isWanted) explain(before);
});
addEventListener("hashchange", takeCode);
if (!takeCode()) show();
