// llama.cpp's server applies a model's own chat template whatever the weights are, so it shows what a real one would take.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chatCompletionsModel, complete } from "turnlog";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { simulate } from "./simulate.ts";

const folder = process.env.LLAMA ?? "";
const scratch = mkdtempSync(join(tmpdir(), "turnlog-llama-"));
const weights = join(scratch, "tiny.gguf");
/** One request of each shape that the simulation makes. */
const requests = new Map();

beforeAll(async () => {
  execFileSync(process.execPath, [join(folder, "tiny-model.mjs"), weights]);
  const shapeOf = ({ role, content, toolCalls }) =>
    `${role} ${toolCalls?.length} ${/^[[<(].{14}|^Error/.exec(content)}`;
  await simulate(2, 400, {
    crashes: false,
    check({ eras }) {
      for (const request of eras.flatMap(({ outside }) => outside.requests))
        requests.set(request.messages.map(shapeOf).join(), request);
    },
  });
});
afterAll(() => rmSync(scratch, { recursive: true }));

async function serve(template: string) {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address();
  await new Promise((resolve) => listener.close(resolve));
  const flags = ["-m", weights, "--host", "127.0.0.1", "--port", `${port}`, "-c", "32768", "-np", "1", "--jinja"];
  const server = spawn("llama-server", [...flags, "--chat-template-file", join(folder, "templates", template)], {
    stdio: "ignore",
  });
  onTestFinished(() => void server.kill());
  await expect.poll(async () => (await fetch(`http://127.0.0.1:${port}/health`)).ok, { timeout: 30_000 }).toBe(true);
  const settings = { maxOutputTokens: 1, body: { logit_bias: [[324, 100]] } };
  return chatCompletionsModel({
    model: "tiny",
    baseURL: `http://127.0.0.1:${port}/v1`,
    contextWindow: 32_768,
    settings,
    retry: { maxAttempts: 1 },
  });
}

test("the histories have notices, summaries, pruning, refusals, denials, cancels and messages with no reply", () => {
  const shapes = [...requests.keys()].join();
  for (const mark of [
    "<notice",
    "<summary",
    "[This result",
    "[This was",
    "Error",
    "(No reply",
    "(I have the",
    "(Continue",
  ])
    expect(JSON.stringify([...requests.values()]) + shapes).toContain(mark);
});

test.each(readdirSync(join(folder, "templates")))("%s takes them all", { timeout: 300_000 }, async (template) => {
  const model = await serve(template);
  const refused = [];
  for (const request of requests.values())
    await complete(model, request).catch(({ detail }) => refused.push([detail, request.messages]));
  console.log(`${requests.size} requests`);
  expect(refused.slice(0, 3)).toEqual([]);
});
