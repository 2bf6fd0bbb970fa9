import { Validator } from "@cfworker/json-schema";
import { expect, test } from "vitest";
import { call, headers, say, useServer } from "./support.ts";

const server = useServer();

const load = async (url = server.url("/openapi.json")) => JSON.parse(await (await fetch(url, { headers })).text());
const operationsOf = (document: { paths: Record<string, object> }) =>
  Object.entries(document.paths).flatMap(([path, item]) => Object.keys(item).map((method) => `${method} ${path}`));
const problems = ({ components }: { components: object }, schema: object, value: unknown) =>
  new Validator(structuredClone({ ...schema, components }), "2020-12").validate(value).errors;

test("the document has just the app's routes", async () => {
  const routes: { method: string; path: string }[] = await load(`${server.origin()}/routes`);
  const served = routes
    .filter(({ method }) => method !== "ALL")
    .map(({ method, path }) => `${method.toLowerCase()} ${path.replace(/:(\w+)/g, "{$1}")}`);
  expect(new Set(operationsOf(await load()))).toEqual(new Set(served));
});

test("it names the prefix that it is mounted under, and leaves out the routes of an index that is not there", async () => {
  const [listed, unlisted] = [await load(), await load(`${server.origin()}/unlisted/openapi.json`)];
  expect([listed.servers, unlisted.servers]).toEqual([[{ url: "/api/acme" }], [{ url: "/unlisted" }]]);
  const missing = operationsOf(listed).filter((operation) => !operationsOf(unlisted).includes(operation));
  expect(missing).toEqual(["get /chat", "delete /chat", "patch /chat/{id}", "get /export"]);
});

test("every operation is behind auth", async () => {
  for (const [method, path] of operationsOf(await load()).map((operation) => operation.split(" "))) {
    const response = await fetch(server.url(path.replace(/[{}]/g, "")), { method: method.toUpperCase() });
    expect([method, path, response.status]).toEqual([method, path, 401]);
  }
});

test("every operation refuses a page on another origin", async () => {
  const routes = await (await fetch(`${server.origin()}/routes`)).json();
  for (const { method, path } of routes.filter((route) => route.method !== "ALL")) {
    const response = await fetch(server.url(path.replace(/:\w+/g, "x")), {
      method,
      headers: { ...headers, origin: "https://other.example" },
    });
    expect([method, path, response.status]).toEqual([method, path, 403]);
  }
});

test("every reference resolves, and request schemas refuse what the routes do", async () => {
  const document = await load();
  const names = [...JSON.stringify(document).matchAll(/"\$ref":"([^"]*)"/g)].map(([, ref]) => ref);
  const defined = Object.keys(document.components.schemas).map((name) => `#/components/schemas/${name}`);
  expect(new Set(names)).toEqual(new Set(defined));
  const { requestBody } = document.paths["/chat/{id}"].post;
  expect([requestBody.required, document.paths["/chat/{id}/cancel"].post.requestBody.required]).toEqual([true, false]);
  for (const body of [{}, { content: 1 }, { content: "Hi", extra: 1 }])
    expect(problems(document, requestBody.content["application/json"].schema, body)).not.toEqual([]);
});

