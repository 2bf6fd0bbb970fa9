import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { chatAt } from "../support/http.ts";
import { longTest } from "../support/long.ts";
import { startProvider } from "../support/provider.ts";
import { startShipped, useShipped } from "./shipped.ts";

const SETTINGS = { LOCAL_DEV: "true", API_TOKEN: "secret" };
const servers: { close(): unknown }[] = [];
let worker: Awaited<ReturnType<typeof startShipped>>;
beforeAll(async () => {
  worker = await startShipped(SETTINGS);
});
afterAll(() => Promise.all([worker, ...servers].map((server) => server.close())));

function smoke(url: string, token = "secret") {
  const options = { env: { ...process.env, TURNLOG_TOKEN: token } };
  return new Promise<{ code: unknown; text: string; failed: string[] }>((resolve) =>
    execFile(process.execPath, ["scripts/smoke/main.ts", "smoke", url], options, (error, out, errors) =>
      resolve({ code: error?.code ?? 0, text: out + errors, failed: out.match(/(?<=^FAIL )\w+/gm) ?? [] }),
    ),
  );
}

type Relay = (from: IncomingMessage, to: ServerResponse, method?: string) => unknown;
const pipe: Relay = (from, to) => from.pipe(to);
const whole: Relay = (from, to) =>
  buffer(from).then(
    (body) => to.end(body),
    () => to.destroy(),
  );
const inBlocks: Relay = (from, to) => {
  let held = Buffer.alloc(0);
  from.on("data", (chunk) => {
    held = Buffer.concat([held, chunk]);
    for (; held.length >= 16_384; held = held.subarray(16_384)) to.write(held.subarray(0, 16_384));
  });
  from.on("end", () => to.end(held));
};

/** A proxy in front of the worker. */
async function proxy(relay: Relay, dropped = "") {
  const server = createServer((incoming, response) => {
    const { [dropped]: _, ...headers } = incoming.headers;
    const upstream = request(worker.url + incoming.url, { method: incoming.method, headers }, (answer) => {
      response.writeHead(answer.statusCode ?? 502, answer.headers).flushHeaders();
      relay(answer, response, incoming.method);
    });
    incoming.pipe(upstream).on("error", () => response.destroy());
    response.on("close", () => upstream.destroy());
  });
  servers.push(server);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

test.concurrent("behind a proxy that streams, everything holds, and nothing is left", async () => {
  const { code, text } = await smoke(await proxy(pipe));
  expect(text).toMatch(/It spends 3 short turns.*First token after \d+ ms.*Not buffered.*Everything held/s);
  expect(text.match(/(?<=^ok +)\w+/gm)?.join()).toBe("reach,turn,buffering,resume,cancel,repeat,upload,erase");
  expect(code).toBe(0);
  const chat = chatAt(
    worker.url,
    { authorization: "Bearer secret", "x-user-id": "smoke" },
    /smoke-[\w-]+/.exec(text)?.[0],
  );
  expect(await chat.log()).toEqual([]);
});

longTest.concurrent.each<[string, Relay]>([
  ["whole responses", whole],
  ["blocks", inBlocks],
  ["the answers to POST alone", (from, to, method) => (method === "POST" ? whole : pipe)(from, to)],
])("a proxy that buffers %s is found out", async (_, relay) => {
  const { code, text, failed } = await smoke(await proxy(relay));
  expect([code, failed]).toEqual([1, ["buffering"]]);
  expect(text).toContain("Turn off buffering");
});

longTest.concurrent("a proxy that drops Last-Event-ID is found out", async () => {
  expect(await smoke(await proxy(pipe, "last-event-id"))).toMatchObject({ code: 1, failed: ["resume"] });
});

test.concurrent.each([
  ["a wrong token", "", "wrong", /got 401.*TURNLOG_TOKEN/],
  ["a wrong path", "/elsewhere", "secret", /got 404.*where createApp is mounted/],
])("with %s it stops at once, and says what to do", async (_, path, token, advice) => {
  expect(await smoke(worker.url + path, token)).toEqual({
    code: 1,
    failed: ["reach"],
    text: expect.stringMatching(advice),
  });
});

test("an address that is none gets the usage", async () => {
  expect(await smoke("nonsense")).toMatchObject({ code: 2, text: expect.stringContaining("Usage:") });
});

longTest("a provider that refuses is asked once, and the conversation is erased all the same", async () => {
  const provider = await startProvider((_, reply) => reply.fail(401));
  servers.push(provider);
  const { url } = await useShipped({ ...SETTINGS, OPENAI_BASE_URL: provider.baseURL, OPENAI_MODEL: "test" });
  const advice = expect.stringMatching(/provider_auth.*Check the model's key.*ok +erase/s);
  expect(await smoke(url)).toEqual({ code: 1, failed: ["turn"], text: advice });
  expect(provider.requests).toHaveLength(1);
});
