import { expect, test } from "vitest";
import { click, eventually, send, shows } from "./page.ts";
import { useStage } from "./stage.ts";

const stage = useStage();

test("a message and then a text are redacted, in the chat, the log and the list of every tab", async () => {
  const { id } = stage.chat();
  const [page, other] = [await stage.open(id), await stage.open(id)];
  await send(page, "echo My PIN is 9876");
  await shows(page, "idle", "echo My PIN is 9876", "My PIN is 9876");
  await send(page, "echo Oops");
  await shows(other, "idle", "echo My PIN is 9876", "My PIN is 9876", "echo Oops", "Oops");

  await click(page, "Redact");
  await page.getByRole("dialog").getByRole("button", { name: "Redact" }).click();
  await shows(page, "idle", "echo My PIN is 9876", "My PIN is 9876", "[redacted]", "Oops");

  await click(page, "Redact a text");
  for (const [text, problem] of [
    ["98", "too short"],
    ["1234", "not found"],
  ]) {
    await page.getByLabel("Text to redact").fill(text);
    await page.keyboard.press("Enter");
    await eventually(() => page.getByRole("alert").textContent()).toContain(problem);
  }
  await page.getByLabel("Text to redact").fill("is 9876");
  await page.keyboard.press("Enter");
  for (const tab of [page, other]) {
    await shows(tab, "idle", "echo My PIN [redacted]", "My PIN [redacted]", "[redacted]", "Oops");
    await eventually(() => tab.locator(".sidebar").textContent()).toContain("echo My PIN [redacted]");
    await eventually(() => tab.locator(".inspector").textContent()).toContain("My PIN [redacted]");
    expect(await tab.content()).not.toContain("is 9876");
  }
});

test("a text of several lines is redacted, and so is a scheduled message", async () => {
  const chat = stage.chat();
  const key = "-----BEGIN-----\nabc\n-----END-----";
  await chat.ask({ content: "echo Noted", meta: { key } });
  await chat.post({ content: "PIN 9876", at: Date.now() + 3_600_000 });
  const page = await stage.open(chat.id);
  await shows(page, "idle", "echo Noted", "Noted", "PIN 9876");

  await click(page, "Redact");
  await page.getByRole("dialog").getByRole("button", { name: "Redact" }).click();
  await shows(page, "idle", "echo Noted", "Noted", "[redacted]");

  await click(page, "Redact a text");
  await page.getByLabel("Text to redact").fill(key);
  await page.keyboard.press("Enter");
  await eventually(async () => (await chat.state()).messages[0].meta).toEqual({ key: "[redacted]" });
});
