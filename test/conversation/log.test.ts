import { TurnlogError } from "turnlog";
import { expect, test } from "vitest";
import { MemoryJournal } from "../../src/log/journal.ts";
import { Log } from "../../src/log/log.ts";

test("a closed log says why in place of looking in a journal that may be erased", () => {
  const log = new Log(new MemoryJournal(), { committed() {}, broke() {} });
  log.close(new TurnlogError("gone", "Erased."));
  expect(() => log.find("t:one")).toThrow("Erased.");
});
