import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { docx, orders, paragraph } from "../documents/files.ts";
import { chatAt } from "../support/http.ts";
import { longTest } from "../support/long.ts";
import { type Provider, startProvider } from "../support/provider.ts";
import { startWorker } from "../support/workerd.ts";
import { eventually, expectRefusal, say } from "./http/support.ts";

const MiB = 1024 * 1024;
const headers = { "x-user": "first" };
let provider: Provider;
let worker: Awaited<ReturnType<typeof startWorker>>;
beforeAll(async () => {
  provider = await startProvider(({ body }, reply) => {
    if (body.messages.at(-1).content === "draw") reply.toolCall("draw");
    say(reply, "Seen.");
  });
  worker = await startWorker({
    entry: "test/worker/files-worker.ts",
    objects: { SQLITE: "Conversation", R2: "InBucket", INDEX: "ConversationIndex" },
    vars: { PROVIDER: provider.baseURL },
    miniflare: { r2Buckets: ["FILES"] },
  });
});
afterAll(() => Promise.all([worker.close(), provider.close()]));

const setFaults = (faults: object) => fetch(`${worker.url}/faults`, { method: "POST", body: JSON.stringify(faults) });
afterEach(() => setFaults({ unbound: false, delete: "" }));

function open(store = "SQLITE", id?: string) {
  const chat = chatAt(`${worker.url}/${store}`, headers, id);
  const path = `/${store}/chat/${encodeURIComponent(chat.id)}`;
  const put = (body, name = "a.png", extra = {}) =>
    fetch(`${worker.url}${path}/files?name=${encodeURIComponent(name)}`, {
      method: "POST",
      headers: { ...headers, ...extra },
      body,
      duplex: "half",
    });
  return { ...chat, path, put, upload: async (...args: Parameters<typeof put>) => (await put(...args)).json() };
}
const get = ({ url }, extra = {}, method = "GET") =>
  fetch(worker.url + url, { method, headers: { ...headers, ...extra } });
const holds = async (file, bytes: Buffer) => bytes.equals(Buffer.from(await (await get(file)).arrayBuffer()));
const inChunks = (bytes: Buffer) => new Blob([bytes]).stream();
const keys = async () => (await (await worker.miniflare.getR2Bucket("FILES")).list()).objects.length;
const rows = async ({ id }) => (await fetch(`${worker.url}/rows/${id}`)).json();

/** Sends the start of a body, and no more. */
function stall(path: string, stated: number, sent: number, user = "first") {
  const socket = connect(Number(new URL(worker.url).port), "127.0.0.1").on("error", () => {});
  onTestFinished(() => void socket.destroy());
  socket.write(
    `POST ${path} HTTP/1.1\r\nHost: localhost\r\nX-User: ${user}\r\nContent-Type: application/json\r\nContent-Length: ${stated}\r\n\r\n${" ".repeat(sent)}`,
  );
  return { socket, answer: once(socket, "data").then(String, String) };
}

describe.each(["SQLITE", "R2"])("in %s", (store) => {
  // `npm test` runs the two heavy tests with one of the stores.
  const heavyTest = store === "R2" ? test : longTest;

  heavyTest("a long workbook that is delivered twice is one turn, and its conversion outlives a restart", async () => {
    const chat = open(store);
    const workbook = orders(10_000);
    const deliver = async () => chat.ask({ id: "m", content: "Sum", attachments: [await chat.upload(workbook, "a")] });
    const first = await deliver();
    expect(first).toMatchObject({ content: "Seen.", removed: [{ cause: "file_too_long" }] });
    const sent = () => JSON.stringify(provider.requests.at(-1).body.messages[0]);
    const text = sent();
    await worker.restart();
    expect(await deliver()).toEqual(first);
    await chat.ask("And?");
    expect([sent(), text]).toEqual([text, expect.stringContaining("This is only the first")]);
    expect((await chat.log()).filter(({ desc }) => desc.type === "FileConverted")).toHaveLength(2);
  });

  test.each(["its length", "chunks"])(
    "an upload with %s is an attachment, for the model and for readers",
    async (how) => {
      const chat = open(store, `a b/é ${how}`);
      const bytes = randomBytes(3 * MiB + 1);
      const file = await chat.upload(how === "chunks" ? inChunks(bytes) : bytes);
      expect(file).toEqual({
        mediaType: "image/png",
        name: "a.png",
        size: bytes.length,
        url: expect.stringContaining(`${chat.path}/files/`),
      });
      await expectRefusal(get(file, { "x-user": "second" }), 404);
      expect(await chat.ask({ content: "", attachments: [file] })).toMatchObject({ content: "Seen." });
      expect(JSON.stringify(provider.requests.at(-1).body).includes(bytes.toString("base64"))).toBe(true);
      expect(await holds(file, bytes)).toBe(true);
      expect((await get(file, { "x-user": "second" }, "HEAD")).headers.get("content-length")).toBe(`${bytes.length}`);
      if (store === "R2") expect((await rows({ id: encodeURIComponent(chat.id) })).files).toBe(0);
      await chat.log();
    },
  );

  heavyTest("a file may have 25 MiB, and one that is larger, empty or cut off leaves nothing", async () => {
    const chat = open(store);
    const before = await keys();
    const bytes = Buffer.alloc(25 * MiB + 1);
    for (const body of [bytes, inChunks(bytes)]) await expectRefusal(chat.put(body), 413, '"a.png" is larger than');
    for (const body of [undefined, inChunks(Buffer.alloc(0))]) await expectRefusal(chat.put(body), 400, "is empty");
    expect(await stall(`${chat.path}/files`, 250 * MiB, 10).answer).toContain(" 413 ");
    const count = async (type) => (await chat.log()).filter(({ desc }) => desc.type === type).length;
    const begun = await count("FileExpires");
    const { socket } = stall(`${chat.path}/files`, 2 * MiB, MiB);
    await eventually(async () => expect(await count("FileExpires")).toBe(begun + 1));
    socket.destroy();
    await eventually(async () => expect([await count("DeliverySettled"), await keys()]).toEqual([4, before]));
    expect(await count("FileStored")).toBe(0);
    expect(await chat.upload(bytes.subarray(1))).toMatchObject({ size: 25 * MiB });
  });

  test("server code stores and reads a file in any form", async () => {
    const read = await (await fetch(`${worker.url}/server/${store}`, { method: "POST" })).json();
    expect(read).toEqual([...Array(3).fill("text/html <p>"), "invalid_request", "invalid_request"]);
  });
});

