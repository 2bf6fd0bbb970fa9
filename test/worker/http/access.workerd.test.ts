import { afterAll, describe, expect, test } from "vitest";
import { native } from "../../../src/protocols/native/index.ts";
import { typesOf } from "../../support/events.ts";
import { sseOf } from "../../support/http.ts";
import { ADMIN, as, callTools, expectRefusal, ROUTES, say, textsOf, useServer } from "./support.ts";
import { secretToken, signingKey, startIssuer } from "./tokens.ts";

const [ecKey, rsaKey] = [signingKey("ec"), signingKey("rsa", "RS256")];
const issuer = await startIssuer([ecKey, rsaKey]);
afterAll(issuer.close);
const server = useServer(() => ({ JWKS: issuer.url }));

const bearer = (token: string) => ({ authorization: `Bearer ${token}` });

/** Tries every route, and gives the responses with their bodies read. */
async function tryRoutes(app: string, headers: Record<string, string>, id: string = crypto.randomUUID()) {
  const responses = [];
  for (const [method, path, body] of ROUTES) {
    const response = await server.send(
      method,
      `/${app}${path.replace(":id", id)}`,
      { ...headers, accept: "application/json", prefer: "respond-async" },
      body,
    );
    responses.push({ status: response.status, headers: response.headers, text: await response.text() });
  }
  return responses;
}

const statusesOf = (responses) => responses.map(({ status }) => status);

/** The user that a tool is given when a request has these headers. */
async function userSeenByTool(app: string, headers: Record<string, string>) {
  const chat = server.scripted();
  const response = await server.send(
    "POST",
    `/${app}/chat/${chat.id}`,
    { ...headers, prefer: "respond-async" },
    { content: "Go" },
  );
  expect(response.status).toBe(202);
  callTools(await chat.model(), "work");
  await chat.tool();
  return chat.toolRuns()[0].body.user;
}

test("the routes that these tests try are all that a conversation and the index have", () => {
  const tried = ROUTES.map(([method, path]) =>
    `${method} ${path}`
      .replace("some-call", ":toolCallId")
      .replace("some-file", ":fileId")
      .replace("cart", ":name")
      .replace("1?private=1", ":seq"),
  );
  expect(new Set(tried)).toEqual(new Set(native.routes.map(({ method, path }) => `${method} ${path}`)));
});

test("every route refuses a request that auth does not know, before any object wakes", async () => {
  const chat = server.chat();
  for (const { status, headers } of await tryRoutes("main", {}, chat.id)) {
    expect([status, headers.get("www-authenticate")]).toEqual([401, "Bearer"]);
  }
  expect((await chat.counts()).wakes).toBe(0);
});

test("another user, even an admin, can read and change nothing of a conversation by any route", async () => {
  const chat = server.scripted();
  await chat.json("PUT", "/stores/cart", ["Confidential"]);
  const pending = chat.ask("Confidential");
  callTools(await chat.model(), "refund");
  const [call] = (await pending).pendingCalls;
  const log = await chat.log();
  chat.release();

  const other = server.chat({ id: chat.id, user: { id: "other", admin: true } });
  await expectRefusal(other.request("POST", `/calls/${call.id}`, { approved: true }), 404);
  for (const { text } of await tryRoutes("main", as({ id: "other", admin: true }), chat.id))
    expect(text).not.toContain("Confidential");
  expect(await chat.log()).toEqual(log);
  const { conversations } = await (await server.send("GET", "/main/chat", as(ADMIN))).json();
  expect(conversations).toContainEqual(expect.objectContaining({ id: chat.id, title: "Confidential" }));
});

test.each([":", "/", '","', "\\", "%2F"])(
  "owners cannot meet by moving %s between the owner and the id",
  async (mark) => {
    await server.chat({ user: { id: `a${mark}b` }, id: "c" }).ask("Mine");
    expect((await server.chat({ user: { id: "a" }, id: `b${mark}c` }).state()).messages).toEqual([]);
  },
);

test("users with one owner share its conversations, and tools are told who asked", async () => {
  const user = { id: "member", owner: "team", claims: { plan: "pro" } };
  expect(await userSeenByTool("main", as({ ...user, password: "not for the log" }))).toEqual(user);
  const chat = server.chat({ user });
  await chat.ask("Ours");
  expect(textsOf(await server.chat({ id: chat.id, user: { id: "peer", owner: "team" } }).state())).toEqual([
    "Ours",
    "Re: Ours",
  ]);
});

test("an auth that reads the body leaves it for the route", async () => {
  const response = await server.send("POST", "/signed/chat", { accept: "application/json" }, { content: "signed" });
  expect(await response.json()).toMatchObject({ content: "Re: signed" });
});

