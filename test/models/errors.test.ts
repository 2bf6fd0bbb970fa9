import { describe, expect, onTestFinished, test, vi } from "vitest";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { answering, ask, BASICS, serve } from "./support.ts";

async function failure(status: number, body: unknown, headers?: Record<string, string>) {
  const { fetch } = answering(typeof body === "string" ? body : JSON.stringify(body), { status, headers });
  return (await ask(chatCompletionsModel({ ...BASICS, fetch }))).error;
}
const said = (message: string, fields: object = {}) => ({ error: { message, ...fields } });
const OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details.";

describe("classification", () => {
  const quota = (quotaId: string) => [
    said(OVER_QUOTA, { details: [{ violations: [{ quotaId }] }, { retryDelay: "17s" }] }),
  ];

  test.each([
    [401, said("No"), "provider_auth", false],
    [403, "Forbidden", "provider_auth", false],
    [400, [said("API key not valid. Please pass a valid API key.")], "provider_auth", false],
    [403, said("Your input was flagged by moderation"), "provider_rejected", false],
    [402, said("Pay"), "provider_quota", false],
    [429, said(OVER_QUOTA, { code: "insufficient_quota" }), "provider_quota", false],
    [400, said("Your credit balance is too low"), "provider_quota", false],
    [429, quota("GenerateRequestsPerDayPerProjectPerModel"), "provider_quota", false],
    [429, quota("GenerateRequestsPerMinutePerProjectPerModel"), "provider_rate_limit", true],
    [429, { errors: [{ code: 3040, message: "Capacity temporarily exceeded" }] }, "provider_rate_limit", true],
    [
      400,
      said("Bad call", { code: "tool_use_failed", failed_generation: "insufficient funds" }),
      "provider_unavailable",
      true,
    ],
    [422, { detail: [{ msg: "Extra inputs", input: "prompt is too long" }] }, "provider_rejected", false],
    [404, "", "provider_rejected", false],
    [408, "", "provider_timeout", true],
    [409, "", "provider_unavailable", true],
    [413, "", "request_too_large", false],
    [400, [said("Request payload size exceeds the limit: 20971520 bytes.")], "request_too_large", false],
    [413, said("The tokens (9000) exceeded this model context window limit (8192)"), "context_overflow", false],
    [
      413,
      said("Request too large on tokens per minute (TPM): Limit 6000, Requested 9000"),
      "provider_rate_limit",
      false,
    ],
    [429, said("Request too large on tokens per min (TPM): Limit 6000, Requested 9000"), "provider_rate_limit", false],
    [429, said("Reached on tokens per min (TPM): Limit 6000, Used 5000, Requested 2000"), "provider_rate_limit", true],
    [498, "", "provider_unavailable", true],
    [502, "<html>Bad gateway</html>", "provider_unavailable", true],
  ])("%i with %j is %s", async (status, body, code, retryable) => {
    expect(await failure(status, body)).toMatchObject({ code, retryable });
  });

  test.each([
    [400, said("Your input exceeds the context window of this model.")],
    [400, said("Too much", { code: "context_length_exceeded" })],
    [400, said("prompt is too long: 210000 tokens > 200000 maximum")],
    [400, [said("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).")]],
    [400, { code: "invalid", error: "This model's maximum prompt length is 131072" }],
    [400, said("Please reduce the length of the messages or completion.")],
    [400, said("This endpoint's maximum context length is 8192 tokens.")],
    [400, { object: "error", message: "Prompt contains 40000 tokens, too large for model with 32768" }],
    [400, said("the request exceeds the available context size")],
    [500, said("Context size has been exceeded.")],
    [400, { errors: [{ code: 5021, message: "The tokens (9000) exceeded this model context window limit (8192)" }] }],
    [400, said("Provider returned error", { metadata: { raw: '{"message":"prompt is too long"}' } })],
  ])("%i with %j is an overflow", async (status, body) => {
    expect(await failure(status, body)).toMatchObject({ code: "context_overflow", retryable: false, refused: true });
  });

  test.each([
    [{ "retry-after-ms": "250", "retry-after": "9" }, "", 250],
    [{ "retry-after": "1.5" }, "", 1500],
    [{ "retry-after": "0" }, "", 0],
    [{ "retry-after": "Fri, 01 Jan 2027 00:00:07 GMT" }, "", 7000],
    [{ "retry-after": "Thu, 01 Jan 1998 00:00:00 GMT" }, "", 0],
    [{ "retry-after": "soon" }, "", undefined],
    [{}, quota("PerMinute"), 17_000],
    [{}, said("Please try again in 1m2.5s."), 62_500],
    [{}, said("Please try again in 20ms."), 20],
  ])("the wait in %j and %j is %s ms", async (headers, body, waitMs) => {
    vi.setSystemTime("2027-01-01T00:00:00Z");
    onTestFinished(() => void vi.useRealTimers());
    expect((await failure(429, body, headers))?.retryAfterMs).toBe(waitMs);
  });

  test.each([
    [403, said("Country, region, or territory not supported", { code: "unsupported_country_region_territory" })],
    [400, [said("User location is not supported for the API use.")]],
    [403, said("Request not allowed", { type: "forbidden" })],
  ])("%i with %j is a blocked region", async (status, body) => {
    const message = expect.stringContaining("`locationHint`");
    expect(await failure(status, body)).toMatchObject({ code: "provider_region", retryable: false, message });
  });

  test.each([
    [404, said("File Not Found"), false],
    [307, "", true],
    [400, said("x/y is not a valid model ID"), true],
    [400, said("Unsupported value: 'temperature' does not support 0.2"), true],
    [400, said("Too high", { param: "max_tokens" }), true],
    [400, said("No"), false],
    [404, said("No endpoints found that support image input"), false],
    [404, said("Item with id 'rs_1' not found."), false],
    [400, said("Unknown parameter: 'input[3].phase'."), false],
    [400, said("Unsupported value", { param: "messages[1].role" }), false],
  ])("%i with %j is a mistake in the model's options: %s", async (status, body, misconfigured) => {
    expect(await failure(status, body)).toMatchObject({ code: "provider_rejected", misconfigured });
  });

  test.each([
    ["messages.1.content.0: Invalid `signature` in `thinking` block", true],
    ["Function call is missing a thought_signature", true],
    ["The encrypted content could not be verified.", true],
    ["Bad image", false],
  ])("%j blames the reasoning: %s", async (raw, blamesReasoning) => {
    const error = await failure(400, said("Provider returned error", { metadata: { raw } }));
    expect(error).toMatchObject({ code: "provider_rejected", blamesReasoning });
  });

  test("an error that the provider reports is told from a connection that fails", async () => {
    const { model } = await serve(({ index }, reply) => {
      if (index % 2) reply.text("Half");
      return index < 2 ? reply.fail(500) : reply.cut();
    });
    for (const reported of [true, true, false, false]) {
      expect((await ask(model)).error).toMatchObject({ code: "provider_unavailable", reported });
    }
  });

  test("x-should-retry overrules the status, but not for a wrong key", async () => {
    expect((await failure(500, "", { "x-should-retry": "false" }))?.retryable).toBe(false);
    expect((await failure(400, "", { "x-should-retry": "true" }))?.retryable).toBe(true);
    expect((await failure(401, "", { "x-should-retry": "true" }))?.retryable).toBe(false);
  });

  test("a request counts as refused unless the model may have worked on it", async () => {
    expect((await failure(503, ""))?.refused).toBe(true);
    expect((await failure(504, ""))?.refused).toBe(false);
    expect((await failure(400, said("Bad call", { code: "tool_use_failed" })))?.refused).toBe(false);
  });

  test("the message says what to do, and the provider's words are in the detail only", async () => {
    const error = await failure(401, said("Their words"));
    expect(error?.message).toMatch(/API key\. Check/);
    expect(error?.message).not.toContain("Their words");
    expect(error?.detail).toBe("HTTP 401: Their words");
  });
});