test("every way out names a file under the path that was asked, and leaves text alone", async () => {
  const chat = open();
  const { url } = await chat.upload(Buffer.from("png"));
  const bare = url.replace("/SQLITE", "");
  const atRoot = chatAt(worker.url, headers, chat.id);
  const followers = [await chat.follow(), await atRoot.follow()];
  const message = { content: `"url":"${bare}"`, attachments: [{ mediaType: "", url }] };
  await chat.post({ ...message, at: "2100-01-01T00:00:00Z" });
  await chat.ask(message);
  await chat.ask("draw");
  for (const [at, reader] of [chat, atRoot].entries()) {
    await followers[at].until("PostToolCall");
    const { messages, queued } = await reader.state();
    const live = followers[at].frames.map(({ event }) => event);
    const holders = [...messages, ...queued, ...[...live, ...(await reader.log())].map(({ desc }) => desc)];
    const folders = holders.flatMap(({ attachments = [] }) =>
      attachments.map((file) => file.url.replace(/[^/]*$/, "")),
    );
    expect(folders).toEqual(Array(11).fill([url, bare][at].replace(/[^/]*$/, "")));
    expect(messages[0].content).toBe(message.content);
  }
});

test.each([
  ["a.PDF", "application/x-www-form-urlencoded", "application/pdf", "application/pdf", "attachment"],
  ["a.jpg", "application/octet-stream", "image/jpeg", "image/jpeg", "inline"],
  ["notes", "", "text/plain", "text/plain; charset=utf-8", "inline"],
  [
    "a.csv",
    "text/csv; charset=windows-1252",
    "text/csv; charset=windows-1252",
    "text/csv; charset=windows-1252",
    "attachment",
  ],
  ["a.html", "", "text/html", "text/plain; charset=utf-8", "attachment"],
  ["a.js", "", "text/javascript", "text/plain; charset=utf-8", "attachment"],
  ["a.svg", "", "image/svg+xml", "image/svg+xml; charset=utf-8", "attachment"],
  ['a"\r\nX: 語.png', "image/png;a=b,text/html", "image/png;a=b,text/html", "image/png", "inline"],
])("%j sent as %j is %s, and is served so that it cannot run", async (name, sent, mediaType, served, disposition) => {
  const file = await open().upload(Buffer.from("<script>1</script>"), name, { "content-type": sent });
  expect(file).toMatchObject({ mediaType, name });
  expect(Object.fromEntries((await get(file)).headers)).toMatchObject({
    "content-type": served,
    "content-length": "18",
    "content-disposition": `${disposition}; filename*=UTF-8''${encodeURIComponent(name)}`,
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "private, no-cache, no-transform",
  });
});

test.each([
  ["IMG_0001.HEIC", "", "image/heic"],
  ["saved.jfif", "application/octet-stream", "image/jpeg"],
  ["memo.m4a", "application/x-www-form-urlencoded", "audio/mp4"],
  ["call.wav", "", "audio/wav"],
  ["clip.MOV", "*/*", "video/quicktime"],
  ["bucket.jpg", "binary/octet-stream", "image/jpeg"],
  ["picked.png", "image/*", "image/png"],
])("%s, sent as '%s', gets its type from its name", async (name, sent, mediaType) => {
  const file = await open().upload(Buffer.from([0xff, 0, 1]), name, { "content-type": sent });
  expect(file).toMatchObject({ mediaType });
});

