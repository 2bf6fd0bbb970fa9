import type { Endpoint, OpenAIClient, ProviderOptions } from "./connection.ts";
import type { StreamedBody } from "./upload.ts";

/** Sends one request and returns the unread response, whatever its status. Rejects when `fetch` would. */
export function post(
  { client, model, fetch: send = fetch }: ProviderOptions,
  endpoint: Endpoint,
  body: string | StreamedBody,
  signal: AbortSignal,
): Promise<Response> {
  const { headers } = endpoint;
  const init =
    typeof body === "string"
      ? { body, headers, signal }
      : { body: body.stream, headers: { ...headers, "content-length": String(body.bytes) }, signal, duplex: "half" };
  if (client) return postWith(client, model.trim(), endpoint, init);
  // Following a redirect would send the key to a URL that nobody configured.
  return send(endpoint.url, { ...init, method: "POST", redirect: "manual" });
}

async function postWith(
  client: OpenAIClient,
  model: string,
  { path, secrets }: Endpoint,
  init: { body: string | ReadableStream<Uint8Array>; headers: Record<string, string>; signal: AbortSignal },
): Promise<Response> {
  const { headers, signal } = init;
  // `AzureOpenAI` does not accept a string body, and reads the deployment from the body's `model` property.
  const body =
    "deploymentName" in client
      ? Object.assign(typeof init.body === "string" ? new TextEncoder().encode(init.body) : init.body, { model })
      : init.body;
  secrets.push(...(await secretsOf(client, path)));
  try {
    const fetchOptions = { redirect: "manual" } as const;
    return await client.post(path, { body, headers, signal, maxRetries: 0, fetchOptions }).asResponse();
  } catch (error) {
    // The client has consumed the error response. Rebuild it, so that it is classified like any other.
    if (!isStatusError(error)) throw error;
    return Response.json({ error: error.error ?? error.message }, { status: error.status, headers: error.headers });
  } finally {
    // A client that fetches its own tokens has an `apiKey` only after the request.
    if (client.apiKey) secrets.push(client.apiKey);
  }
}

/** Headers that the `openai` package adds. Their values are not secrets. */
const PLAIN_HEADER = /^(?:accept|content-type|user-agent|x-stainless-.*)$/;
const clientSecrets = new WeakMap<OpenAIClient, string[]>();

/**
 * Finds the secrets in a client's default headers and query. They are visible only in a request, so one request is
 * built for each client and never sent.
 */
async function secretsOf(client: OpenAIClient, path: string): Promise<string[]> {
  let secrets = clientSecrets.get(client);
  if (!secrets) {
    const { req, url } = await client.buildRequest({ method: "post", path });
    const headers = [...req.headers].flatMap(([name, value]) => (PLAIN_HEADER.test(name) ? [] : value));
    secrets = [...headers, ...new URL(url).searchParams.values()];
    clientSecrets.set(client, secrets);
  }
  return secrets;
}

/** Recognizes the `openai` package's `APIError` by its fields, so that the package does not have to be bundled. */
function isStatusError(error: unknown): error is Error & { status: number; headers: Headers; error?: unknown } {
  return error instanceof Error && "status" in error && typeof error.status === "number" && "headers" in error;
}
