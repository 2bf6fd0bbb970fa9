import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { unstable_getVarsForDev } from "wrangler";
import { mergeSettings, toEnvFile } from "../../scripts/dev-settings.js";

function asWranglerReads(settings) {
  const folder = mkdtempSync(join(tmpdir(), "turnlog-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "env"), toEnvFile(settings));
  const vars = unstable_getVarsForDev(undefined, [join(folder, "env")], {}, undefined, true);
  return Object.fromEntries(Object.entries(vars).map(([name, { value }]) => [name, value]));
}

test.each(["$ecret123", "ab$cd", `sk-a$HOME#b'c$\{X}`, 'f#x"y', "a\\$b\\nc", "two words"])(
  "%s reaches the worker as it is",
  (value) => {
    expect(asWranglerReads(mergeSettings([], { API_TOKEN: value, HOME: "/home" }))).toEqual({ API_TOKEN: value });
  },
);

test("a file may have a BOM, CRLF and quotes, and the shell wins over it", () => {
  const file = "\uFEFFAPI_TOKEN='$ecret'\r\nOPENAI_MODEL=file\r\nOWN=\"a b\"\r\n";
  expect(asWranglerReads(mergeSettings([file], { OPENAI_MODEL: "shell", API_TOKEN: "" }))).toEqual({
    API_TOKEN: "$ecret",
    OPENAI_MODEL: "shell",
    OWN: "a b",
  });
});

test("a value that cannot be passed on is refused by name", () => {
  expect(() => toEnvFile({ API_TOKEN: "'`" })).toThrow("API_TOKEN");
});
