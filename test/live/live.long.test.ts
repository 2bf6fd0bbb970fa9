import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test, vi } from "vitest";
import { longTest, sized } from "../support/long.ts";
import { useProvider } from "./provider.ts";

vi.setConfig({ testTimeout: 60_000 });

const KEY = "plainlettersecret";
/** Each run would otherwise compile npm and the whole source again. */
const NODE_COMPILE_CACHE = fileURLToPath(new URL("../../node_modules/.cache/node", import.meta.url));
const NAMES = ["plain", "tool", "image", "cache", "pruned"];

/** Runs the command. The shell's own providers are left out, so that no real one can be reached. */
function live(settings, ...args) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(OPENAI|ANTHROPIC|GOOGLE|MAX_OUTPUT)_/.test(name),
  );
  const env = { NODE_COMPILE_CACHE, ...Object.fromEntries(inherited), ...settings };
  const options = { env, shell: process.platform === "win32" };
  return new Promise((resolve) =>
    execFile("npm", ["run", "--silent", "test:live", "--", ...args], options, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, output: stdout + stderr }),
    ),
  );
}

const settingsFor = ({ baseURL }, name = "OPENAI", model = "test-model") => ({
  [`${name}_BASE_URL`]: baseURL,
  [`${name}_API_KEY`]: KEY,
  [`${name}_MODEL`]: model,
});
const marksIn = (output) => output.match(/^(?:pass|FAIL|skip) \w+/gm);

const PROVIDERS = [
  ["a compatible server", "OPENAI", "test-model", [], "/chat/completions", "reasoning_content"],
  ["OpenAI's Responses API", "OPENAI", "gpt-5.5", ["--responses"], "/responses", "openai-signed"],
  ["Anthropic", "ANTHROPIC", "claude-sonnet-5-5", [], "/messages", "claude-signed"],
  ["Google", "GOOGLE_GENERATIVE_AI", "gemini-3-pro-preview", [], "GenerateContent", "gemini-signed"],
];

test.each(sized(PROVIDERS.slice(0, 1), PROVIDERS))(
  "every check passes with %s, and the cost is stated before and after",
  async (_, name, model, args, path, state) => {
    const provider = await useProvider();
    const { code, output } = await live(settingsFor(provider, name, model), "--prices", "5,30", ...args);

    expect(marksIn(output), output).toEqual(NAMES.map((check) => `pass ${check}`));
    expect(code).toBe(0);
    expect(provider.requests.map(({ url }) => url.includes(path))).toEqual(Array(10).fill(true));
    const pruned = JSON.stringify(provider.requests.at(-1).body);
    expect(pruned).toContain(state);
    expect(pruned).not.toContain("stock list");

    const input = provider.requests.reduce((sum, { body }) => sum + Math.ceil(JSON.stringify(body).length / 4), 0);
    expect(output).toMatch(
      /Requests: 10\. They will use about 32,250 input and 4,400 output tokens, or \$0\.293.*pass/s,
    );
    const [, tokens, dollars] = /Used (\S+) input and 100 output tokens, or \$(\d\.\d{4})\./.exec(output);
    expect(tokens).toBe(input.toLocaleString("en"));
    // A cost that is exactly between two printed values may be rounded either way.
    expect(Math.abs(Math.round(dollars * 1e6) - (input * 5 + 100 * 30))).toBeLessThanOrEqual(50);
  },
);

const rejects = (pattern) => (_, sent) => pattern.test(sent) && { status: 400, text: "Not that" };
longTest.each([
  ["plain", "a default field is rejected", rejects(/stream_options/), /provider_rejected.*HTTP 400: Not that/],
  ["plain", "it takes a retry", (_, __, index) => index === 0 && { status: 503, text: "Busy" }, /retry.*Busy/],
  ["plain", "the reply is something else", () => ({ text: `\u001b[2J ${KEY}` }), /should have "ready"/],
  ["tool", "the model makes no call", () => ({ calls: false }), /no valid call/],
  ["tool", "the model does not reason", () => ({ reasons: false }), /did not reason/],
  ["tool", "the result is not used", () => ({ text: "Nothing" }), /should have "K\d+"/],
  ["image", "the colours are swapped", ({ text }) => ({ text: `${text.split(", ").reverse()}` }), /but the model said/],
  ["image", "the image is rejected", rejects(/image_url/), /HTTP 400: Not that/],
  ["cache", "nothing is cached", () => ({ cachedTokens: 0 }), /none of its \d+ tokens/],
  [
    "pruned",
    "reasoning is rejected after the cut",
    rejects(/^(?!.*stock list).*reasoning_content/),
    /HTTP 400: Not that/,
  ],
])("%s fails if %s", async (check, _, change, reason) => {
  const { code, output } = await live(settingsFor(await useProvider(change)), check);

  expect(marksIn(output), output).toEqual([`FAIL ${check}`]);
  expect(output).toMatch(reason);
  expect(output).not.toContain(KEY);
  expect(output).not.toContain("\u001b");
  expect(code).toBe(1);
});

test("one failed check does not stop the others", async () => {
  const { code, output } = await live(settingsFor(await useProvider(() => ({ cachedTokens: 0 }))));
  expect(marksIn(output)).toEqual(["pass plain", "pass tool", "pass image", "FAIL cache", "pass pruned"]);
  expect(code).toBe(1);
});

test("a refused key costs one request, and is not printed", async () => {
  const provider = await useProvider(() => ({ status: 401, text: `Wrong: ${KEY}` }));
  const { code, output } = await live(settingsFor(provider, "ANTHROPIC", "claude-sonnet-5-5"));

  expect(marksIn(output)).toEqual(["FAIL plain", ...NAMES.slice(1).map((check) => `skip ${check}`)]);
  expect(output).toMatch(/provider_auth.*Wrong: \[redacted\]/);
  expect(output).not.toContain(KEY);
  expect([code, provider.requests.length]).toEqual([1, 1]);
});

test("with no key it names the variables to set", async () => {
  const { code, output } = await live({ LOCAL_DEV: "true" });
  expect(output).toMatch(/OPENAI_API_KEY.*ANTHROPIC_API_KEY.*GOOGLE_GENERATIVE_AI_API_KEY.*OPENAI_BASE_URL/s);
  expect(code).toBe(2);
});

test.each([
  [["--dry-run"], {}, 0, "Give --prices to see that in dollars."],
  [[], { OPENAI_MODEL: "" }, 2, "Set OPENAI_MODEL"],
  [["--prices", "5"], {}, 2, "--prices takes two numbers"],
  [["images"], {}, 2, 'no check called "images"'],
])("%j with %j sends nothing", async (args, settings, code, message) => {
  const provider = await useProvider();
  const outcome = await live({ ...settingsFor(provider), ...settings }, ...args);
  expect(outcome).toEqual({ code, output: expect.stringContaining(message) });
  expect(provider.requests).toEqual([]);
});