describe("secrets", () => {
  const KEY = "sk-proj-Qw3rTy9Zx8Cv7Bn6Mm5L";

  test.each([
    `Bearer ${KEY}`,
    "sk-proj-Qw3r****************Mm5L",
    "sk-...Mm5L",
    "****Mm5L",
    "ending in Mm5L.",
    "Qw3rTy9Zx8",
    "gate/Wq7+token",
    "gate%2FWq7%2Btoken",
    "Mm5Lquery",
  ])("an error that echoes %s loses it", async (echo) => {
    const options = { apiKey: KEY, headers: { "cf-aig-authorization": "Bearer gate/Wq7+token" } };
    const text = `The value ${echo} is wrong`;
    const fetches = [
      answering(JSON.stringify(said(text)), { status: 401 }).fetch,
      answering(`data: ${JSON.stringify(said(text))}\n\n`).fetch,
      answering(`<p>${text}</p>`).fetch,
      () => Promise.reject(new TypeError(text)),
    ];
    for (const fetch of fetches) {
      const baseURL = `${BASICS.baseURL}?key=Mm5Lquery`;
      const { error } = await ask(chatCompletionsModel({ ...BASICS, ...options, baseURL, fetch }));
      expect(error?.detail).toMatch(/The value .*\[redacted\].* is wrong/);
      expect(JSON.stringify([error, error?.stack, error?.cause])).not.toMatch(/Qw3r|Mm5L|Wq7/);
    }
  });

  test("a blank value in the address is no secret, and hides no word", async () => {
    const { fetch } = answering("Still loading... Wait for **ready**", { status: 503 });
    const { error } = await ask(chatCompletionsModel({ ...BASICS, baseURL: `${BASICS.baseURL}?debug=`, fetch }));
    expect(error?.detail).toBe("HTTP 503: Still loading... Wait for **ready**");
  });

  test("a login in the address becomes a header, and shows in neither errors nor state", async () => {
    const { provider } = await serve(({ index, headers }, reply) => {
      if (index === 0) return reply.fail(401, `No entry for p@ssw0rd or ${headers.authorization}`);
      reply.reasoning("Hm");
      reply.finish();
    });
    const baseURL = `${provider.baseURL.replace("//", "//login:p%40ssw0rd@")}?key=k3yk3y`;
    const model = chatCompletionsModel({ ...BASICS, baseURL });

    expect((await ask(model)).error?.detail).toBe("HTTP 401: No entry for [redacted] or Basic [redacted]");
    expect((await ask(model)).providerState?.origin).toBe(`test-model at ${provider.baseURL}/chat/completions`);
    expect(provider.requests[0]).toMatchObject({
      url: "/v1/chat/completions?key=k3yk3y",
      headers: { authorization: `Basic ${btoa("login:p@ssw0rd")}` },
    });
  });
});
