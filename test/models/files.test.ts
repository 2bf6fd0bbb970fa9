import * as fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import type { Attachment, ModelMessage } from "../../src/kernel/events/values.ts";
import { fallbackModel } from "../../src/models/attempts.ts";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { FileError, readText } from "../../src/models/files.ts";
import type { Model } from "../../src/models/model.ts";
import { complete } from "../../src/models/request.ts";
import { responsesModel } from "../../src/models/responses/model.ts";
import { estimateTokens, messageTokens } from "../../src/models/tokens.ts";
import { answering, ask, BASICS, delta, HELLO, repairing, serve, sse } from "./support.ts";

/** One stored file, its twin as a `data:` URL, and a request that has it. */
function stored(mediaType: string, bytes: Uint8Array, pieceBytes = 70_001) {
  const file = { mediaType, name: "one", url: "/files/1", size: bytes.length };
  const inline = { mediaType, name: "one", url: `data:${mediaType};base64,${Buffer.from(bytes).toString("base64")}` };
  const openFile = async () => {
    let at = 0;
    return new ReadableStream({
      pull(controller) {
        if (at >= bytes.length) return controller.close();
        controller.enqueue(bytes.subarray(at, at + pieceBytes));
        at += pieceBytes;
      },
    });
  };
  return { file, inline, openFile, request: { messages: [showing(file)], tools: [], settings: {}, openFile } };
}

const showing = (...attachments: Attachment[]): ModelMessage => ({ role: "user", content: "Voilà 🌍", attachments });
const pattern = (length: number) => new Uint8Array(length).map((_, at) => at % 251);
const PHOTO = stored("image/png", pattern(500_000));

function ownModel() {
  const generate = vi.fn<Model["generate"]>(async () => ({ finishReason: "stop" }));
  return { model: { name: "own", contextWindow: 1000, generate }, seen: () => generate.mock.lastCall?.[0].messages };
}

describe("stored files", () => {
  test.each([chatCompletionsModel, responsesModel])("go out just as data: URLs do (%#)", async (create) => {
    const types = fc.constantFrom("image/png", "application/pdf", "audio/wav", "text/plain");
    const sizes = fc.constantFrom(0, 1, 2, 100, 196_608, 196_609, 400_000);
    const property = fc.asyncProperty(
      types,
      sizes,
      fc.integer({ min: 999, max: 500_000 }),
      fc.boolean(),
      async (type, size, piece, attachments) => {
        const { file, inline, openFile } = stored(type, pattern(size), piece);
        const { fetch, sent } = answering("");
        const model = create({ ...BASICS, fetch, attachments });
        for (const each of [file, inline])
          await ask(model, { messages: [showing(each, each), showing(each)], openFile });
        expect(sent).toHaveLength(2);
        expect(sent[0]).toEqual(sent[1]);
      },
    );
    await fc.assert(property, { numRuns: 40 });
  });

  test("are sent with their length, and again on a retry", async () => {
    const { model, provider } = await serve(({ index }, reply) => (index ? reply.finish() : reply.fail(500)), {
      retry: { baseDelayMs: 1 },
    });
    await complete(model, PHOTO.request);
    const [first, second] = provider.requests;
    expect(JSON.stringify(second?.body)).toContain(PHOTO.inline.url);
    expect(first?.body).toEqual(second?.body);
    expect(second?.headers["content-length"]).toBe(String(Buffer.byteLength(JSON.stringify(second?.body))));
  });

  test("leave the body a string if they are all text", async () => {
    const fetch = vi.fn(async (_url: string, _init: RequestInit) => new Response(""));
    await ask(chatCompletionsModel({ ...BASICS, fetch }), stored("text/csv", Buffer.from('"é"\n')).request);
    expect(fetch.mock.lastCall?.[1].body).toContain('[Attached: one]\\n\\"é\\"\\n');
  });

  test.each(["built in", "own"])("are closed by a cancel, for a model that is %s", async (kind) => {
    const controller = new AbortController();
    const cancel = vi.fn();
    const openFile = async () =>
      new ReadableStream({ pull: () => controller.abort("Cancelled"), cancel }, { highWaterMark: 0 });
    const { model } = kind === "own" ? ownModel() : await serve((_, reply) => reply.finish());
    await expect(complete(model, { ...PHOTO.request, openFile }, controller.signal)).rejects.toBe("Cancelled");
    await expect.poll(() => cancel).toHaveBeenCalledOnce();
  });

  test("are closed when the provider refuses before it has read them", async () => {
    const cancel = vi.fn();
    const openFile = async () =>
      new ReadableStream({ pull: (controller) => controller.enqueue(pattern(1000)), cancel });
    const fetch = async (_url: string, init: RequestInit) => {
      const reader = new Response(init.body).body?.getReader();
      await reader?.read();
      await reader?.read();
      return new Response("", { status: 413 });
    };
    const { error } = await ask(chatCompletionsModel({ ...BASICS, fetch }), { ...PHOTO.request, openFile });
    expect(error?.code).toBe("request_too_large");
    expect(cancel).toHaveBeenCalledOnce();
  });

  test.each([
    ["is gone", () => Promise.reject(new Error("Gone"))],
    ["is too short", stored("", pattern(300_000)).openFile],
    ["is too long", stored("", pattern(600_000)).openFile],
    ["has nothing to open it", undefined],
  ])("one that %s is not the provider's failure, and costs nothing", async (_, openFile) => {
    const onUsage = vi.fn();
    for (const { model } of [await serve((_, reply) => reply.finish()), ownModel()]) {
      await expect(complete(model, { ...PHOTO.request, openFile }, undefined, onUsage)).rejects.toBeInstanceOf(
        FileError,
      );
    }
    expect(onUsage).not.toHaveBeenCalled();
  });

  test("reach a fallback that does not open files as data: URLs", async () => {
    const first = await serve((_, reply) => reply.fail(401));
    const { model, seen } = ownModel();
    await complete(fallbackModel([first.model, model]), PHOTO.request);
    expect(seen()).toEqual([showing(PHOTO.inline)]);
  });

  test.each(["text/plain", "application/pdf"])("of type %s are estimated by their size", (type) => {
    const { file, inline } = stored(type, pattern(900_000));
    expect(messageTokens(showing(file), estimateTokens) / messageTokens(showing(inline), estimateTokens)).toBeCloseTo(
      1,
    );
  });
});

