import { TurnlogError } from "turnlog";
import { expect, test } from "vitest";
import { callObject } from "../../src/worker/stubs.ts";

test("a refusal that has crossed RPC keeps its code and its message", async () => {
  const remote = Object.assign(new Error("No SQLite."), { name: "TurnlogError", code: "misconfigured", remote: true });
  const error = await callObject({ getByName: () => ({}) }, "owner", () => Promise.reject(remote)).catch(
    (error) => error,
  );
  expect(error).toBeInstanceOf(TurnlogError);
  expect(error).toMatchObject({ code: "misconfigured", status: 500, message: "No SQLite." });
});
