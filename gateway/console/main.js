// Starts the console: takes a sign-in link's code, then shows the sign-in form or the signed-in shell.
import { post } from "./lib/api.js";
import { html, render } from "./lib/html.js";
import { currentPass, keepPass, onPassChange } from "./lib/pass.js";
import { Shell } from "./views/shell.js";
import { SignIn } from "./views/sign-in.js";

function show(linkProblem) {
  const pass = currentPass();
  render(pass ? html`<${Shell} key=${pass} />` : html`<${SignIn} linkProblem=${linkProblem} />`, document.body);
}

function takeCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code === null) return false;
  history.replaceState(null, "", location.pathname);
  post("sign-in", { code }, { token: null }).then(({ token }) => keepPass(token), show);
  return true;
}

onPassChange(() => show());
addEventListener("hashchange", takeCode);
if (!takeCode()) show();
