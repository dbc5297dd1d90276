// Drives `autohand acp` with the official client, and holds every message against the published schema.
// `run` beside this file installs both.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import path from "node:path";
import readline from "node:readline";
import { PassThrough, Readable, Writable } from "node:stream";

import * as acp from "@agentclientprotocol/sdk";
import { Ajv2020 } from "ajv/dist/2020.js";

const [autohand, home] = process.argv.slice(2);
const cwd = path.join(home, "project");
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/** The deltas of the model's next replies. For `null` it stays silent. @type {(object | null)[]} */
const script = [];
/** @type {string[]} */
const heard = [];
const model = http.createServer(async (request, response) => {
  heard.push(Buffer.concat(await request.toArray()).toString());
  const delta = script.length ? script.shift() : { content: "done" };
  if (delta === null) return;
  const choice = { delta, finish_reason: delta && "tool_calls" in delta ? "tool_calls" : "stop" };
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
});

/** @type {(name: string, given: object) => object} */
const call = (name, given) => ({ tool_calls: [{ index: 0, id: "same", function: { name, arguments: JSON.stringify(given) } }] });

const schema = createRequire(import.meta.url)("@agentclientprotocol/sdk/schema/v1/schema.json");
const ajv = new Ajv2020({ strict: false, validateFormats: false }).addSchema(schema, "acp");
let checked = 0;

/** The whole schema admits any extension, so each message is also held against its own definition.
 * @type {(message: any, method: string) => void} */
function check(message, method) {
  const kind = "method" in message ? /(Request|Notification)$/ : /Response$/;
  const name = Object.keys(schema.$defs).find((it) => schema.$defs[it]["x-method"] === method && kind.test(it));
  const [definition, value] = message.error ? ["Error", message.error] : [name, message.params ?? message.result];
  assert(ajv.validate("acp", message) && ajv.validate(`acp#/$defs/${definition}`, value), `${ajv.errorsText()}: ${JSON.stringify(message)}`);
  checked += 1;
}

/** @type {any[]} */
let updates = [];
/** @type {(kind: string) => any[]} */
const seen = (kind) => updates.filter((update) => update.sessionUpdate === kind);

/** @type {(capabilities: object, work: (agent: any) => Promise<void>) => Promise<void>} */
async function connected(clientCapabilities, work) {
  const child = spawn(autohand, ["acp"], { env: { HOME: home, PATH: process.env.PATH }, stdio: ["pipe", "pipe", "ignore"] });
  const [sent, received, methods] = [new PassThrough(), new PassThrough(), new Map()];
  sent.pipe(child.stdin);
  child.stdout.pipe(received);
  readline.createInterface(sent).on("line", (line) => {
    const { id, method } = JSON.parse(line);
    if (method) methods.set(id, method);
  });
  readline.createInterface(child.stdout).on("line", (line) => {
    const message = JSON.parse(line);
    check(message, message.method ?? methods.get(message.id));
    if (message.method === "session/update") updates.push(message.params.update);
  });
  await acp
    .client({ name: "test" })
    .onNotification("session/update", () => {})
    .onRequest("session/request_permission", ({ params }) => ({ outcome: { outcome: "selected", optionId: params.options[0].optionId } }))
    .connectWith(acp.ndJsonStream(Writable.toWeb(sent), /** @type {any} */ (Readable.toWeb(received))), async (agent) => {
      await agent.request("initialize", { protocolVersion: 1, clientCapabilities });
      await work(agent);
    });
  sent.end();
  assert.deepEqual(await once(child, "exit"), [0, null]);
}

await once(model.listen(0, "127.0.0.1"), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (model.address());
const openai = { baseUrl: `http://127.0.0.1:${port}`, api: "openai", apiKey: "decoy-key", contextWindow: 1e6 };
for (const [name, text] of Object.entries({
  ".autohand/config.json": JSON.stringify({ provider: "openai", openai }),
  "project/.claude/commands/greet.md": "Greet $ARGUMENTS.",
  "project/a.txt": "old\n",
})) {
  fs.mkdirSync(path.dirname(path.join(home, name)), { recursive: true });
  fs.writeFileSync(path.join(home, name), text);
}

let sessionId = "";
/** @type {(agent: any, text: string, ...more: object[]) => Promise<string>} */
const prompt = async (agent, text, ...more) =>
  (await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }, ...more] })).stopReason;

await connected({ auth: { terminal: true }, session: { notices: {} } }, async (agent) => {
  ({ sessionId } = await agent.request("session/new", { cwd, mcpServers: [] }));
  script.push(
    { reasoning_content: "Let me see.", ...call("update_plan", { steps: [{ step: "edit", status: "in_progress" }] }) },
    call("write_file", { path: "a.txt", contents: "new\n" }),
    call("apply_patch", { patch: "*** Begin Patch\n*** Update File: a.txt\n@@\n-new\n+newer\n*** End Patch" }),
    call("run_command", { command: "echo one; sleep 0.3; touch /etc/refused" }),
    call("ask_user", { question: "Which?", options: ["left", "right"] }),
    call("delegate", { agent: "explore", task: "look" }),
    call("list_tree", {}),
  );
  assert.equal(await prompt(agent, "/greet Ada", { type: "image", mimeType: "image/png", data: PIXEL }), "end_turn");
  assert.match(heard[0], /Greet Ada\..*data:image\/png/);
  assert.match(heard[5], /answers: left/);
  const diffs = seen("tool_call_update").flatMap((it) => it.content ?? []).filter((it) => it.type === "diff");
  assert.deepEqual(diffs.map((it) => [it.oldText, it.newText]), [["old\n", "new\n"], ["new\n", "newer\n"]]);
  assert.equal(fs.readFileSync(path.join(cwd, "a.txt"), "utf8"), "newer\n");
  assert.equal(new Set(seen("tool_call").map((it) => it.toolCallId)).size, seen("tool_call").length);
  assert(seen("tool_call").some((it) => it.title === "explore: list_tree"));
  for (const kind of ["agent_thought_chunk", "agent_message_chunk", "plan", "notice", "usage_update", "available_commands_update"]) {
    assert(seen(kind).length, kind);
  }

  await agent.request("session/set_mode", { sessionId, modeId: "plan" });
  script.push(call("exit_plan_mode", { plan: "Do it." }));
  await prompt(agent, "plan");
  assert.deepEqual(seen("current_mode_update").map((it) => it.currentModeId), ["plan", "accept-edits"]);

  script.push(null);
  const cancelled = prompt(agent, "wait");
  await once(model, "request");
  await agent.notify("session/cancel", { sessionId });
  assert.equal(await cancelled, "cancelled");
  await assert.rejects(agent.request("session/new", { cwd: "/", mcpServers: [] }));
  await agent.request("session/close", { sessionId });
});

await connected({}, async (agent) => {
  assert.equal((await agent.request("session/list", { cwd })).sessions[0].sessionId, sessionId);
  updates = [];
  await agent.request("session/load", { sessionId, cwd, mcpServers: [] });
  assert.deepEqual(seen("user_message_chunk").map((it) => it.content.text), ["Greet Ada.", "plan", "wait"]);
  assert.equal(seen("tool_call").length, 7);
  assert.equal(await prompt(agent, "again"), "end_turn");
  assert.match(heard[heard.length - 1], /Greet Ada/);
});
model.closeAllConnections();
model.close();
console.log(`ACP: ${checked} messages fit the schema`);
