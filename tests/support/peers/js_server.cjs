// An agent on the JS A2A SDK, as python_server.py is on Python's.
const fs = require("node:fs");
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");

const [version, how] = process.argv.slice(2);
const isOld = version === "0.3";
const types = require(`a2a-${version}`);
const server = require(`a2a-${version}/server`);
const routes = require(`a2a-${version}/server/express`);

const partsOf = (text) => [isOld ? { kind: "text", text } : { text }];
const stateOf = (name) => (isOld ? name : `TASK_STATE_${name.toUpperCase().replace("-", "_")}`);
const NEW = {
  task: ["task", "Task"],
  "status-update": ["statusUpdate", "TaskStatusUpdateEvent"],
  "artifact-update": ["artifactUpdate", "TaskArtifactUpdateEvent"],
};

function publish(bus, kind, event) {
  const [wrapper, type] = NEW[kind];
  bus.publish(isOld ? { kind, ...event } : server.AgentEvent[wrapper](types[type].fromJSON(event)));
}

function move(bus, ids, state, text) {
  const message = text && { kind: "message", messageId: randomUUID(), role: isOld ? "agent" : "ROLE_AGENT", parts: partsOf(text) };
  publish(bus, "status-update", { ...ids, status: { state: stateOf(state), message }, final: state !== "working" });
  if (state !== "working") bus.finished();
}

const running = new Map();
const agent = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const ids = { taskId, contextId };
    const text = userMessage.parts.map((part) => part.text ?? part.content.value).join("\n");
    console.log(JSON.stringify({ text, context: contextId }));
    if (task && !isOld) bus.publish(server.AgentEvent.task(task));
    if (!task) publish(bus, "task", { id: taskId, contextId, status: { state: stateOf("submitted") } });
    if (text === "ask") return move(bus, ids, "input-required", "Which?");
    if (text === "fail") return move(bus, ids, "failed", "It broke");
    running.set(taskId, ids);
    move(bus, ids, "working");
    publish(bus, "artifact-update", { ...ids, artifact: { artifactId: "answer", parts: partsOf("got ") } });
    while (text.startsWith("/") && !fs.existsSync(text) && running.has(taskId)) await sleep(20);
    if (!running.delete(taskId)) return;
    publish(bus, "artifact-update", { ...ids, artifact: { artifactId: "answer", parts: partsOf(text) }, append: true });
    move(bus, ids, "completed");
  },
  async cancelTask(taskId, bus) {
    move(bus, running.get(taskId), "canceled");
    running.delete(taskId);
  },
};

const app = express();
const listener = app.listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${listener.address().port}/`;
  const about = {
    name: "peer",
    description: "A peer",
    version: "7",
    capabilities: { streaming: how !== "polled" },
    skills: [{ id: "work", name: "Work", description: "It works", tags: ["work"] }],
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
  };
  const card = isOld
    ? { ...about, url, protocolVersion: "0.3.0" }
    : types.AgentCard.fromJSON({ ...about, supportedInterfaces: [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }] });
  const requestHandler = new server.DefaultRequestHandler(card, new server.InMemoryTaskStore(), agent);
  app.use("/.well-known/agent-card.json", routes.agentCardHandler({ agentCardProvider: requestHandler }));
  app.use(routes.jsonRpcHandler({ requestHandler, userBuilder: routes.UserBuilder.noAuthentication }));
  console.log(url);
});
