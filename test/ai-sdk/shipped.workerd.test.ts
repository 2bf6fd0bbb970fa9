import { expect, test } from "vitest";
import { AUTH, useShipped } from "../app/shipped.ts";
import { chatAt } from "../support/http.ts";
import { KEY } from "./providers.ts";
import { claudeSays, failure, gemini, useServer } from "./server.ts";

const settings = (provider, model, baseURL) => ({
  API_TOKEN: "token",
  [`${provider}_API_KEY`]: KEY,
  [`${provider}_MODEL`]: model,
  [`${provider}_BASE_URL`]: baseURL,
});

test.each([
  [
    "ANTHROPIC",
    "claude-sonnet-5-5",
    claudeSays("Hello"),
    { headers: { "x-api-key": KEY }, body: { max_tokens: 2000 } },
  ],
  [
    "GOOGLE_GENERATIVE_AI",
    "gemini-3-pro-preview",
    gemini([{ text: "Hello" }]),
    { headers: { "x-goog-api-key": KEY }, body: { generationConfig: { maxOutputTokens: 2000 } } },
  ],
])(
  "the shipped worker answers with %s, past a key that has no model, and follows no redirect",
  async (provider, model, reply, expected) => {
    const redirect = failure(307, {}, { location: "/elsewhere" });
    const { baseURL, requests } = await useServer(reply, redirect, redirect);
    const vars = {
      ...settings("OPENAI", "", baseURL),
      ...settings(provider, model, baseURL),
      MAX_OUTPUT_TOKENS: "2,000",
    };
    const chat = chatAt((await useShipped(vars)).url, AUTH);

    expect(await chat.ask("Hi")).toMatchObject({ reason: "completed", content: "Hello" });
    expect(JSON.stringify(await chat.ask("Again"))).toContain("provider_rejected");
    // A rejected request is tried once more without the fields that turnlog added, which are Claude's cache marks.
    expect(requests).toMatchObject(Array(provider === "ANTHROPIC" ? 3 : 2).fill(expected));
    expect(requests.map(({ url }) => url)).not.toContain("/elsewhere");
  },
);

test.each([
  [{ ANTHROPIC_MODEL: "" }, "Set ANTHROPIC_MODEL"],
  [{ MAX_OUTPUT_TOKENS: "4k" }, "Set MAX_OUTPUT_TOKENS"],
])("with %j, it says: %s", async (wrong, message) => {
  const { baseURL } = await useServer();
  const worker = await useShipped({ ...settings("ANTHROPIC", "claude-sonnet-5-5", baseURL), ...wrong });

  expect(await (await chatAt(worker.url, AUTH).post("Hi")).text()).toContain(message);
});
