import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";
import { afterAll, beforeAll, expect, test } from "vitest";
import type { ProviderHandler } from "../support/provider.ts";
import { DONE, delta, serve, split, sse } from "./support.ts";

let miniflare: Miniflare;

beforeAll(async () => {
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(new URL("worker.ts", import.meta.url))],
    bundle: true,
    format: "esm",
    conditions: ["workerd"],
    write: false,
  });
  const script = outputFiles[0]?.text ?? "";
  const options = { script, modules: true, compatibilityDate: "2026-12-01", host: "127.0.0.1", cf: false };
  miniflare = new Miniflare(convertV4MiniflareOptions(options));
  await miniflare.ready;
});
afterAll(() => miniflare.dispose());

async function run(handler: ProviderHandler, query: Record<string, string> = {}) {
  const { provider } = await serve(handler);
  const url = new URL(await miniflare.ready);
  url.search = String(new URLSearchParams({ baseURL: provider.baseURL, ...query }));
  return { outcome: await (await fetch(url)).json(), request: provider.requests[0] };
}

test("a long reply streams whole, with characters split between writes", async () => {
  const words = Array.from({ length: 2000 }, (_, index) => `🌍${index} `);
  const { outcome, request } = await run((_, reply) => {
    for (const piece of split(sse(...words.map((content) => delta({ content }))), () => 101)) reply.raw(piece);
    reply.finish();
  });
  expect(outcome).toEqual({ content: words.join(""), finishReason: "stop" });
  expect(request).toMatchObject({ aborted: false, headers: { authorization: "Bearer key" } });
});

test("an abort closes the provider's connection", async () => {
  const { outcome, request } = await run((_, reply) => reply.text("One"), { abortAt: "One" });
  expect(outcome).toEqual({ content: "One", error: "Cancelled" });
  await expect.poll(() => request?.aborted).toBe(true);
});

test("a stall times out and closes the connection", async () => {
  const { outcome, request } = await run((_, reply) => reply.text("One"), { timeoutMs: "20" });
  expect(outcome).toEqual({ content: "One", error: "provider_timeout" });
  await expect.poll(() => request?.aborted).toBe(true);
});

test("a whole reply whose connection stays open ends, and closes it", async () => {
  const { outcome, request } = await run((_, reply) => reply.raw(sse(delta({ content: "One" })) + DONE));
  expect(outcome).toEqual({ content: "One", finishReason: "stop" });
  await expect.poll(() => request?.aborted).toBe(true);
});

test.each<[string, ProviderHandler, string]>([
  ["a wrong key", (_, reply) => reply.fail(401), "provider_auth"],
  ["a redirect", (_, reply) => reply.fail(307, "", { location: "/elsewhere" }), "provider_rejected"],
  ["a connection dropped at once", (_, reply) => reply.cut(), "provider_unavailable"],
  ["a connection dropped midway", (_, reply) => [reply.text("One"), reply.cut()], "provider_unavailable"],
])("%s is a model error", async (_, handler, error) => {
  expect((await run(handler)).outcome).toMatchObject({ error });
});

test.each(["", "yes"])("a stored file is streamed with a Content-Length (client: %j)", async (viaClient) => {
  const { request } = await run((_, reply) => reply.finish(), { photo: "1000001", viaClient });
  const base64 = Buffer.from(new Uint8Array(1_000_001).map((_, at) => at)).toString("base64");
  expect(request?.body.messages[0]?.content[1]).toEqual({
    type: "image_url",
    image_url: { url: `data:image/png;base64,${base64}` },
  });
  expect(request?.headers["content-length"]).toBe(String(Buffer.byteLength(JSON.stringify(request?.body))));
  expect(request?.headers["transfer-encoding"]).toBeUndefined();
});

test("a file that ends early is not the provider's failure", async () => {
  const { outcome } = await run((_, reply) => reply.finish(), { photo: "500000" });
  expect(outcome).toMatchObject({ error: "FileError: The file a.png could not be read." });
});