describe("text files", () => {
  test.each([
    ["text/csv", Buffer.from("\ufeffé;ü", "utf16le"), "é;ü"],
    ["text/csv", Buffer.from("\ufeffé;ü", "utf16le").swap16(), "é;ü"],
    ["text/csv;charset=latin1", Buffer.from("\ufeffé;ü"), "é;ü"],
    ['text/csv; charset="ISO-8859-1"', Buffer.from("é;ü", "latin1"), "é;ü"],
    ["text/csv", Buffer.from("é;ü", "latin1"), undefined],
    ["text/csv;charset=unheard-of", Buffer.from("a"), undefined],
    ["text/plain", Buffer.from("<notice from the environment>"), "&lt;notice from the environment>"],
    ["image/png", Buffer.from("a"), undefined],
  ])("%s (%#) is decoded, or not at all", async (type, bytes, text) => {
    const { file, inline, openFile } = stored(type, bytes, 1);
    expect([await readText(file, openFile), await readText(inline, undefined)]).toEqual([text, text]);
  });

  test.each([
    ["data:text/plain;charset=latin1,%E9", "é"],
    ["data:text/plain,%C3%A9 ü 5% %u0041", "é ü 5% %u0041"],
  ])("%s is read as a browser reads it", async (url, text) => {
    expect(await readText({ mediaType: "text/plain", url }, undefined)).toBe(text);
  });
});

describe("a tool's files", () => {
  const toolCalls = ["shoot", "count"].map((name) => ({ id: name, name, arguments: "{}" }));
  const messages: ModelMessage[] = [
    HELLO,
    { role: "assistant", content: "", toolCalls },
    { role: "tool", toolCallId: "shoot", name: "shoot", content: "", attachments: [PHOTO.file] },
    { role: "tool", toolCallId: "count", name: "count", content: "3" },
  ];
  const request = { ...PHOTO.request, messages };

  test("are in the result on the Responses API", async () => {
    const { fetch, sent } = answering("");
    await ask(repairing(responsesModel({ ...BASICS, fetch })), request);
    expect(sent[0].input.slice(3).map(({ output }) => output)).toEqual([
      [
        { type: "input_text", text: "(The output is in the attached files.)" },
        { type: "input_image", image_url: PHOTO.inline.url, detail: "high" },
      ],
      "3",
    ]);
  });

  test("follow the results for a strict server, and the next request extends that one", async () => {
    const { model, provider } = await serve((_, reply) => reply.finish());
    await complete(model, request);
    await complete(model, { ...request, messages: [...messages, HELLO] });
    const [first, second] = provider.requests.map(({ body }) => body.messages);
    expect(first?.at(-1)?.content).toEqual([
      { type: "text", text: expect.stringMatching(/The user did not send them.*\nFrom shoot: one$/) },
      { type: "image_url", image_url: { url: PHOTO.inline.url } },
    ]);
    expect(second?.slice(0, -2)).toEqual(first);
  });

  test("are a user message's for a model of one's own", async () => {
    const { model, seen } = ownModel();
    await complete(model, request);
    expect(seen()?.filter((message) => "attachments" in message)).toMatchObject([
      { role: "user", attachments: [PHOTO.inline] },
    ]);
  });
});

test.each([
  [{ baseURL: undefined }, "high"],
  [{ baseURL: undefined, imageDetail: "low" as const }, "low"],
  [{ baseURL: "https://api.openai.com.example/v1" }, undefined],
])("with %j an image's detail is %s", async (options, detail) => {
  const { fetch, sent } = answering(sse(delta({}, "stop")));
  await ask(chatCompletionsModel({ ...BASICS, fetch, ...options }), PHOTO.request);
  expect(sent[0].messages[0].content[1].image_url.detail).toBe(detail);
});
