// How keys are cached over time, which needs a clock that the test sets.
import { Hono } from "hono";
import { expect, onTestFinished, test, vi } from "vitest";
import { jwtAuth } from "../../../src/worker/auth.ts";
import { signingKey, startIssuer } from "./tokens.ts";

const MINUTE = 60_000;
const [oldKey, newKey] = [signingKey("old"), signingKey("new")];

async function setUp() {
  const issuer = await startIssuer([oldKey]);
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => {
    vi.useRealTimers();
    issuer.close();
  });
  const auth = jwtAuth({ jwks: issuer.url, issuer: "issuer", audience: "chat" });
  const app = new Hono()
    .get("/", async (c) => c.text((await auth(c)) ? "admitted" : "refused"))
    .onError((error, c) => c.text(error.code));
  const ask = async (key) => (await app.request("/", { headers: { authorization: `Bearer ${key.token()}` } })).text();
  return { issuer, ask, pass: (ms) => vi.setSystemTime(Date.now() + ms) };
}

test("a new key is picked up, a withdrawn one stops working, and unknown ones cannot flood the issuer", async () => {
  const { issuer, ask, pass } = await setUp();
  expect([await ask(oldKey), await ask(newKey), await ask(newKey), issuer.fetches]).toEqual([
    "admitted",
    "refused",
    "refused",
    1,
  ]);
  issuer.keys = [oldKey, newKey];
  pass(MINUTE);
  expect([await ask(newKey), await ask(oldKey), issuer.fetches]).toEqual(["admitted", "admitted", 2]);
  issuer.keys = [newKey];
  pass(10 * MINUTE);
  expect(await ask(oldKey)).toBe("refused");
});

test("known keys outlast the issuer's outage for an hour, during which it is seldom asked", async () => {
  const { issuer, ask, pass } = await setUp();
  await ask(oldKey);
  issuer.down = true;
  pass(11 * MINUTE);
  expect([await ask(oldKey), await ask(oldKey), await ask(newKey), issuer.fetches]).toEqual([
    "admitted",
    "admitted",
    "refused",
    2,
  ]);
  pass(50 * MINUTE);
  expect(await ask(oldKey)).toBe("unavailable");
  issuer.down = false;
  expect(await ask(oldKey)).toBe("admitted");
});

test.each([
  [{}, "either"],
  [{ secret: "a", jwks: "b" }, "either"],
  [{ jwks: "b", issuer: "c" }, "audience"],
])("the options %j are refused at once", (options, word) => {
  expect(() => jwtAuth(options)).toThrow(word);
});

test.each([
  ["a listed azp and no aud", undefined, { aud: undefined, azp: "https://app.example.com" }, undefined],
  ["another azp", undefined, { aud: undefined, azp: "https://other.example.com" }, "authorizedParties"],
  ["neither azp nor aud", undefined, { aud: undefined }, "no `azp`"],
  ["the audience and no azp", "chat", {}, undefined],
  ["another audience", "chat", { aud: "mail", azp: "https://app.example.com" }, "`aud`"],
  ["another issuer", "chat", { iss: "other" }, "`iss`"],
  ["a past expiry", "chat", { exp: 1 }, "expired"],
])(
  "with authorizedParties, a token with %s is taken, or refused with a reason",
  async (_, audience, claims, reason) => {
    const { issuer } = await setUp();
    const log = vi.spyOn(console, "error").mockImplementation(() => {});
    onTestFinished(() => log.mockRestore());
    const auth = jwtAuth({
      jwks: issuer.url,
      issuer: "issuer",
      audience,
      authorizedParties: ["https://app.example.com"],
    });
    const app = new Hono().get("/", async (c) => c.text((await auth(c))?.id ?? "")).onError((_error, c) => c.text(""));
    const token = oldKey.token(claims);
    const id = await (await app.request("/", { headers: { authorization: `Bearer ${token}` } })).text();
    expect([id, log.mock.calls.flat()]).toEqual(reason ? ["", [expect.stringContaining(reason)]] : ["someone", []]);
    for (const part of token.split(".")) expect(log.mock.calls.join()).not.toContain(part);
  },
);
