// An authorization server and an MCP server that it protects, each on its own loopback port, and a browser without a screen.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";

type Intercept = (request: Request) => Response | undefined | Promise<Response | undefined>;

export interface OAuthMockOptions {
  /** The MCP server lists its tools without a token. By default it refuses every request that has none. */
  openList?: boolean;
  /** A pre-registered client. With it, the authorization server offers no dynamic registration. */
  client?: { id: string; secret?: string; redirectUri: string };
  /** The clients that are known by the address of a metadata document, which is never fetched. */
  documents?: Record<string, { redirect_uris: string[] }>;
  /** Replaces fields of the authorization server's metadata. */
  metadata?: Record<string, unknown>;
  /** The access tokens' life in seconds. */
  expiresIn?: number;
}

async function serve(handle: (request: Request) => Promise<Response>) {
  const http = createServer(async (incoming, outgoing) => {
    const { method, headers } = incoming;
    const body = (await text(incoming).catch(() => "")) || undefined;
    const response = await handle(new Request(origin + incoming.url, { method, headers, body }));
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    if (response.body) await pipeline(Readable.fromWeb(response.body), outgoing).catch(() => {});
    else outgoing.end();
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  const origin = `http://127.0.0.1:${http.address().port}`;
  return { origin, close: () => http.close().closeAllConnections() };
}

const refuse = (error: string, status = 400) => Response.json({ error }, { status });
const said = (text: string) => ({ content: [{ type: "text", text }] });

/**
 * The authorization server is strict: it checks PKCE, the redirect URI and the resource, takes each code once, rotates
 * refresh tokens, and revokes the whole grant if an old one is used again. Its consent page has a field `Account` and the
 * buttons `Allow` and `Deny`. The MCP server's tools are `whoami`, `echo`, which gives back the token that it got, and
 * `write`, which needs the scope `write`.
 */
export async function startOAuthMock(options: OAuthMockOptions = {}) {
  const { client, documents = {}, openList } = options;
  const clients = new Map<string, { redirect_uris: string[]; secret?: string }>(Object.entries(documents));
  if (client) clients.set(client.id, { redirect_uris: [client.redirectUri], secret: client.secret });
  const codes = new Map<string, URLSearchParams>();
  const grants = [];

  const mock = {
    /** The MCP server's address. */
    url: "",
    issuer: "",
    expiresIn: options.expiresIn ?? 3_600,
    /** Every code, verifier, token and client secret that has passed. None of them may show up anywhere. */
    secrets: [] as string[],
    /** The authorization server's requests: the path or, for the token endpoint, the grant type. */
    seen: [] as string[],
    /** The parameters of each authorization request that was answered. */
    authorizations: [] as Record<string, string>[],
    /** The tool calls that ran, each as `account: tool`. */
    ran: [] as string[],
    /** Sees a request to either server first, and takes it by returning a response. */
    intercept: undefined as Intercept | undefined,
    /** Is awaited after a token request has taken effect, and before its answer is sent. */
    beforeTokenAnswer: undefined as (() => unknown) | undefined,
    /** The accounts whose tokens are valid. */
    accounts: () => grants.filter(({ refresh }) => refresh).map(({ account }) => account),
    expireAccessTokens() {
      for (const grant of grants) grant.access = undefined;
    },
    revokeAll() {
      for (const grant of grants) revoke(grant);
    },
    close() {
      authorizationServer.close();
      mcpServer.close();
    },
  };

  const revoke = (grant) => Object.assign(grant, { access: undefined, refresh: undefined });
  function createSecret() {
    // Base64's own punctuation is in every secret, because encoders escape it.
    const secret = `${randomBytes(9).toString("hex")}/+${randomBytes(9).toString("hex")}=`;
    mock.secrets.push(secret);
    return secret;
  }

  function authorize(query: URLSearchParams, form: URLSearchParams | undefined) {
    const isKnown = clients.get(query.get("client_id"))?.redirect_uris.includes(query.get("redirect_uri"));
    if (!isKnown || query.get("code_challenge_method") !== "S256" || query.get("resource") !== mock.url)
      return refuse("invalid_request");
    if (!form) {
      const page = `<!doctype html><title>Consent</title><form method="post"><label>Account <input name="account"></label>
        <button name="decision" value="allow">Allow</button><button name="decision" value="deny">Deny</button></form>`;
      // As real authorization servers do, this cuts the window off from the page that opened it.
      return new Response(page, {
        headers: { "content-type": "text/html", "cross-origin-opener-policy": "same-origin" },
      });
    }
    mock.authorizations.push(Object.fromEntries(query));
    const back = new URLSearchParams({ state: query.get("state"), iss: mock.issuer });
    if (form.get("decision") === "allow") {
      back.set("code", createSecret());
      codes.set(back.get("code"), new URLSearchParams([...query, ...form]));
    } else back.set("error", "access_denied");
    return Response.redirect(`${query.get("redirect_uri")}?${back}`, 303);
  }

  function clientOf(request: Request, form: URLSearchParams) {
    const basic = request.headers.get("authorization")?.replace("Basic ", "");
    const [id, secret] = basic ? atob(basic).split(":") : [form.get("client_id"), form.get("client_secret")];
    return clients.has(id) && clients.get(id).secret === (secret ?? undefined) ? id : undefined;
  }

  function grantFor(clientId: string, form: URLSearchParams) {
    if (form.get("grant_type") === "refresh_token") {
      const token = form.get("refresh_token");
      const grant = grants.find((grant) => grant.clientId === clientId && grant.issued.includes(token));
      if (grant && grant.refresh !== token) revoke(grant);
      return grant?.refresh && grant;
    }
    const asked = codes.get(form.get("code"));
    codes.delete(form.get("code"));
    mock.secrets.push(form.get("code_verifier"));
    const challenge = createHash("sha256").update(form.get("code_verifier")).digest("base64url");
    if (asked?.get("code_challenge") !== challenge || asked.get("client_id") !== clientId) return undefined;
    if (asked.get("redirect_uri") !== form.get("redirect_uri")) return undefined;
    grants.push({ clientId, account: asked.get("account"), scope: asked.get("scope") ?? "", issued: [] });
    return grants.at(-1);
  }

  async function token(clientId: string, form: URLSearchParams) {
    const grant = form.get("resource") === mock.url && grantFor(clientId, form);
    if (!grant) return refuse("invalid_grant");
    const { access, refresh, scope } = Object.assign(grant, { access: createSecret(), refresh: createSecret() });
    grant.issued.push(refresh);
    await mock.beforeTokenAnswer?.();
    const tokens = { access_token: access, refresh_token: refresh, token_type: "Bearer" };
    return Response.json({ ...tokens, scope, expires_in: mock.expiresIn });
  }

  const authorizationServer = await serve(async (request) => {
    const { pathname, searchParams } = new URL(request.url);
    const body = await request.clone().text();
    const form = new URLSearchParams(body);
    mock.seen.push(form.get("grant_type") ?? pathname);
    const taken = await mock.intercept?.(request.clone());
    if (taken) return taken;
    const { issuer } = mock;
    if (pathname === "/.well-known/oauth-authorization-server")
      return Response.json({
        issuer,
        authorization_endpoint: `${issuer}/authorize`,
        token_endpoint: `${issuer}/token`,
        revocation_endpoint: `${issuer}/revoke`,
        registration_endpoint: client ? undefined : `${issuer}/register`,
        response_types_supported: ["code"],
        code_challenge_methods_supported: ["S256"],
        token_endpoint_auth_methods_supported: ["client_secret_basic", "none"],
        authorization_response_iss_parameter_supported: true,
        client_id_metadata_document_supported: options.documents !== undefined,
        ...options.metadata,
      });
    if (pathname === "/register") {
      const [given, id, secret] = [JSON.parse(body), crypto.randomUUID(), createSecret()];
      clients.set(id, { ...given, secret });
      return Response.json({ ...given, client_id: id, client_secret: secret }, { status: 201 });
    }
    if (pathname === "/authorize") return authorize(searchParams, request.method === "POST" ? form : undefined);
    if (pathname !== "/token" && pathname !== "/revoke") return refuse("not_found", 404);
    const clientId = clientOf(request, form);
    if (!clientId) return refuse("invalid_client", 401);
    if (pathname === "/token") return token(clientId, form);
    for (const grant of grants) if (grant.refresh === form.get("token")) revoke(grant);
    return new Response(null);
  });

  const mcpServer = await serve(async (request) => {
    const taken = await mock.intercept?.(request.clone());
    if (taken) return taken;
    const { pathname } = new URL(request.url);
    if (pathname === "/resource")
      return Response.json({ resource: mock.url, authorization_servers: [mock.issuer], scopes_supported: ["read"] });
    if (pathname !== "/mcp") return refuse("not_found", 404);
    const { method, params } = JSON.parse((await request.clone().text()) || "{}");
    const bearer = request.headers.get("authorization")?.replace("Bearer ", "");
    const grant = bearer && grants.find(({ access }) => access === bearer);
    const challenge = (status: number, fields: string) => {
      const header = `Bearer ${fields}, resource_metadata="${mcpServer.origin}/resource"`;
      return new Response(`Refused: ${bearer}`, { status, headers: { "www-authenticate": header } });
    };
    if (!grant && (method === "tools/call" || !openList)) return challenge(401, 'error="invalid_token"');
    if (params?.name === "write" && !grant.scope.split(" ").includes("write"))
      return challenge(403, 'error="insufficient_scope", scope="write"');
    return createMcpHandler(() => {
      const server = new McpServer({ name: "protected", version: "1" });
      const answers = { whoami: grant?.account, echo: `Got ${bearer}`, write: `Written by ${grant?.account}` };
      for (const [name, answer] of Object.entries(answers))
        server.registerTool(name, { description: name, annotations: { readOnlyHint: name !== "write" } }, () => {
          mock.ran.push(`${grant.account}: ${name}`);
          return said(answer);
        });
      return server;
    }).fetch(request);
  });

  return Object.assign(mock, { url: `${mcpServer.origin}/mcp`, issuer: authorizationServer.origin });
}

/** Answers the consent page, and gives the address that the browser is sent back to. With no account, it denies. */
export async function consent(authorizationUrl: string, account: string | undefined): Promise<string> {
  const body = new URLSearchParams({ account: account ?? "", decision: account ? "allow" : "deny" });
  const response = await fetch(authorizationUrl, { method: "POST", body, redirect: "manual" });
  if (response.status !== 303) throw new Error(`The authorization request was refused: ${await response.text()}`);
  return response.headers.get("location");
}

/** A browser that keeps cookies and runs no script. `session` is what it has from logging in to the app, if anything. */
export function createBrowser(session: Record<string, string> = {}) {
  const cookies = new Map(Object.entries(session));
  async function get(url: string) {
    const cookie = [...cookies].map((pair) => pair.join("=")).join("; ");
    const response = await fetch(url, { redirect: "manual", headers: { cookie } });
    for (const line of response.headers.getSetCookie()) cookies.set(...line.split(";")[0].split("="));
    const { status, headers } = response;
    const html = await response.text();
    const next = headers.get("location") ?? /href="(.+?)"/.exec(html)?.[1].replaceAll("&amp;", "&");
    return { status, headers, html, next, code: /(?:data-code="|<code>)([\w-]+)/.exec(html)?.[1] };
  }
  return {
    get,
    /** Follows a link through the consent page, and gives the last page. With no account, it denies. */
    async signIn(link: string, account: string | undefined) {
      const page = await get(link);
      return page.next ? get(await consent(page.next, account)) : page;
    },
  };
}
