import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { sized } from "../../support/long.ts";
import { ADMIN, as, expectRefusal, JSON_TYPE, ROUTES, useServer } from "./support.ts";

const server = useServer();

function postRaw(chat, body: string | Buffer, contentType?: string, path = "") {
  const headers = { ...as(ADMIN), accept: "application/json", ...(contentType && { "content-type": contentType }) };
  return fetch(chat.url + path, { method: "POST", headers, body: Buffer.from(body) });
}

describe("bodies as people send them", () => {
  const TEXT = '{"content":"Grüße"}';
  const JSON_ = "application/json";

  test.each([
    ["a BOM", `\ufeff${TEXT}`, JSON_],
    ["CRLF", '{\r\n\t"content": "Grüße"\r\n}\r\n', JSON_],
    ["a charset", TEXT, 'application/json; charset="UTF-8"'],
    ["a charset spelled utf8", TEXT, "application/json;charset=utf8"],
    ["other letter case", TEXT, "Application/JSON"],
    ["the content type given twice", TEXT, "application/json, application/json"],
    ["a declared Latin-1", Buffer.from(TEXT, "latin1"), "application/json; charset=ISO-8859-1"],
    ["a declared UTF-16", Buffer.from(`\ufeff${TEXT}`, "utf16le"), "application/json; charset=utf-16"],
    ["null for what is left out", '{"content":"Grüße","id":null,"attachments":null,"meta":null,"at":null}', JSON_],
  ])("one with %s is read", async (_, body, contentType) => {
    expect(await (await postRaw(server.chat(), body, contentType)).json()).toMatchObject({ content: "Re: Grüße" });
  });

  test.each([
    ["no content type", TEXT, undefined, 415, "application/json"],
    ["curl's default content type", TEXT, "application/x-www-form-urlencoded", 415, "application/json"],
    ["fetch's default content type", TEXT, "text/plain;charset=UTF-8", 415, "application/json"],
    ["`message` for `content`", '{"message":"Hi"}', JSON_, 400, '{"content"'],
    ["a whole history", '{"messages":[{"role":"user","content":"Hi"}]}', JSON_, 400, '{"content"'],
    ["JSON encoded twice", JSON.stringify(TEXT), JSON_, 400, "JSON object"],
    ["nothing in it", "", JSON_, 400, "content"],
    ["a trailing comma", '{"content":"Hi",}', JSON_, 400, "not valid JSON"],
    ["an undeclared Latin-1", Buffer.from(TEXT, "latin1"), JSON_, 400, "UTF-8"],
    ["an undeclared UTF-16", Buffer.from(`\ufeff${TEXT}`, "utf16le"), JSON_, 400, "UTF-8"],
    ["an unknown charset", TEXT, "application/json; charset=klingon", 400, "UTF-8"],
  ])("one with %s is told what to send", async (_, body, contentType, status, word) => {
    const chat = server.chat();
    await expectRefusal(postRaw(chat, body, contentType), status, word);
    expect(await chat.log()).toEqual([]);
  });

  test("a cancel with no body needs no content type", async () => {
    expect(await (await postRaw(server.chat(), "", undefined, "/cancel")).json()).toEqual({ cancelled: [] });
  });

  test("text comes back as it was sent", async () => {
    const chat = server.chat();
    const message = {
      content: " a\r\n\u0000\ud800 😀\u2028</script> ",
      meta: JSON.parse('{"constructor":{"a":[null]}}'),
    };
    await chat.post(message);
    expect((await chat.state()).messages[0]).toMatchObject(message);
  });

  test.each([
    ["application/json, text/plain, */*", "application/json"],
    ["APPLICATION/JSON", "application/json"],
    ["application/json, text/event-stream", "text/event-stream"],
    ["*/*", "text/event-stream"],
  ])("Accept: %s gets %s", async (accept, type) => {
    const response = await server.chat().request("POST", "", { content: "Hi" }, { accept });
    expect(response.headers.get("content-type")).toBe(type);
  });
});

