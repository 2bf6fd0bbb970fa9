import { expect, onTestFinished, test } from "vitest";
import { startWorker } from "../support/workerd.ts";
import { skillMd } from "./support.ts";

test("skills come from each user's folder in R2, and only what is new or asked for is fetched", async () => {
  const worker = await startWorker({ entry: "test/skills/worker.ts", miniflare: { r2Buckets: ["SKILLS"] } });
  onTestFinished(() => worker.close());
  const bucket = await worker.miniflare.getR2Bucket("SKILLS");
  await bucket.put("ann/refunds/SKILL.md", `\uFEFF${skillMd("refunds")}`);
  await bucket.put("ann/refunds/limits.md", "50 euros");
  await bucket.put("ann/travel/SKILL.md", skillMd("travel"));
  await bucket.put("anna/payroll/SKILL.md", skillMd("payroll"));
  const load = async (params: object, meta = {}, user = "ann") => {
    const response = await fetch(`${worker.url}/chat/${crypto.randomUUID()}`, {
      method: "POST",
      headers: {
        authorization: "Bearer a-token-for-the-skills-tests",
        "x-user-id": user,
        "content-type": "application/json",
        accept: "application/json",
      },
      body: JSON.stringify({ content: JSON.stringify(params), meta }),
    });
    return JSON.parse((await response.json()).content);
  };

  const first = await load({ name: "refunds" });
  expect(first.prompt).toMatch(/:\n- refunds: About refunds\.\n- travel: About travel\.$/);
  expect(first.loaded).toMatch(/^The steps of refunds\..*- limits\.md$/s);
  expect(first.calls).toEqual(["list", "list", "ann/refunds/SKILL.md", "ann/travel/SKILL.md"]);
  expect(await load({ name: "refunds", file: "limits.md" })).toMatchObject({
    loaded: "50 euros",
    calls: ["ann/refunds/limits.md"],
  });
  expect((await load({ name: "refund" }, {}, "anna")).loaded).toMatch(/nearest are:\n- payroll: About payroll\.$/);

  await bucket.put("ann/travel/SKILL.md", skillMd("travel", "Trips.", "Book early."));
  await bucket.delete("ann/refunds/limits.md");
  expect((await load({ name: "refunds", file: "limits.md" })).loaded).toContain("That file has been deleted.");
  const changed = await load({ name: "travel" }, { maxAgeMs: 0 });
  expect(changed.loaded).toBe("Book early.");
  expect(changed.calls.filter((call) => call !== "list")).toEqual(["ann/travel/SKILL.md"]);
});
