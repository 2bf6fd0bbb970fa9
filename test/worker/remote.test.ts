import { TurnlogError } from "turnlog";
import { expect, test } from "vitest";
import { callObject } from "../../src/hosts/cloudflare/stubs.ts";

test("a refusal that has crossed RPC keeps its code and its message", async () => {
  const remote = Object.assign(new Error("No SQLite."), { name: "TurnlogError", code: "misconfigured", remote: true });
  const error = await callObject({ getByName: () => ({}) }, "owner", () => Promise.reject(remote)).catch(
    (error) => error,
  );
  expect(error).toBeInstanceOf(TurnlogError);
  expect(error).toMatchObject({ code: "misconfigured", status: 500, message: "No SQLite." });
});

test.each([true, false])(
  "an object that keeps restarting is tried four times in all (repeatable: %s)",
  async (mayRepeat) => {
    let tries = 0;
    // Unless it is told otherwise, the runtime repeats a call four times before it throws.
    const getByName = (_, options) => async () => {
      tries += 1 + (options?.retry?.maxRetries ?? 4);
      throw Object.assign(new Error("Restarting"), { retryable: true });
    };
    await expect(callObject({ getByName }, "owner", (stub) => stub(), mayRepeat)).rejects.toMatchObject({
      status: 503,
    });
    expect(tries).toBe(4);
  },
);