test.each([
  ["POST", "", { content: 5 }, "content"],
  ["POST", "", { content: " \n" }, "content"],
  ["POST", "", { content: "Hi", id: "" }, "id"],
  ["POST", "", { content: "Hi", id: "a\nb" }, "id"],
  ["POST", "", { content: "Hi", meta: [] }, "meta"],
  ["POST", "", { content: "Hi", at: 1_900_000_000 }, "at"],
  ["POST", "", { content: "Hi", at: "2100-01-01T09:00:00" }, "offset"],
  ["POST", "", { content: "Hi", attachments: [{ mediaType: "image/png", url: "picture.png" }] }, "url"],
  ["POST", "", { content: "Hi", attachments: [{ url: "data:,x" }] }, "mediaType"],
  ["POST", "", { content: "Hi", tools: [] }, "tools"],
  ["POST", "/step", { content: "Hi" }, "content"],
  ["POST", "/regenerate", { meta: {} }, "content"],
  ["POST", "/cancel", { id: "a" }, "id"],
  ["POST", "/events", { content: "Hi" }, "type"],
  ["POST", "/events", { type: "Cancelled", turn: "a" }, "turn"],
  ["POST", "/calls/a", {}, "approved"],
  ["POST", "/calls/a", { approved: "yes" }, "approved"],
  ["GET", "?limit=ten", undefined, "limit"],
  ["GET", "?limit=1001", undefined, "limit"],
  ["GET", "?before=-1", undefined, "before"],
  ["GET", "?private=yes", undefined, "private"],
])("%s %s with %j gets a 400 that names %s, and stores nothing", async (method, path, body, field) => {
  const chat = server.chat();
  await expectRefusal(chat.request(method, path, body), 400, field);
  expect(await chat.log()).toEqual([]);
});

test("HEAD opens no stream", async () => {
  const chat = server.chat({ app: "small" });
  for (let round = 0; round < 5; round++) expect((await chat.request("HEAD", "/events")).status).toBe(200);
});

test("random bodies, cursors and ids never give a 500 or a broken log", async () => {
  const unit = fc.constantFrom(..."ab019.-%/\\\"' \n\0é", "😀", "\ud800");
  const text = fc.oneof(
    fc.constantFrom(
      "a",
      "b",
      "0",
      "3",
      "1.1.1",
      "9".repeat(400),
      "__proto__",
      "constructor",
      "UserMessage",
      "Diagnostics",
    ),
    fc.string({ unit, maxLength: 8 }),
  );
  const value = fc.oneof(text, fc.jsonValue({ maxDepth: 2 }));
  const field = fc.constantFrom(
    ..."content id at meta attachments type turn messageId approved result error params title __proto__".split(" "),
  );
  const escaped = text.map((given) => encodeURIComponent(given.toWellFormed()));
  const request = fc.record({
    route: fc.constantFrom(...ROUTES.filter(([method]) => method !== "DELETE")),
    id: fc.oneof({ arbitrary: fc.constant("shared"), weight: 4 }, escaped, fc.constantFrom("%", "%ED%A0%80", "%00")),
    last: fc.option(escaped, { freq: 2 }),
    query: fc.array(fc.tuple(fc.constantFrom("after", "before", "limit", "turn", "private"), escaped), {
      maxLength: 2,
    }),
    cursor: fc.oneof({ arbitrary: fc.constant(""), weight: 3 }, escaped),
    reply: fc.constantFrom({}, { accept: "application/json" }),
    fields: fc.dictionary(field, value, { maxKeys: 2 }),
    whole: fc.oneof({ arbitrary: fc.constant(undefined), weight: 6 }, fc.json(), fc.uint8Array()),
  });

  const statuses = new Set();
  const property = fc.asyncProperty(request, async ({ route, id, last, query, cursor, reply, fields, whole }) => {
    const [method, pattern, valid] = route;
    const path = pattern.replace(":id", id).replace(/some-call|cart/, (given) => last ?? given);
    const response = await fetch(`${server.worker.url}/main${path}?${query.map((pair) => pair.join("=")).join("&")}`, {
      method,
      // A scheduled turn would keep a waiting request open.
      headers: {
        ...as(ADMIN),
        ...JSON_TYPE,
        ...reply,
        "last-event-id": cursor,
        ...(valid?.at && { prefer: "respond-async" }),
      },
      body: method === "GET" ? undefined : (whole ?? JSON.stringify({ ...valid, ...fields })),
    });
    await (response.headers.get("content-type") === "text/event-stream" ? response.body?.cancel() : response.text());
    statuses.add(response.status);
    expect(response.status).toBeLessThan(500);
  });
  // Few random requests have a valid cursor that is past the end.
  const pastTheEnd = { route: ["GET", "/chat/:id/events"], id: "shared", query: [["after", "99999"]], cursor: "" };
  await fc.assert(property, { seed: 1, numRuns: sized(40, 600), examples: [[pastTheEnd]] });
  expect([...statuses]).toEqual(expect.arrayContaining([200, 202, 400, 404, 410]));
  expect(await server.chat({ id: "shared" }).log()).not.toEqual([]);
});
