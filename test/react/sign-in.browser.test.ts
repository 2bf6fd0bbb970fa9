// The example's page, on a worker whose MCP server needs a sign-in.
import { afterAll, afterEach, describe, expect, test } from "vitest";
import { click, eventually } from "../app/playground/page.ts";
import { WORKER } from "../mcp/oauth/support.ts";
import { startOAuthMock } from "../support/oauth.ts";
import { useSite } from "./site.ts";

let mock;
const site = useSite(WORKER.entry, "examples/react-chat/page/main.tsx", async () => {
  mock = await startOAuthMock();
  return { objects: WORKER.objects, vars: { MCP_URL: mock.url } };
});
afterEach(() => {
  mock.intercept = undefined;
});
afterAll(() => mock.close());

describe.each(["useConversation", "useChat"])("with %s", (hook) => {
  async function ask(text: string) {
    const session = { name: "session", value: crypto.randomUUID(), url: site.worker.url };
    const page = await site.open({ hook }, (blank) => blank.context().addCookies([session]));
    await page.getByLabel("Message").fill(text);
    await page.keyboard.press("Enter");
    return page;
  }

  test("the reply comes by itself after a sign-in", async () => {
    const page = await ask("whoami");
    const [popup] = await Promise.all([page.context().waitForEvent("page"), click(page, "Sign in")]);
    await popup.getByLabel("Account").fill("ada");
    await click(popup, "Allow");
    await eventually(() => page.locator(".user, .assistant, .call").allTextContents()).toEqual([
      "whoami",
      "tracker_sign_in: done",
      "tracker_whoami: done",
      "ada",
    ]);
    expect(await page.locator("button").allTextContents()).toEqual(["Send"]);
  });

  test("a server that is down is named, also after a reload", async () => {
    mock.intercept = () => new Response(null, { status: 503 });
    const page = await ask("hello");
    await page.getByText('"tracker" is unavailable').waitFor();
    await page.reload();
    await page.getByText('"tracker" is unavailable').waitFor();
  });
});
