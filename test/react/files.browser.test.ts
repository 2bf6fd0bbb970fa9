import { createId } from "turnlog/client";
import { expect, test } from "vitest";
import { eventually } from "../app/playground/page.ts";
import { say } from "../client/manual-provider.ts";
import { useSite } from "./site.ts";

const site = useSite("test/client/worker.ts", "test/react/probe.tsx");
const SCRIPT = '<script>localStorage.setItem("ran", "yes")</script>';

/** A page that shows one file with `useFileUrl`. */
async function show(text: string, name: string, type: string) {
  const chat = site.chat(createId());
  await chat.send({ content: "Look", attachments: [await chat.upload(new File([text], name, { type }))] });
  say(await site.provider.next(), "Seen");
  const page = await site.open({ id: chat.id });
  const image = page.getByAltText(name);
  await eventually(() => image.getAttribute("src")).toBeTruthy();
  return { page, image, url: await image.getAttribute("src") };
}

test("an SVG shows, keeps its bytes, and has no access to the page's origin when it is opened", async () => {
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="120" height="40"><text y="20">Größe #1</text>${SCRIPT}</svg>`;
  const { page, image, url } = await show(svg, "chart.svg", "image/svg+xml");
  await eventually(() => image.evaluate(({ naturalWidth }) => naturalWidth)).toBe(120);
  expect(await page.evaluate(async (href) => (await fetch(href)).text(), url)).toBe(svg);

  // This is what "Open image in new tab" does.
  const tab = await page.context().browser().newPage();
  await tab.goto(url);
  expect(await tab.evaluate("origin")).toBe("null");
  await tab.close();
  expect(await page.evaluate('localStorage.getItem("ran")')).toBeNull();
});

test("an HTML file is only a download", async () => {
  const { page, url } = await show(SCRIPT, "page.html", "text/html");
  const type = await page.evaluate(async (href) => (await (await fetch(href)).blob()).type, url);
  expect(type).toBe("application/octet-stream");
});
