// A user's server may not lead to a private address. Every `fetch` here only records, so nothing is sent anywhere.
import { memoryOAuth } from "turnlog/mcp";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { chatWith } from "./support.ts";

const PUBLIC = "https://tools.example";
const PRIVATE = "https://10.0.0.5";

let fetched: string[];
const recording =
  (answer = () => new Response(null, { status: 404 })) =>
  async (url, init) => {
    fetched.push(new URL(url).origin);
    return answer(new URL(url), init);
  };
beforeEach(() => {
  fetched = [];
  vi.stubGlobal("fetch", recording());
});

const unavailableWith = async (options) => (await chatWith(options).chat.userMessage("hello")).unavailable;

test.each(
  `localhost LOCALHOST. app.localhost intranet printer.local db.internal nas.home.arpa
  127.0.0.1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 １２７。０。０。１ 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255
  192.168.1.1:8443 169.254.1.1 100.64.0.1 198.18.0.1 192.0.0.1 224.0.0.1 255.255.255.255
  [::1] [::] [fd00::1] [fc00::1] [fe80::1] [ff02::1] [::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] [2001::1]`.split(
    /\s+/,
  ),
)("a user's server at %s is left out with no request", async (host) => {
  const [{ message }] = await unavailableWith(() => [{ url: `https://${host}/mcp`, fetch: recording() }]);
  expect(message).toContain("public");
  expect(fetched).toEqual([]);
});

test.each(["10.example", "localhost.example", "172.32.0.1", "100.128.0.1", "192.0.2.1", "[2001:db8::1]"])(
  "a user's server at %s is asked",
  async (host) => {
    await unavailableWith(() => [{ url: `https://${host}/mcp`, fetch: recording() }]);
    expect(fetched).toContain(`https://${host}`);
  },
);

test.each([
  ["a fixed server", (entry) => entry],
  ["an entry with allowPrivateHosts", (entry) => () => [{ ...entry, allowPrivateHosts: true }]],
])("%s may be private", async (_, optionsOf) => {
  await unavailableWith(optionsOf({ url: `${PRIVATE}/mcp`, fetch: recording() }));
  expect(fetched).toContain(PRIVATE);
});

test("a redirect to a private address is not followed", async () => {
  const fetch = recording((_, { redirect }) => {
    if (redirect !== "manual") fetched.push(PRIVATE);
    return Response.redirect(`${PRIVATE}/mcp`, 307);
  });
  await unavailableWith(() => [{ url: `${PUBLIC}/mcp`, fetch }]);
  expect(new Set(fetched)).toEqual(new Set([PUBLIC]));
});

describe("the addresses that a server names for its sign-in", () => {
  /** Starts a sign-in at a server whose documents name a private address in the place `named`. */
  async function startSignIn(named, optionsOf = (entry) => () => [entry]) {
    const at = (place) => (place === named ? PRIVATE : PUBLIC);
    const endpoints = ["authorization", "token", "registration", "revocation"].map((name) => [
      `${name}_endpoint`,
      `${at(name)}/${name}`,
    ]);
    const fetch = recording(({ origin, pathname }, init) => {
      if (pathname === "/mcp") {
        const challenge = `Bearer resource_metadata="${at("resource")}/resource"`;
        return new Response(null, { status: 401, headers: { "www-authenticate": challenge } });
      }
      if (pathname === "/registration") return Response.json({ ...JSON.parse(init.body), client_id: "app" });
      if (named === "redirect" && origin === PUBLIC) return Response.redirect(PRIVATE + pathname, 307);
      if (pathname === "/resource")
        return Response.json({ resource: `${PUBLIC}/mcp`, authorization_servers: [at("issuer")] });
      return Response.json({
        issuer: origin,
        response_types_supported: ["code"],
        code_challenge_methods_supported: ["S256"],
        ...Object.fromEntries(endpoints),
      });
    });
    const oauth = memoryOAuth({ conversation: (id) => chat.conversation(id), fetch });
    const { chat } = chatWith(optionsOf({ url: `${PUBLIC}/mcp`, prefix: "tools", fetch, oauth }));
    return chat.userMessage("tools_sign_in");
  }

  test("may be public", async () => {
    expect((await startSignIn("nothing")).pendingCalls).toMatchObject([{ kind: "signIn" }]);
  });

  test.each(["resource", "issuer", "authorization", "token", "registration", "revocation"])(
    "may not have a private %s address",
    async (named) => {
      const { pendingCalls, content } = await startSignIn(named);
      expect(fetched).not.toContain(PRIVATE);
      // Without the document, the official client goes on with the server's own origin.
      if (named !== "resource") expect([pendingCalls, content]).toEqual([[], expect.stringContaining("not a public")]);
    },
  );

  test("may not redirect to a private address", async () => {
    await startSignIn("redirect");
    expect(new Set(fetched)).toEqual(new Set([PUBLIC]));
  });

  test("may be private for a fixed server", async () => {
    expect((await startSignIn("issuer", (entry) => entry)).pendingCalls).toMatchObject([{ kind: "signIn" }]);
    expect(fetched).toContain(PRIVATE);
  });
});
