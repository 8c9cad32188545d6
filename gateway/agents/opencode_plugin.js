// Runs inside opencode. It makes it ask without lifting the user's bans, and tells the gateway what its ACP adapter
// leaves out.

const ASKED = ["edit", "bash", "webfetch"];
// Lets the adapter first send the text of the failed try, which reaches it by a slower way than our event does.
const RETRY_NOTICE_MS = 500;
// Set by the gateway for opencode itself, and not for its commands.
const IMPATIENT_NPM = { npm_config_fetch_retries: "0", npm_config_fetch_timeout: "15000" };

const tell = (name, params) => {
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", method: `_ldp_gateway/${name}`, params })}\n`);
};
const tableOf = (rule) => (typeof rule === "string" ? { "*": rule } : (rule ?? {}));

function covers(key, tool) {
  const pattern = key.replace(/[.+^${}()|[\]\\]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".");
  return new RegExp(`^${pattern}$`).test(tool);
}

/** The last rule that matches wins, so each tool's rules are restated at the end, with "ask" for "allow". */
function asking(permission, first) {
  const own = Object.entries(tableOf(permission)).filter(([key]) => !ASKED.some((tool) => key === `${tool}*`));
  const restated = Object.fromEntries(own);
  for (const tool of ASKED) {
    const rules = new Map(first);
    for (const [, rule] of own.filter(([key]) => covers(key, tool))) {
      for (const [pattern, action] of Object.entries(tableOf(rule))) {
        rules.delete(pattern);
        rules.set(pattern, action === "deny" ? "deny" : "ask");
      }
    }
    delete restated[tool];
    // Its schema allows no table for webfetch, and its adapter cannot read a config that breaks the schema.
    if (rules.size === 1 && rules.has("*")) restated[tool] = rules.get("*");
    else if (rules.size) restated[tool] = Object.fromEntries(rules);
  }
  return restated;
}

export const LdpGateway = async () => ({
  async config(config) {
    if (config.permission?.["bash*"] === "ask") {
      config.permission = asking(config.permission, [["*", "ask"]]);
      for (const agent of Object.values(config.agent ?? {})) agent.permission = asking(agent.permission, []);
    }
    // The adapter drops a subagent's requests, so one that asks would wait for ever.
    config.subagent_depth = 0;
    tell("loaded", {});
  },
  async "shell.env"(_, { env }) {
    for (const [name, value] of Object.entries(IMPATIENT_NPM)) if (process.env[name] === value) env[name] = undefined;
  },
  async event({ event: { type, properties } }) {
    const sessionId = properties?.sessionID;
    if (type === "session.error") tell("error", { sessionId, status: properties.error?.data?.statusCode });
    if (type === "session.status" && properties.status.type === "retry") {
      const { attempt, message, next } = properties.status;
      const millis = next - Date.now();
      const notice = { sessionId, attempt, message, secs: millis / 1000 };
      setTimeout(() => tell("retry", notice), Math.min(millis / 2, RETRY_NOTICE_MS));
    }
  },
});
