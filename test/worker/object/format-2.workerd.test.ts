import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { useProduct } from "./product.ts";

/** Rows as format 2 wrote them, and the state that was read from them then. It must never be written again. */
const fixture = JSON.parse(readFileSync(new URL("../../fixtures/format-2.json", import.meta.url), "utf8"));
const product = useProduct();

test("a conversation stored in format 2 reads as it did, with its file and patched store, and its job ends", async () => {
  const chat = product.open("", { id: fixture.id });
  const { state } = fixture;
  // The job's deadline must not have passed.
  await product.post("/clock", state.messages.at(-1).created - Date.now());
  for (const statement of fixture.schema) await chat.probe("sql", statement);
  for (const row of fixture.log) await chat.probe("sql", "INSERT INTO turnlog_log VALUES (?, ?, ?, ?)", ...row);
  for (const row of fixture.keys) await chat.probe("sql", "INSERT INTO turnlog_keys VALUES (?, ?)", ...row);
  for (const [id, part, hex] of fixture.files)
    await chat.probe("sql", `INSERT INTO turnlog_files VALUES (?, ?, x'${hex}')`, id, part);

  expect(await chat.json("GET", "?private=1&limit=1000")).toMatchObject(state);
  expect(state.stores.rows.at(-1)).toBe("néw 😀");
  await chat.verb("report", state.suspendedCalls[0].id, { result: "Rendered" });
  expect(await chat.verb("result", "job")).toMatchObject({ reason: "completed", content: "Done." });
  expect(JSON.stringify(chat.requests[0].body.messages)).toMatch(/An old answer.*The file\..*Rendered/);
});