test("a form, a long name and a rate limit are refused, and a browser's copy is good only behind auth", async () => {
  const chat = open();
  await expectRefusal(chat.put(new FormData()), 415, "--data-binary");
  await expectRefusal(chat.put("x", "n".repeat(2_000)), 400, "name");
  await expectRefusal(chat.put(Buffer.alloc(5 * MiB), "a.png", { "x-limited": "1" }), 429);
  expect(await chat.log()).toEqual([]);
  const file = await chat.upload("x");
  const known = { "if-none-match": (await get(file)).headers.get("etag") };
  expect((await get(file, known)).status).toBe(304);
  await expectRefusal(get(file, { ...known, "x-user": "" }), 401);
  await expectRefusal(open().post({ content: "Look", attachments: [file] }), 404, "a.png");
});

test("a conversation that has only an upload is listed, and erased with the rest", async () => {
  const chat = open();
  const file = await chat.upload("x");
  const { conversations } = await (await get({ url: "/chat" })).json();
  expect(conversations[0].id).toBe(chat.id);
  await get({ url: "/chat" }, {}, "DELETE");
  await expectRefusal(get(file), 404);
});

describe("a bucket", () => {
  async function filled() {
    const before = await keys();
    const chat = open("R2");
    for (let count = 0; count < 5; count++) await chat.upload(`${count}`);
    await chat.ask("draw");
    expect(await keys()).toBe(before + 6);
    return { chat, isEmptied: async () => expect([await keys(), (await rows(chat)).tables]).toEqual([before, 0]) };
  }

  test("loses an erased conversation's files, and one that is on its way", async () => {
    const { chat, isEmptied } = await filled();
    const { length } = await chat.log();
    const { answer } = stall(`${chat.path}/files`, 2 * MiB, MiB);
    await eventually(async () => expect((await chat.log()).length).toBeGreaterThan(length));
    expect(await chat.json("DELETE")).toEqual({ erased: true });
    expect(await answer).toContain(" 410 ");
    await isEmptied();
  });

  test("loses an erased conversation's conversions, as SQLite does", async () => {
    const before = await keys();
    for (const unbound of [false, true]) {
      await setFaults({ unbound });
      const chat = open("R2");
      const attachments = [await chat.upload(docx(paragraph("Hello")), "a.docx")];
      await chat.ask({ content: "Read", attachments });
      expect(unbound ? (await rows(chat)).files : (await keys()) - before).toBe(2);
      await chat.json("DELETE");
      expect([await keys(), (await rows(chat)).tables]).toEqual([before, 0]);
    }
  });

  longTest("loses them after a crash in mid-erasure too, with no further request", async () => {
    const { chat, isEmptied } = await filled();
    await setFaults({ delete: "crashes" });
    await expectRefusal(chat.request("DELETE"), 503);
    await worker.restart();
    await eventually(isEmptied);
  });

  test("that is down lets nothing of the erased conversation be read", async () => {
    const { chat, isEmptied } = await filled();
    await setFaults({ delete: "fails" });
    await expectRefusal(chat.request("DELETE"), 503, "bucket");
    await expectRefusal(chat.request("GET"), 503, "bucket");
    await setFaults({ delete: "" });
    expect((await chat.state()).messages).toEqual([]);
    await isEmptied();
  });

  test("that is bound later leaves earlier files readable", async () => {
    await setFaults({ unbound: true });
    const [chat, before] = [open("R2"), await keys()];
    const earlier = await chat.upload("earlier");
    await worker.restart();
    const later = await chat.upload("later");
    expect([await keys(), (await rows(chat)).files]).toEqual([before + 1, 1]);
    expect([await holds(earlier, Buffer.from("earlier")), await holds(later, Buffer.from("later"))]).toEqual([
      true,
      true,
    ]);
  });
});

const PHOTO = {
  content: "Look",
  attachments: [{ mediaType: "image/png", url: `data:image/png;base64,${"A".repeat(MiB)}` }],
};

longTest("senders that stall give way to one that does not", async () => {
  const stalled = ["a", "b"].map((user) => stall(open().path, 8 * MiB, 100_000, user).answer);
  expect(await open().ask("Small")).toMatchObject({ content: "Seen." });
  expect(await open().ask(PHOTO)).toMatchObject({ content: "Seen." });
  expect(await Promise.race(stalled)).toContain(" 503 ");
});

test("`limit` can read a large body", async () => {
  expect((await open().request("POST", "", PHOTO, { "x-read": "1", prefer: "respond-async" })).status).toBe(202);
});
