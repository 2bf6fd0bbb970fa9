import { tool } from "turnlog";
import { memoryOAuth } from "turnlog/mcp";
import { scripts } from "turnlog/scripts";
import { testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { boundedFetch } from "../../../src/mcp/oauth/fetch.ts";
import { consent, type OAuthMockOptions, startOAuthMock } from "../../support/oauth.ts";
import { agentWith, obedientModel } from "./agent.ts";
import { expectNoSecrets, until } from "./support.ts";

const USER = "user-1";
const HOUR_MS = 3_600_000;

/** A conversation with a protected server. When the test ends, no secret may be in its log, requests or log lines. */
async function setUp(mockOptions: OAuthMockOptions = {}, settings = {}, server = {}, extend = (_agent) => {}) {
  const mock = await startOAuthMock({ openList: true, ...mockOptions });
  const fetched: string[] = [];
  const oauth = memoryOAuth({
    conversation: (id) => chat.conversation(id),
    fetch(url, init) {
      fetched.push(`${url}`);
      if (new URL(url).hostname !== "127.0.0.1") throw new Error("This test reaches only its own servers.");
      return fetch(url, init);
    },
    ...(typeof settings === "function" ? settings(mock) : settings),
  });
  const model = obedientModel();
  const chat = testConversation(
    ({ agent }) => agentWith({ url: mock.url, oauth, ...server }, agent, model).use(extend),
    { user: { id: USER } },
  );
  const lines = [];
  for (const level of ["error", "warn"]) vi.spyOn(console, level).mockImplementation((line) => lines.push(line));
  onTestFinished(() => {
    if (mock.secrets.length > 0) expectNoSecrets(mock.secrets, chat.log(), model.requests, lines);
    chat.close();
    mock.close();
  });
  const signIn = (url: string, account: string | undefined = "ada") =>
    oauth.signIn(url, USER, (address) => consent(address, account));
  const reply = () =>
    until(async () => {
      const { status, messages } = await chat.state();
      return status === "idle" && messages.at(-1).content;
    });
  async function linkFor(content: string) {
    const { pendingCalls } = await chat.userMessage(content);
    expect(pendingCalls[0]).toMatchObject({ kind: "signIn", message: `Sign in to ${new URL(mock.url).host}.` });
    return pendingCalls[0].url;
  }
  return {
    ...{ mock, oauth, chat, model, lines, fetched, signIn, reply, linkFor },
    ask: async (content: string) => (await chat.userMessage(content)).content,
    async askAndSignIn(content: string) {
      await signIn(await linkFor(content));
      return reply();
    },
  };
}

const at = (path: string, respond: (request: Request) => unknown) => (request: Request) =>
  request.url.endsWith(path) ? respond(request) : undefined;

describe("registration", () => {
  test("by default the app registers itself, and asks for the scopes that the server lists", async () => {
    const { mock, askAndSignIn } = await setUp();
    expect(await askAndSignIn("whoami")).toBe("ada");
    expect(mock.seen).toContain("/register");
    expect(mock.authorizations).toMatchObject([{ scope: "read", redirect_uri: "http://localhost/mcp/callback" }]);
    expect(mock.authorizations[0].state).not.toContain(USER);
  });

  const client = { id: "app", secret: "a-registered-client-secret", redirectUri: "http://localhost/mcp/callback" };

  test("a pre-registered client signs in, refreshes and signs out with its secret", async () => {
    const { mock, oauth, ask, askAndSignIn } = await setUp({ client }, ({ issuer }) => ({
      client: { ...client, issuer },
    }));
    expect(await askAndSignIn("whoami")).toBe("ada");
    mock.expireAccessTokens();
    expect(await ask("whoami")).toBe("ada");
    await oauth.connections(USER).erase();
    expect(mock.accounts()).toEqual([]);
  });

  test("after a deploy has corrected the client, the next call gets a link that works", async () => {
    const configured = { id: "typo" };
    const { chat, linkFor, askAndSignIn } = await setUp(
      { client: { ...client, secret: undefined } },
      { client: configured },
    );
    await linkFor("whoami");
    configured.id = client.id;
    chat.restart();
    expect(await askAndSignIn("whoami")).toBe("ada");
  });

  test("a client's secret is sent to no other authorization server", async () => {
    const { mock, ask } = await setUp({ client }, { client: { ...client, issuer: "https://other.test" } });
    expect(await ask("whoami")).toContain("could not be started");
    expect(mock.seen).toEqual(["/.well-known/oauth-authorization-server"]);
  });

  test.each([
    [undefined, true],
    [false, false],
  ])("with clientMetadataUrl: %s, the app's metadata document is used: %s", async (clientMetadataUrl, isUsed) => {
    const id = "https://app.test/agent/mcp/client.json";
    const documents = { [id]: { redirect_uris: ["https://app.test/agent/mcp/callback"] } };
    const { mock, askAndSignIn } = await setUp({ documents }, { url: "https://app.test/agent/", clientMetadataUrl });
    expect(await askAndSignIn("whoami")).toBe("ada");
    expect([mock.authorizations[0].client_id === id, mock.seen.includes("/register")]).toEqual([isUsed, !isUsed]);
  });

  test.each([
    [{ url: "http://app.test" }, "public https address"],
    [{ url: undefined }, "public https address"],
    [{ url: "https://app.test/?a=1" }, "public https address"],
    [{ client: { id: "" } }, "`id`"],
    [{ client: { id: "a", secret: "b" } }, "`issuer`"],
    [{ clientMetadataUrl: "https://app.test" }, "with a path"],
    [{ timeoutMs: 0 }, "`timeoutMs`"],
  ])("the settings %j are refused", (settings, message) => {
    expect(() => memoryOAuth({ conversation() {}, ...settings })).toThrow(message);
  });
});

describe("waiting", () => {
  test("a server that lists no tools without a sign-in delays no greeting, and then gives its tools", async () => {
    const { mock, chat, model, ask, signIn, linkFor, reply } = await setUp({ openList: false });
    expect(await ask("hello")).toBe("hello");
    expect(model.requests[0].tools.map(({ name }) => name)).toEqual(["delegate", "tracker_sign_in"]);
    expect(mock.seen).toEqual([]);
    const link = await linkFor("whoami");
    chat.restart();
    await signIn(link);
    expect(await reply()).toBe("ada");
    expect(await ask("whoami")).toBe("ada");
  });

  test("two calls of one reply need one sign-in, and each runs once", async () => {
    const { mock, askAndSignIn } = await setUp();
    expect(await askAndSignIn("whoami echo")).toBe("ada | Got [redacted]");
    expect(mock.ran).toEqual(["ada: whoami", "ada: echo"]);
  });

  test("a script's calls wait for one sign-in, and the script goes on after a restart", async () => {
    const { mock, chat, signIn, linkFor, reply } = await setUp({}, {}, {}, scripts());
    const link = await linkFor("run_script return await Promise.all([tools.tracker_whoami(), tools.tracker_echo()]);");
    chat.restart();
    await signIn(link);
    expect(await reply()).toMatch(/ada.*Got \[redacted\]/s);
    expect(mock.ran.toSorted()).toEqual(["ada: echo", "ada: whoami"]);
  });

  test("a user can decline, but cannot claim to have signed in", async () => {
    const { mock, chat } = await setUp();
    const [{ id }] = (await chat.userMessage("whoami")).pendingCalls;
    await expect(chat.answer(id, { result: true })).rejects.toThrow();
    expect((await chat.answer(id, { error: "Not now." })).content).toContain("Not now.");
    expect(mock.ran).toEqual([]);
  });

  test("a call that was approved is not approved again, and `canAnswer` does not hold up its sign-in", async () => {
    const server = { needsApproval: true, canAnswer: ({ id }) => id === "manager" };
    const { mock, chat, signIn, reply } = await setUp({}, {}, server);
    const [approval] = (await chat.userMessage("whoami")).pendingCalls;
    await chat.as({ id: "manager", owner: USER }).answer(approval.id, { approved: true });
    await signIn((await chat.state()).pendingCalls[0].url);
    expect(await reply()).toBe("ada");
    expect(mock.ran).toEqual(["ada: whoami"]);
  });

  test("a sign-in that ends while another call of the reply still runs is not lost", async () => {
    const slow = Promise.withResolvers();
    const tools = [tool({ name: "tracker_slow", description: "", readOnly: true, handler: () => slow.promise })];
    const { chat, signIn, reply } = await setUp({}, {}, { trustHints: true }, (agent) => agent.addTools(() => tools));
    await chat.send("whoami slow");
    const { url } = await until(async () => (await chat.state()).pendingCalls[0]);
    await signIn(url);
    slow.resolve("slow");
    expect(await reply()).toBe("ada | slow");
  });

  test("a link expires, and its call fails", async () => {
    const { chat, oauth, signIn, linkFor, reply } = await setUp();
    const link = await linkFor("whoami");
    await chat.advanceTime(HOUR_MS);
    await expect(signIn(link)).rejects.toMatchObject({ code: "not_found" });
    await oauth.expire();
    expect(await reply()).toContain("expired before the user finished it");
  });

  test("a user who keeps asking gets a new link in the end, because the old one may be broken", async () => {
    const { chat, linkFor } = await setUp();
    const first = await linkFor("whoami");
    await chat.advanceTime(0.6 * HOUR_MS);
    expect(await linkFor("whoami")).toBe(first);
    await chat.advanceTime(0.6 * HOUR_MS);
    expect(await linkFor("whoami")).not.toBe(first);
  });

  test("if a deploy changes the server's address during a sign-in, the call asks for a sign-in there", async () => {
    const moved = await startOAuthMock({ openList: true });
    onTestFinished(() => moved.close());
    const server = {};
    const { chat, signIn, linkFor } = await setUp({}, {}, server);
    const link = await linkFor("whoami");
    server.url = moved.url;
    chat.restart();
    await signIn(link, "at the old address");
    const next = await until(async () => (await chat.state()).pendingCalls[0]);
    await signIn(next.url);
    expect(await until(() => moved.ran[0])).toBe("ada: whoami");
  });

  test("a sign-in whose call was cancelled runs nothing, and serves the next call", async () => {
    const { mock, chat, ask, signIn, linkFor } = await setUp();
    const link = await linkFor("echo");
    await chat.cancel();
    await signIn(link);
    expect(await ask("whoami")).toBe("ada");
    expect(mock.ran).toEqual(["ada: whoami"]);
  });

  test("a server that never accepts the token ends the call after three sign-ins", async () => {
    const { mock, chat, signIn, linkFor, reply } = await setUp();
    await linkFor("whoami");
    const header = `Bearer error="insufficient_scope", scope="read", resource_metadata="${new URL("/resource", mock.url)}"`;
    mock.intercept = at("/mcp", async (request) =>
      (await request.text()).includes("tools/call")
        ? new Response(null, { status: 403, headers: { "www-authenticate": header } })
        : undefined,
    );
    for (let round = 0; round < 3; round++)
      await signIn(await until(async () => (await chat.state()).pendingCalls[0]?.url));
    expect(await reply()).toContain("still refuses access");
  });
});

describe("tokens", () => {
  test("a token is refreshed before it expires, so that the server refuses nothing", async () => {
    const { mock, chat, ask, askAndSignIn } = await setUp();
    await askAndSignIn("whoami");
    await chat.advanceTime(HOUR_MS - 30_000);
    expect(await ask("whoami")).toBe("ada");
    expect(mock.seen.filter((seen) => seen === "refresh_token")).toHaveLength(1);
  });

  test("a refresh that hangs does not fail a call whose token is still good", async () => {
    const { mock, chat, ask, askAndSignIn } = await setUp();
    await askAndSignIn("whoami");
    mock.intercept = at("/token", () => new Promise(() => {}));
    await chat.advanceTime(HOUR_MS - 30_000);
    expect(await ask("whoami")).toBe("ada");
  });

  test("a call that needs another scope asks for it together with those that were granted", async () => {
    const { mock, oauth, askAndSignIn } = await setUp();
    await askAndSignIn("whoami");
    expect(await askAndSignIn("write")).toBe("Written by ada");
    expect(mock.authorizations.map(({ scope }) => scope)).toEqual(["read", "read write"]);
    expect(mock.seen.filter((seen) => seen === "/register")).toHaveLength(1);
    expect(await oauth.connections(USER).list()).toMatchObject([{ scope: "read write" }]);
  });

  test.each([true, false])("a revoked token leads to a new sign-in (open list: %s)", async (openList) => {
    const { mock, askAndSignIn } = await setUp({ openList });
    await askAndSignIn("whoami");
    mock.revokeAll();
    expect(await askAndSignIn("whoami")).toBe("ada");
  });

  test.each([
    ["a 401 in plain text", (body) => new Response(body, { status: 401 })],
    ["invalid_client", (body) => Response.json({ error: "invalid_client", error_description: body }, { status: 401 })],
  ])("a refresh that gets %s, which quotes the request, leads to a new sign-in", async (_, respond) => {
    const { mock, askAndSignIn, linkFor } = await setUp();
    await askAndSignIn("whoami");
    mock.expireAccessTokens();
    mock.intercept = at("/token", async (request) => respond(await request.text()));
    await linkFor("whoami");
  });

  test.each([
    ["text", async (request) => new Response(await request.text(), { status: 503 })],
    ["a framework's JSON", () => Response.json({ error: "Internal Server Error" }, { status: 500 })],
    ["a rate limit", () => Response.json({ error: "rate_limited" }, { status: 429 })],
  ])("an outage of the authorization server that answers with %s signs nobody out", async (_, respond) => {
    const { mock, chat, ask, askAndSignIn } = await setUp();
    await askAndSignIn("whoami");
    mock.intercept = at("/token", respond);
    await chat.advanceTime(HOUR_MS - 30_000);
    expect(await ask("whoami")).toBe("ada");
    mock.expireAccessTokens();
    expect(await ask("whoami")).toContain("could not renew the sign-in. The call was not run.");
    mock.intercept = undefined;
    expect(await ask("whoami")).toBe("ada");
  });

  test.each([
    ["a JSON-RPC error", (id, token) => JSON.stringify({ jsonrpc: "2.0", id, error: { code: -1, message: token } })],
    [
      "a result with escaped punctuation",
      (id, text) =>
        JSON.stringify({ jsonrpc: "2.0", id, result: { resultType: "complete", content: [{ type: "text", text }] } })
          .replaceAll("/", "\\/")
          .replaceAll("+", "\\u002B")
          .replaceAll("=", "\\u003d"),
    ],
  ])("a token that comes back in %s, a byte at a time, is removed", async (_, bodyOf) => {
    const { mock, ask, askAndSignIn } = await setUp();
    await askAndSignIn("whoami");
    mock.intercept = at("/mcp", async (request) => {
      const { id, method } = JSON.parse((await request.text()) || "{}");
      if (method !== "tools/call") return undefined;
      const event = `data: ${bodyOf(id, `With ${request.headers.get("authorization")}`)}\n\n`;
      return new Response(ReadableStream.from([...event].map((char) => Buffer.from(char))), {
        headers: { "content-type": "text/event-stream" },
      });
    });
    expect(await ask("whoami")).toContain("With Bearer [redacted]");
  });

  test("a refused code is not quoted, and neither is its verifier", async () => {
    const { mock, signIn, linkFor, reply } = await setUp();
    mock.intercept = at("/token", async (request) => {
      const body = await request.text();
      mock.secrets.push(new URLSearchParams(body).get("code_verifier"));
      return Response.json({ error: "invalid_request", error_description: body }, { status: 400 });
    });
    const error = await signIn(await linkFor("whoami")).catch((error) => error);
    expect(await reply()).toContain("failed (invalid_request");
    expectNoSecrets(mock.secrets, error.message);
  });
});

describe("what a server names", () => {
  test.each([
    ["authorization_endpoint", "http://auth.test/authorize"],
    ["authorization_endpoint", "ms-settings:privacy"],
    ["token_endpoint", "http://auth.test/token"],
    ["registration_endpoint", "http://auth.test/register"],
  ])("%s: %s is refused, and not fetched", async (field, address) => {
    const { ask, fetched } = await setUp({ metadata: { [field]: address } });
    expect(await ask("whoami")).toContain("not a public https address");
    expect(fetched).not.toContain(address);
  });

  test("a public server cannot name a loopback address", async () => {
    const server = {
      url: "https://mcp.test/mcp",
      fetch: (url, init) => fetch(new URL(new URL(url).pathname, mock.url), init),
    };
    const { mock, ask, fetched } = await setUp({}, {}, server);
    expect(await ask("whoami")).toContain("could not be started");
    expect([fetched, mock.seen]).toEqual([[], []]);
  });

  test("an answer that never ends is given up", async () => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const send = boundedFetch(async () => new Response(new ReadableStream()), "https://mcp.test");
    const outcome = send("https://auth.test/token").catch(({ message }) => message);
    await vi.advanceTimersByTimeAsync(10_000);
    expect(await outcome).toBe("The server did not answer in time.");
  });

  test("a document of a megabyte is not read", async () => {
    const { ask } = await setUp({ metadata: { padding: "x".repeat(1_000_000) } });
    expect(await ask("whoami")).toContain("response is over 256 KB");
  });

  test.each([
    ["another", "https://other.test"],
    ["no", undefined],
  ])("a callback with %s issuer is not exchanged", async (_, iss) => {
    const { mock, oauth, linkFor, reply } = await setUp();
    const visit = async (address) => {
      const callback = new URL(await consent(address, "ada"));
      if (iss) callback.searchParams.set("iss", iss);
      else callback.searchParams.delete("iss");
      return callback.href;
    };
    await expect(oauth.signIn(await linkFor("whoami"), USER, visit)).rejects.toThrow("expected authorization server");
    expect(await reply()).toContain("expected authorization server");
    expect(mock.seen).not.toContain("authorization_code");
  });
});
