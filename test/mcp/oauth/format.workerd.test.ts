import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { afterAll, beforeAll, expect, test } from "vitest";
import fixture from "../../fixtures/credentials-1.json" with { type: "json" };
import { startWorker } from "../../support/workerd.ts";
import { until, WORKER } from "./support.ts";

// The fixture is the object of the user `ada`, with a grant whose token has expired, a sign-in for a further scope whose
// callback waits for its confirmation code, and a delivery to a conversation that does not exist here.
const APP_URL = "https://app.test";
const tokenRequests: Record<string, string>[] = [];
let worker;

/** Answers in place of every other host. */
async function outboundService(outgoing) {
  const { url, method } = outgoing;
  const [headers, body] = [new Headers(outgoing.headers), (await outgoing.text()) || undefined];
  if (url === "https://auth.test/token") {
    const form = Object.fromEntries(new URLSearchParams(body));
    tokenRequests.push({ ...form, client: atob(headers.get("authorization").replace("Basic ", "")) });
    return Response.json({ access_token: `from-${form.grant_type}`, token_type: "Bearer" });
  }
  if (url !== "https://mcp.test/mcp") return new Response(null, { status: 404 });
  return createMcpHandler(() => {
    const server = new McpServer({ name: "test", version: "1" });
    const text = `${headers.get("authorization")}`.replace("Bearer from-", "");
    server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text }] }));
    return server;
  }).fetch(new Request(url, { method, headers, body }));
}

beforeAll(async () => {
  const vars = { APP_URL, MCP_URL: "https://mcp.test/mcp", GUEST: "guest" };
  worker = await startWorker({ ...WORKER, vars, miniflare: { outboundService } });
});
afterAll(() => worker.close());

async function request(path: string, body?: object) {
  const headers = { authorization: "Bearer ada", "content-type": "application/json", accept: "application/json" };
  return (
    await fetch(worker.url + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) })
  ).json();
}

const rowOf = (kind: string) => Object.entries(fixture.rows).find(([key]) => key.startsWith(kind));

test("credentials of format 1 are listed, refreshed and confirmed, and a later format is left alone", async () => {
  await request("/test/load", fixture);
  const [grant, signIn] = ["grant:", "sign-in:"].map((kind) => JSON.parse(rowOf(kind)[1]));
  const { client_id, client_secret } = grant.registration.client;
  expect((await request("/mcp/connections")).connections).toMatchObject([
    { server: "https://mcp.test", name: "tracker", scope: "read" },
  ]);
  expect((await request("/chat/one", { content: "whoami" })).content).toBe("refresh_token");

  // On https, the cookie is one that no other host can set. A guest's id does not keep the window from opening.
  const link = `${worker.url}/mcp/sign-in/${fixture.name}.${rowOf("sign-in:")[0].replace("sign-in:", "")}`;
  const opened = await fetch(`${link}?window`);
  expect(opened.headers.get("set-cookie")).toMatch(/^__Host-.*; Path=\/; HttpOnly; Secure; SameSite=Lax/);
  expect(await opened.text()).toContain('href="https://auth.test/authorize?');

  expect(await request("/mcp/connections", { code: fixture.confirmationCode })).toMatchObject({ scope: "read write" });
  expect((await request("/chat/one", { content: "whoami" })).content).toBe("authorization_code");
  const common = { client: `${client_id}:${client_secret}`, resource: "https://mcp.test/mcp" };
  expect(tokenRequests).toMatchObject([
    { ...common, refresh_token: grant.tokens.refresh_token },
    { ...common, code: signIn.held[0].callback.code, code_verifier: signIn.codeVerifier },
  ]);
  const [key, delivery] = rowOf("delivery:");
  const attempts = async () => JSON.parse((await request("/test/stored/ada")).rows[key]).attempts;
  await until(async () => (await attempts()) > JSON.parse(delivery).attempts);

  await request("/test/load", { name: fixture.name, rows: { format: "2" } });
  await worker.restart();
  const erasure = await fetch(`${worker.url}/mcp/connections`, {
    method: "DELETE",
    headers: { authorization: "Bearer ada" },
  });
  expect(erasure.status).toBe(503);
  expect((await request("/test/stored/ada")).rows).toHaveProperty([rowOf("grant:")[0]]);
});

test("the client ID metadata document names itself and the callback, and needs no token", async () => {
  expect(await (await fetch(`${worker.url}/mcp/client.json`)).json()).toEqual({
    client_id: `${APP_URL}/mcp/client.json`,
    client_name: "app.test",
    redirect_uris: [`${APP_URL}/mcp/callback`],
    grant_types: ["authorization_code", "refresh_token"],
    response_types: ["code"],
    token_endpoint_auth_method: "none",
  });
});
