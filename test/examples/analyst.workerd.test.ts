import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import sharp from "sharp";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { rows, xlsx } from "../documents/files.ts";
import { chatAt } from "../support/http.ts";
import { type Provider, startProvider } from "../support/provider.ts";
import { startWorker } from "../support/workerd.ts";
import { configured } from "./configured.ts";

const API_TOKEN = "a-token-for-this-test-alone-0123456789";
const headers = { authorization: `Bearer ${API_TOKEN}` };
const QUESTION = "Chart our net revenue by month and region";
const CSV = readFileSync("examples/analyst/orders.csv", "utf8");
let provider: Provider;
let worker: Awaited<ReturnType<typeof startWorker>>;

const rateRequests: string[] = [];
let unansweredRequest = 0;
const rates = createServer(({ url = "" }, response) => {
  if (rateRequests.push(url) === unansweredRequest) return;
  const [, date, base = ""] = /^\/([\d-]+)\?base=(\w+)&symbols=EUR$/.exec(url) ?? [];
  const EUR = { USD: 0.9, GBP: 1.2 }[base];
  response.writeHead(EUR ? 200 : 404).end(JSON.stringify({ amount: 1, base, date, rates: { EUR } }));
});

beforeAll(async () => {
  // For QUESTION, the model follows the skill and runs the skill's script. It runs any other message as a script.
  provider = await startProvider(({ body: { messages } }, reply) => {
    const asked = messages.find(({ role }) => role === "user")?.content ?? "";
    const results = messages.filter(({ role }) => role === "tool").map(({ content }) => content);
    const steps: [string, unknown][] = asked.includes(QUESTION)
      ? [
          ["load_skill", { name: "sales-report" }],
          ["load_skill", { name: "sales-report", file: /references\/\S+\.md/.exec(results[0] ?? "")?.[0] }],
          ["find_tools", { query: "convert currency" }],
          ["run_script", { code: /```js\n(.*)```/s.exec(results[1] ?? "")?.[1] }],
        ]
      : [["run_script", { code: asked }]];
    const step = steps[results.length];
    if (step) reply.toolCall(...step);
    else reply.text(results.at(-1) ?? "");
    reply.finish();
  });
  await once(rates.listen(0, "127.0.0.1"), "listening");
  const RATES_URL = `http://127.0.0.1:${(rates.address() as AddressInfo).port}`;
  const vars = { API_TOKEN, RATES_URL, OPENAI_BASE_URL: provider.baseURL, OPENAI_MODEL: "test" };
  worker = await startWorker(configured("examples/analyst/wrangler.toml", vars));
});
afterAll(async () => {
  await worker.close();
  await provider.close();
  rates.closeAllConnections();
  rates.close();
});

const open = (id?: string) => chatAt(worker.url, headers, id);
const download = async ({ url }: { url: string }) => (await fetch(new URL(url, worker.url), { headers })).text();

async function messageWith(chatId: string, name: string, body: string | Uint8Array) {
  const upload = await fetch(`${worker.url}/chat/${chatId}/files?name=${name}`, { method: "POST", headers, body });
  return { id: "question", content: QUESTION, attachments: [await upload.json()] };
}

test("a CSV gives the net revenue and one chart, although the worker restarts in the middle of the script", async () => {
  const chat = open();
  const message = await messageWith(chat.id, "orders.csv", CSV);
  unansweredRequest = 5;
  await chat.post(message);
  await vi.waitUntil(() => rateRequests.length === 5, 20_000);
  await worker.restart();

  const { content, attachments } = await open(chat.id).ask(message);
  expect(JSON.parse(content)).toMatchObject({ total: 68_181, leftOut: { repeated: 1, notPaid: 2 } });
  expect(attachments).toMatchObject([{ name: "chart.svg", mediaType: "image/svg+xml" }]);
  const svg = await download(attachments[0]);
  expect([svg.match(/<polyline/g)?.length, svg.match(/<circle/g)?.length]).toEqual([3, 18]);

  expect(provider.requests).toHaveLength(5);
  const { tools, messages } = provider.requests[3]?.body ?? {};
  expect(tools?.map((tool) => tool.function.name).sort()).toEqual([
    "call_tool",
    "find_tools",
    "load_skill",
    "run_script",
  ]);
  expect(JSON.parse(messages?.at(-1)?.content ?? "").tools[0].name).toBe("exchange_rate");
});

test("a workbook with a title and a row of totals is read whole, and the model sees only a preview", async () => {
  const sales = Array.from({ length: 2_000 }, (_, n) => [n + 1, "2026-03-14", "Americas", "Paid", "USD", 12.5]);
  const header = ["order", "date", "region", "status", "currency", "amount"];
  const workbook = xlsx({ Orders: rows(["Sales export"], header, ...sales, ["Total", "", "", "", "", 25_000]) });
  const chat = open();
  const { content, attachments } = await chat.ask(await messageWith(chat.id, "orders.xlsx", workbook));

  expect(JSON.parse(content)).toMatchObject({ total: 22_500, leftOut: { totals: 1 } });
  expect(attachments).toHaveLength(1);
  expect(provider.requests.at(-1)?.body.messages[1]?.content.length).toBeLessThan(1_000);
});

test("a chart with markup in its labels and negative values is a valid picture", async () => {
  const series = [
    { name: "R&D", values: [1_250, -400, 0] },
    { name: "A name that is too long for the legend", values: [900, 300, 20] },
  ];
  const chart = { kind: "bar", title: "<b>Profit</b>", labels: ["</text><script>", "Tab\v", "Zürich"], series };
  const { attachments } = await open().ask(`await tools.draw_chart(${JSON.stringify(chart)})`);
  const svg = await download(attachments[0]);

  expect(svg).toContain("&lt;/text&gt;&lt;script&gt;");
  expect(await sharp(Buffer.from(svg)).metadata()).toMatchObject({ format: "svg", width: 800 });
});

test("the statistics are right, and a currency without a rate is an error", async () => {
  const { content } = await open().ask(`return [
    await tools.stats_trend({ values: [1, 3, 2, 6], periods: 1 }),
    await tools.stats_correlation({ xs: [1, 2, 3], ys: [3, 1, 2] }),
    await tools.stats_outliers({ values: [10, 12, 900, 11, 13] }),
    await tools.exchange_rate({ from: "XXX", to: "EUR", date: "2026-03-01" }).catch((error) => error.message),
  ]`);
  expect(JSON.parse(content)).toEqual([
    { changePerPeriod: expect.closeTo(1.4), forecast: [expect.closeTo(6.5)] },
    expect.closeTo(-0.5),
    { low: 8, high: 16, indexes: [2] },
    expect.stringContaining("No rate from XXX to EUR"),
  ]);
});
