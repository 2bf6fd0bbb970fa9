import { expect, test } from "vitest";
import { serve } from "./support.ts";

const user = { role: "user", content: "Hello" };
const result = { role: "tool", tool_call_id: "a", content: "Done" };
const calling = (args = "{}", name = "add") => ({
  role: "assistant",
  tool_calls: [{ id: "a", function: { name, arguments: args } }],
});

// Other tests rely on these refusals to notice a broken history.
test.each([
  ["a paired call", [user, calling(), result], 200],
  ["a call with no result", [user, calling()], 400],
  ["a result that is not adjacent", [calling(), user, result], 400],
  ["two results", [calling(), result, result], 400],
  ["a repeated id", [calling(), result, calling(), result], 400],
  ["arguments that are not an object", [calling("[]"), result], 400],
  ["an invalid name", [calling("{}", "a b"), result], 400],
  ["a user straight after a result", [calling(), result, user], 400],
  ["an empty result", [user, calling(), { ...result, content: "" }], 400],
  ["two users' messages in a row", [user, user], 400],
  ["a late system message", [user, { role: "system", content: "Hm" }], 400],
  ["a reply last", [user, { role: "assistant", content: "Hi" }], 400],
  ["an empty reply", [user, { role: "assistant", content: "" }, user], 400],
])("the fake provider judges a history with %s", async (_, messages, status) => {
  const { provider } = await serve((_, reply) => reply.finish());
  const response = await fetch(provider.baseURL, { method: "POST", body: JSON.stringify({ messages }) });
  expect(response.status).toBe(status);
});
