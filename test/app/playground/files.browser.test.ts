import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { eventually, send } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage();

/** A page that has sent these files, and got a reply. */
async function sendFiles(...files: [name: string, mimeType: string, data: string | Buffer][]) {
  const page = await stage.open();
  const chosen = files.map(([name, mimeType, data]) => ({ name, mimeType, buffer: Buffer.from(data) }));
  await page.locator("[type=file]").setInputFiles(chosen);
  await eventually(() => page.getByRole("button", { name: "Send" }).isEnabled()).toBe(true);
  await send(page, "Look");
  (await stage.next()).say("Seen");
  await page.getByRole("button", { name: "Regenerate" }).waitFor();
  return page;
}

test("an SVG shows as a picture, and a click saves it and runs nothing", async () => {
  const svg =
    '<svg xmlns="http://www.w3.org/2000/svg" width="120" height="40"><script>localStorage.ran = 1</script></svg>';
  const page = await sendFiles(["chart.svg", "image/svg+xml", svg]);
  const image = page.getByAltText("chart.svg");
  await eventually(() => image.evaluate(({ naturalWidth }) => naturalWidth)).toBe(120);
  expect(await image.getAttribute("src")).toMatch(/^data:/);
  const [download] = await Promise.all([page.waitForEvent("download"), image.click()]);
  expect([download.suggestedFilename(), await readFile(await download.path(), "utf8")]).toEqual(["chart.svg", svg]);
  expect(await page.evaluate("localStorage.ran")).toBeUndefined();
});

test("a file that the model read in part, or not at all, says so and why, also after a reload", async () => {
  const page = await sendFiles(
    ["notes.txt", "text/plain", "Short"],
    ["orders.csv", "text/csv", "North,2026-01-02,4711.50\n".repeat(200_000)],
    ["backup", "", Buffer.from([0, 1, 2, 255, 0])],
  );
  const expected = [
    "notes.txt",
    expect.stringMatching(/^orders\.csvPartly read\. .*too long/),
    expect.stringMatching(/^backupNot read\. .*type/),
  ];
  const shown = async () => (await page.locator(".user .files > li").allTextContents()).map((text) => text.trim());
  await eventually(shown).toEqual(expected);
  expect(await page.locator(".assistant .file-note").textContent()).toBe(
    "Made with only the start of orders.csv. Made without backup, which the model cannot read.",
  );
  expect(await page.locator(".turn").getByText("model", { exact: true }).count()).toBe(1);
  await page.reload();
  await eventually(shown).toEqual(expected);
});
