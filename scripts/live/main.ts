// `npm run test:live`: checks turnlog against a real provider, with the key and the model that the shell names.
import { parseArgs } from "node:util";
import type { Model } from "turnlog";
import { type ModelEnv, missingModelSetting, modelOf, providerOf } from "../../src/app/model.ts";
import { CHECKS, type Check } from "./checks.ts";
import type { Setup } from "./conversation.ts";

const USAGE = `Usage: npm run test:live -- [checks] [options]

Set one provider's variables in the shell:
  OpenAI               OPENAI_API_KEY, OPENAI_MODEL
  Anthropic            ANTHROPIC_API_KEY, ANTHROPIC_MODEL
  Google               GOOGLE_GENERATIVE_AI_API_KEY, GOOGLE_GENERATIVE_AI_MODEL
  A compatible server  OPENAI_BASE_URL, OPENAI_MODEL, and OPENAI_API_KEY if it needs one

The checks are ${CHECKS.map(({ name }) => name).join(", ")}. By default all of them run.
  --prices INPUT,OUTPUT  Dollars for a million tokens, such as 5,30, to show the cost.
  --dry-run              Print the estimate, and send nothing.
  --effort LEVEL         The reasoning effort of "tool" and "pruned". Default: high. "default" sends none.
  --responses            Ask the server at OPENAI_BASE_URL through the Responses API.`;

// The demo model is no provider.
const env: ModelEnv = { ...process.env, LOCAL_DEV: undefined };
const provider = providerOf(env);

interface Run {
  setup: Setup;
  checks: Check[];
  isDryRun: boolean;
}

/** Throws if a setting is missing or wrong. There is no run if the user asks for help. */
function runOf(args: string[]): Run | undefined {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      prices: { type: "string" },
      "dry-run": { type: "boolean", default: false },
      effort: { type: "string", default: "high" },
      responses: { type: "boolean", default: false },
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) return undefined;
  const missing = provider ? missingModelSetting(env) : "No provider's key is set.";
  if (missing) throw new Error(missing);
  const unknown = positionals.find((given) => !CHECKS.some(({ name }) => name === given));
  if (unknown !== undefined) throw new Error(`There is no check called "${unknown}".`);

  const model = { ...modelOf(env, { useResponses: values.responses }), prices: pricesOf(values.prices) };
  return {
    setup: { model, reasoningEffort: values.effort === "default" ? undefined : values.effort, usages: [] },
    checks: CHECKS.filter(({ name }) => positionals.length === 0 || positionals.includes(name)),
    isDryRun: values["dry-run"],
  };
}

function pricesOf(option: string | undefined): Model["prices"] {
  if (option === undefined) return undefined;
  const [, input, output] = /^(\d*\.?\d+),(\d*\.?\d+)$/.exec(option) ?? [];
  if (!input || !output) throw new Error("--prices takes two numbers, such as 5,30.");
  return { input: Number(input), output: Number(output) };
}

/** Text from a server or the command line may hold the key, or characters that steer the terminal. */
function printable(text: string): string {
  const key = provider?.apiKey.replace(/^Bearer\s+/i, "");
  return (key ? text.replaceAll(key, "[redacted]") : text).replace(/\p{Cc}+/gu, " ");
}

function messageOf(error: unknown): string {
  return printable(error instanceof Error ? error.message : String(error));
}

function sum<Item>(items: Item[], count: (item: Item) => number | undefined): number {
  return items.reduce((total, item) => total + (count(item) ?? 0), 0);
}

function tokens(input: number, output: number): string {
  return `${input.toLocaleString("en")} input and ${output.toLocaleString("en")} output tokens`;
}

function printEstimate({ setup: { model }, checks }: Run): void {
  const input = sum(checks, (check) => check.inputTokens);
  const output = sum(checks, (check) => check.outputTokens);
  const { prices } = model;
  const cost = prices
    ? `, or $${((input * prices.input + output * prices.output) / 1e6).toFixed(4)}.`
    : ". Give --prices to see that in dollars.";
  // The rest of the address may hold credentials.
  const host = URL.parse(provider?.baseURL ?? "")?.host;
  console.log(printable(`Checking ${model.name}${host ? ` at ${host}` : ""}, from the ${provider?.name}_ variables.`));
  console.log(
    `Requests: ${sum(checks, (check) => check.requests)}. They will use about ${tokens(input, output)}${cost}\n`,
  );
}

function printUsage({ usages }: Setup): void {
  const used = tokens(
    sum(usages, (usage) => usage.inputTokens),
    sum(usages, (usage) => usage.outputTokens),
  );
  const hasCost = usages.some(({ cost }) => cost !== undefined);
  const cost = hasCost ? `, or $${sum(usages, (usage) => usage.cost).toFixed(4)}` : "";
  console.log(`\nUsed ${used}${cost}${usages.some(({ estimated }) => estimated) ? ", partly estimated" : ""}.`);
}

/** Gives whether all the checks passed. */
async function runChecks({ setup, checks }: Run): Promise<boolean> {
  const failed: string[] = [];
  for (const { name, run } of checks) {
    const print = (mark: string, text: string): void => console.log(`${mark} ${name.padEnd(6)} ${text}`);
    if (failed.includes("plain")) {
      print("skip", "It would fail as the plain turn did.");
      continue;
    }
    try {
      print("pass", await run(setup));
    } catch (error) {
      print("FAIL", messageOf(error));
      failed.push(name);
    }
  }
  printUsage(setup);
  console.log(failed.length === 0 ? "All checks passed." : `Failed: ${failed.join(", ")}.`);
  return failed.length === 0;
}

try {
  const run = runOf(process.argv.slice(2));
  if (run) printEstimate(run);
  else console.log(USAGE);
  if (run && !run.isDryRun) process.exitCode = (await runChecks(run)) ? 0 : 1;
} catch (error) {
  console.error(`${messageOf(error)}\n\n${USAGE}`);
  process.exitCode = 2;
}