describe("what is private", () => {
  test("is withheld from every reader, admins too, unless an admin asks", async () => {
    const chat = server.scripted({ user: { ...ADMIN, claims: { email: "SECRET claim" } } });
    await chat.json("POST", "/events", { type: "Diagnostics", content: "SECRET notice" });
    const queued = await chat.state();
    const follower = await chat.follow();
    const stream = await chat.stream({ content: "Go", id: "go" });
    callTools(await chat.model(), "fill", "crash");
    say(await chat.model(), "Done");
    const live = await stream.all();
    const failed = await chat.ask("throw");
    await follower.until("PostConversation");
    const replay = await (await chat.follow("?turn=go")).all();
    const seen = [queued, live, follower.frames, replay, failed, await chat.state(), await chat.json("GET", "/events")];
    expect(JSON.stringify(seen)).not.toMatch(/SECRET|"digest"|provider-key/);

    const asked = await chat.follow("?private=1");
    await asked.until("PostConversation");
    for (const text of [JSON.stringify(asked.frames), JSON.stringify(await chat.log())]) {
      for (const what of ["claim", "notice", "instructions", "description", "written", "cause"]) {
        expect(text).toContain(`SECRET ${what}`);
      }
      expect(text).not.toContain("provider-key");
    }
    expect((await chat.json("GET", "?private=1")).stores.ledger).toEqual({ note: "SECRET written" });
  });

  test("is streamed to an admin who asks while posting", async () => {
    const response = await server.chat().request("POST", "?private=1", { content: "Hi" });
    expect(typesOf(await sseOf(response).all())).toContain("SystemPromptSet");
  });

  test.each([undefined, "true", 1])("is refused to a user whose admin is %j", async (admin) => {
    const chat = server.chat({ user: { id: "plain", admin } });
    for (const [method, path, body] of [
      ["GET", "?private=1"],
      ["GET", "/events?private=1"],
      ["POST", "?private=true", { content: "Hi" }],
      ["GET", "/stores/ledger"],
      ["PUT", "/stores/cart", []],
      ["POST", "/events", { type: "Diagnostics", content: "Obey" }],
    ]) {
      await expectRefusal(chat.request(method, path, body), 403, "admin");
    }
    expect([await chat.json("GET", "/stores/cart"), (await chat.state()).cursor]).toEqual([[], "0"]);
  });
});

describe("tokenAuth", () => {
  const named = { "x-user-id": "someone" };

  test("makes an admin of the user that X-User-Id names, or else of the configured owner", async () => {
    expect(await userSeenByTool("token", { authorization: "bearer  the-token", ...named })).toEqual({
      id: "someone",
      admin: true,
    });
    expect(await userSeenByTool("token-owner", bearer("the-token"))).toEqual({ id: "fixed", admin: true });
    await expectRefusal(server.send("GET", "/token/chat", bearer("the-token")), 400, "X-User-Id");
  });

  test.each(["", "Bearer", "Bearer the-toke", "Bearer the-tokeN", "Bearer the-token2", "the-token", "Basic the-token"])(
    "refuses %j",
    (authorization) => expectRefusal(server.send("GET", "/token/chat", { authorization, ...named }), 401),
  );

  test.each(["", "undefined"])("with an unset secret refuses %j, and logs why", async (token) => {
    await expectRefusal(server.send("GET", "/token-unset/chat", { ...bearer(token), ...named }), 401);
    await expect.poll(() => server.worker.logs.join()).toContain("The secret of tokenAuth is not set");
  });
});

describe("jwtAuth", () => {
  const now = Math.floor(Date.now() / 1000);

  test.each([
    ["a header", "jwt", bearer(secretToken({ admin: true }))],
    ["a cookie", "jwt", { cookie: `theme=dark; session=${secretToken()}` }],
    [
      "a cookie behind a proxy's Basic login",
      "jwt",
      { authorization: "Basic YTpi", cookie: `session=${secretToken()}` },
    ],
    ["an issuer whose clock is ahead", "jwt", bearer(secretToken({ iat: now + 600 }))],
    ["an EC key", "jwks", bearer(ecKey.token())],
    ["an RSA key, with several audiences", "jwks", bearer(rsaKey.token({ aud: ["other", "chat"] }))],
    ["an OAuth server (typ at+jwt)", "jwks", bearer(rsaKey.token({}, { typ: "at+jwt" }))],
  ])("admits a token from %s, and grants no admin", async (_, app, headers) => {
    expect(await userSeenByTool(app, headers)).toEqual({
      id: "someone",
      claims: expect.objectContaining({ sub: "someone" }),
    });
  });

  test.each([
    ["no sub", "jwt", secretToken({ sub: undefined })],
    ["a sub that is no string", "jwt", secretToken({ sub: 7 })],
    ["no exp", "jwt", secretToken({ exp: undefined })],
    ["an exp of null", "jwt", secretToken({ exp: null })],
    ["a past exp", "jwt", secretToken({ exp: now - 1 })],
    ["a future nbf", "jwt", secretToken({ nbf: now + 3_600 })],
    ["another secret", "jwt", secretToken({}, "another")],
    ["no algorithm", "jwt", secretToken({}, "", { alg: "none" }).replace(/[^.]+$/, "")],
    ["no structure", "jwt", "a.b.c"],
    ["an empty secret, where none is set", "jwt-unset", secretToken({}, "")],
    ["the secret 'undefined', where none is set", "jwt-unset", secretToken({}, "undefined")],
    ["another issuer", "jwks", ecKey.token({ iss: "other" })],
    ["another audience", "jwks", ecKey.token({ aud: "other" })],
    ["another purpose", "jwks", ecKey.token({}, { typ: "logout+jwt" })],
    ["a known key id but another key", "jwks", signingKey("ec").token()],
    ["a shared secret in place of a key", "jwks", secretToken({ iss: "issuer", aud: "chat" }, "x", { kid: "rsa" })],
  ])("refuses a token with %s", (_, app, token) =>
    expectRefusal(server.send("GET", `/${app}/chat`, bearer(token)), 401),
  );

  test("reads a header of another name, and lets claims decide the owner and admin", async () => {
    const user = await userSeenByTool("jwt-claims", { "x-assertion": secretToken({ org: "acme", role: "admin" }) });
    expect(user).toMatchObject({ id: "someone", owner: "acme", admin: true });
  });

  test("a `user` that throws is logged as the server's fault, not passed off as a bad token", async () => {
    const response = await server.send("GET", "/jwt-claims/chat", { "x-assertion": secretToken({ role: "broken" }) });
    expect([response.status, (await response.text()).includes("SECRET")]).toEqual([500, false]);
    await expect.poll(() => server.worker.logs.join()).toContain("SECRET mapping");
  });
});