test("real requests and responses of every operation fit its schemas", async () => {
  const document = await load();
  const untried = new Set(operationsOf(document));
  const values: Record<string, string> = { id: crypto.randomUUID(), name: "cart" };
  async function check(key: string, status: number, body?: unknown, extra = {}) {
    const [method, path, query = ""] = key.split(" ");
    const { requestBody, responses } = document.paths[path][method];
    untried.delete(`${method} ${path}`);
    const schemaOf = ({ content }, type: string) => (content[type] ?? content["*/*"]).schema;
    if (body) expect(problems(document, schemaOf(requestBody, "application/json"), body)).toEqual([]);
    const response = await fetch(
      server.url(path.replace(/\{(\w+)}/g, (_: string, name: string) => values[name]) + query),
      {
        method: method.toUpperCase(),
        headers: { ...headers, accept: "application/json", "content-type": "application/json", ...extra },
        body: JSON.stringify(body),
      },
    );
    const text = await response.text();
    expect([key, response.status]).toEqual([key, status]);
    const described = responses[status >= 400 ? "default" : status];
    if (status === 204) return expect(described).toBeDefined();
    const type = response.headers.get("content-type") ?? "";
    const value = type === "application/json" ? JSON.parse(text) : text;
    expect([key, problems(document, schemaOf(described, type), value)]).toEqual([key, []]);
    return value;
  }

  server.script(say("Hello."), call(["add", { a: 1, b: 2 }], "crash", ["buy", { item: "tea" }]));
  await check("post /chat", 200, { content: "Hi" });
  const attachments = [{ mediaType: "image/png", url: "data:image/png;base64,AA" }];
  const asked = await check("post /chat/{id}", 200, { content: "Tea", attachments, meta: { page: 1 } });
  values.toolCallId = asked.pendingCalls[0].id;
  await check("post /chat/{id}", 202, { content: "Later", at: "2100-01-01T00:00:00Z" }, { prefer: "respond-async" });
  await check("post /chat/{id}/events", 202, { type: "Diagnostics", content: "Note" });
  await check("get /chat/{id} ?private=1&limit=2", 200);
  await check("post /chat/{id}/step", 409, {});
  server.script(say("Bought.", "Hm."), say("More."));
  await check("post /chat/{id}/calls/{toolCallId}", 200, { approved: true });
  await check("post /chat/{id}/calls", 200, { answers: { [values.toolCallId]: { approved: true } } });
  await check("post /chat/{id}/step", 200, {}, { accept: "text/event-stream" });
  await check("get /chat/{id}", 200);
  await check("get /ai-sdk/{id}", 200);
  expect((await check("post /chat/{id}/regenerate", 200, {})).reason).toBe("failed");
  const { cursor } = await check("get /chat/{id}/events ?private=1", 200);
  await check(`get /chat/{id}/events ?turn=${asked.turn}&after=${cursor}`, 204, undefined, { accept: "*/*" });
  await check("post /chat/{id}/events", 202, { type: "Cancelled" });
  await check("post /chat/{id}/cancel", 200, {});
  await check("put /chat/{id}/stores/{name}", 200, ["milk"]);
  await check("get /chat/{id}/stores/{name}", 200);
  server.script(say("Hello."), say("Hello."));
  const parts = [{ type: "text", text: "Hi" }];
  await check("post /ai-sdk", 200, { id: values.id, messages: [{ id: "u", role: "user", parts }] });
  await check("get /ai-sdk/{id}/stream", 204);
  await check("post /ai-sdk/{id}/stop", 200, { messageId: "u" });
  await check("post /ag-ui", 200, { threadId: values.id, runId: "r", messages: [] });
  const frames = await (await server.native(values.id).stream("Hi")).all();
  expect(frames.flatMap((event) => problems(document, { $ref: "#/components/schemas/AgentEvent" }, event))).toEqual([]);
  const { url } = await check("post /chat/{id}/files ?name=a.json", 200, "A file");
  values.fileId = url.split("/").at(-1);
  await check("get /chat/{id}/files/{fileId}", 200);
  await check("patch /chat/{id}", 200, { title: "Tea" });
  await check("put /chat/{id}/title", 200, { title: "Jam" });
  await check("post /chat/{id}/redact", 200, { text: "Some text" });
  await check("post /chat/{id}/pause", 200);
  await check("post /chat/{id}/messages", 200, { messages: [{ role: "assistant", author: "staff", content: "Hi" }] });
  const { messages } = await check("get /chat/{id}", 200);
  await check("post /chat/{id}/resume", 200);
  values.seq = messages.findLast(({ usage }) => usage).seq;
  await check("get /chat/{id}/requests/{seq} ?private=1", 200);
  await check("post /chat/{id}/fork", 200, {});
  await check("get /chat/{id}/export", 200);
  await check("get /export", 200);
  await check("get /chat-user", 200);
  await check("get /chat ?limit=1&order=updated", 200);
  await check("delete /chat/{id}", 200);
  await check("delete /chat", 200);
  await check("get /openapi.json", 200);
  expect([...untried]).toEqual([]);
});
