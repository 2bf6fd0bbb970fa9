// Measures the playground while 200 deltas a second stream in, below a short and a long history. It asserts nothing.
// Run it with: node scripts/launch.js node test/app/playground/smoothness.ts
import { setTimeout } from "node:timers/promises";
import buildPlayground from "../../../scripts/build-playground.js";
import { startManualProvider } from "../../client/manual-provider.ts";
import { launchBrowser, startSite } from "./site.ts";

const DELTAS = 2_000;
const DELTA_MS = 5;
const MARKDOWN =
  "A turn is **one fold** over its `events`, so a restart needs no handshake and the [page](https://example.com) carries on.\n\n- one item\n- another item\n\n```ts\nconst view = chat.getSnapshot();\n```\n\n";

const provider = await startManualProvider();
await buildPlayground();
// This worker merges no deltas, so each is a frame of its own.
const site = await startSite({ BASE_URL: provider.baseURL });
const browser = await launchBrowser();

async function openWith(messages: number) {
  const id = crypto.randomUUID();
  const headers = { "Content-Type": "application/json", Accept: "application/json" };
  const body = JSON.stringify({ content: `echo ${MARKDOWN}` });
  for (let count = 0; count < messages; count += 2)
    await (await fetch(`${site.api}/chat/${id}`, { method: "POST", headers, body })).text();
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  await page.goto(`${site.page}#chat=${id}`);
  const rows = page.locator(".sheet > *");
  await rows.first().waitFor();
  for (let shown = await rows.count(); shown < messages; shown = await rows.count()) {
    await page.locator(".older").click();
    await rows.nth(shown).waitFor();
  }
  await page.locator("textarea").fill("Go on");
  await page.locator("textarea").press("Enter");
  return page;
}

async function measure(messages: number) {
  const page = await openWith(messages);
  const reply = await provider.next();
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const busySeconds = async () =>
    (await devtools.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration").value;
  const frames = await page.evaluateHandle(() => {
    const times = [];
    const tick = (time) => times.push(time) && requestAnimationFrame(tick);
    requestAnimationFrame(tick);
    return times;
  });

  const words = MARKDOWN.match(/\S+\s*/g);
  const busyBefore = await busySeconds();
  const start = performance.now();
  for (let sent = 0; sent < DELTAS; sent++) {
    await setTimeout(Math.max(0, start + sent * DELTA_MS - performance.now()));
    reply.text(words[sent % words.length]);
  }
  await page.locator(".event.streaming").getByText(`× ${DELTAS}`).waitFor();
  const seconds = (performance.now() - start) / 1_000;
  const busy = (await busySeconds()) - busyBefore;
  const times = await frames.jsonValue();
  const gaps = times
    .slice(1)
    .map((time, index) => time - times[index])
    .sort((a, b) => a - b);
  reply.finish();
  await page.close();
  return {
    messages,
    "deltas/s": Math.round(DELTAS / seconds),
    "frames/s": Math.round((1_000 * gaps.length) / (times.at(-1) - times[0])),
    "p99 frame ms": Math.round(gaps[Math.floor(gaps.length * 0.99)]),
    "longest ms": Math.round(gaps.at(-1)),
    "CPU ms/frame": Number(((1_000 * busy) / gaps.length).toFixed(1)),
  };
}

try {
  console.table([await measure(10), await measure(1_000)]);
} finally {
  await browser.close();
  await site.close();
  await provider.close();
}
