// A caller on the JS A2A SDK, as python_client.py is on Python's.
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");

const [version, url, binding, pushUrl] = process.argv.slice(2);
const isOld = version === "0.3";
const types = require(`a2a-${version}`);
const sdk = require(`a2a-${version}/client`);

const fetchImpl = (to, options = {}) => {
  const headers = new Headers(options.headers);
  headers.set("Authorization", "Bearer alice-token");
  return fetch(to, { ...options, headers });
};

function request(text, taskId, waits = true) {
  const message = { messageId: randomUUID(), taskId };
  if (isOld) {
    const whole = { ...message, kind: "message", role: "user", parts: [{ kind: "text", text }] };
    return { message: whole, configuration: { blocking: waits } };
  }
  const whole = { ...message, role: "ROLE_USER", parts: [{ text }] };
  return types.SendMessageRequest.fromJSON({ message: whole, configuration: { returnImmediately: !waits } });
}

async function all(events) {
  const found = [];
  for await (const event of events) found.push(event);
  return found;
}

async function main() {
  const Transport = binding === "JSONRPC" ? sdk.JsonRpcTransportFactory : sdk.RestTransportFactory;
  const client = await new sdk.ClientFactory({ transports: [new Transport({ fetchImpl })] }).createFromUrl(url);
  const get = async (id) => {
    const found = await client.getTask({ id });
    const task = isOld ? found : types.Task.toJSON(found);
    const state = task.status.state.replace("TASK_STATE_", "").replace("-", "_").toLowerCase();
    return [state, (task.artifacts ?? []).flatMap((one) => one.parts.map((part) => part.text)).join("")];
  };
  const ways = {
    streamed: async (asked) => {
      const [first] = await all(client.sendMessageStream(asked));
      return isOld ? first.id : first.payload.value.id;
    },
    waited: async (asked) => (await client.sendMessage(asked)).id,
  };
  const seen = {};
  for (const [name, send] of Object.entries(ways)) {
    const id = await send(request("say('so '); ask()"));
    seen[name] = [await get(id), await get(await send(request("yes", id)))];
  }
  const id = await ways.waited(request("say('begun'); cancelled.wait()", undefined, false));
  while ((await get(id))[1] !== "begun") await sleep(20);
  if (isOld) {
    await client.setTaskPushNotificationConfig({ taskId: id, pushNotificationConfig: { url: pushUrl, token: "t" } });
    seen.push = (await client.listTaskPushNotificationConfig({ id }))[0].pushNotificationConfig.url;
  } else {
    await client.createTaskPushNotificationConfig(types.TaskPushNotificationConfig.fromJSON({ taskId: id, url: pushUrl, token: "t" }));
    seen.push = (await client.listTaskPushNotificationConfig(types.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId: id }))).configs[0].url;
  }
  const updates = client.resubscribeTask({ id });
  await updates.next();
  await client.cancelTask({ id });
  seen.cancelled = [(await all(updates)).length > 0, ...(await get(id))];
  seen.skills = (await client.getAgentCard()).skills.map((one) => one.id);
  await get("unreal").catch((error) => (seen.missing = `${error.name} ${error.constructor.name} ${error.message}`));
  console.log(JSON.stringify(seen));
}

main();