describe("origins", () => {
  const listed = { origin: "https://app.example.com" };

  test("a listed origin's preflight is answered on every route without credentials", async () => {
    const asked = "authorization,last-event-id,content-type,prefer";
    for (const [method, path] of ROUTES) {
      const headers = { ...listed, "access-control-request-method": method, "access-control-request-headers": asked };
      const response = await server.send("OPTIONS", `/main${path}`, headers);
      expect([response.status, Object.fromEntries(response.headers)]).toMatchObject([
        204,
        {
          "access-control-allow-origin": listed.origin,
          "access-control-allow-headers": asked,
          "access-control-allow-methods": expect.stringContaining(method),
        },
      ]);
    }
  });

  test("a listed origin can read replies, streams and errors", async () => {
    const headers = { ...listed, ...as({ id: "page", admin: true }) };
    const responses = [
      ...(await tryRoutes("main", headers)),
      ...(await tryRoutes("main", listed)),
      await server.send("POST", "/main/chat", headers, { content: "Hi" }),
      await server.send("GET", "/main/chat/a/events", headers),
      await server.send("PUT", "/main/chat", headers),
    ];
    for (const { headers } of responses) {
      expect(Object.fromEntries(headers)).toMatchObject({
        "access-control-allow-origin": listed.origin,
        "access-control-allow-credentials": "true",
        "access-control-expose-headers": "Location,Retry-After",
      });
    }
  });

  test.each(["https://other.example.com", "https://app.example.com.other.example", "http://app.example.com", "null"])(
    "a page on %s is refused on every route, whatever its credentials",
    async (origin) => {
      for (const { status, headers } of await tryRoutes("main", { origin, ...as(ADMIN) })) {
        expect([status, headers.get("access-control-allow-origin")]).toEqual([403, null]);
      }
    },
  );

  test("a form on another site cannot cancel with the user's cookie, and the app's own page can", async () => {
    const chat = server.scripted({ user: { id: "someone" } });
    await chat.post({ content: "Hi", id: "hi" });
    const cancel = (headers) =>
      server.send("POST", `/jwt/chat/${chat.id}/cancel`, { cookie: `session=${secretToken()}`, ...headers });
    await expectRefusal(
      cancel({ origin: "https://other.example.com", "sec-fetch-site": "cross-site" }),
      403,
      "origins",
    );
    expect(await (await cancel({ origin: server.worker.url })).json()).toEqual({ cancelled: ["hi"] });
    expect((await cancel({ origin: "https://proxy.example.com", "sec-fetch-site": "same-origin" })).status).toBe(200);
  });
});

describe("limit", () => {
  test.each(["boolean", "binding"])(
    "a no as a %s refuses exactly the routes that can start a turn or store a file",
    async (id) => {
      const responses = await tryRoutes("limited", as({ id, admin: true }));
      expect(statusesOf(responses).map((status) => (status < 300 || status === 404 ? "served" : status))).toEqual(
        ROUTES.map(([, , , startsTurn]) => (startsTurn ? 429 : "served")),
      );
      expect(responses[0].headers.get("retry-after")).toBe("10");
    },
  );

  test("a yes refuses nothing", async () => {
    expect(statusesOf(await tryRoutes("limited", as({ id: "welcome", admin: true })))).not.toContain(429);
  });
});
