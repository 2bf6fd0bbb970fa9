import { inputGuardrail } from "turnlog";
import { expect, test } from "vitest";
import { calling, converse, simple } from "./support.ts";

const CARD = 4111111111111111;

/** A conversation whose tool has asked two questions. `answer` gives a harmless first answer, and `second`. */
async function asked() {
  const checked: string[] = [];
  const guardrail = inputGuardrail({
    maxChars: 50,
    block: [/evil/],
    redact: [/\d{13,19}/],
    check: ({ content }) => (checked.push(content) && content.includes("rude") ? "Be kind." : undefined),
  });
  const ask = (context) => Promise.all(["A?", "B?"].map((message) => context.ask({ message, schema: {} })));
  const { chat } = converse([calling("ask"), ({ messages }) => messages.at(-1).content], {
    tools: [simple("ask", ask, { readOnly: true })],
    install: (agent) => agent.use(guardrail),
  });
  const [a, b] = (await chat.userMessage("Go")).pendingCalls;
  return { chat, checked, answer: (second) => chat.answerAll({ [a.id]: { result: 7 }, [b.id]: second }) };
}

test("a question's answer is redacted, numbers included, before it is checked or stored", async () => {
  const { chat, checked, answer } = await asked();
  const { content } = await answer({ result: { card: CARD, notes: [`Use ${CARD}`, true] } });
  expect(JSON.parse(content)).toEqual([7, { card: "[redacted]", notes: ["Use [redacted]", true] }]);
  expect(checked).toEqual(["Go", "7", "[redacted]\nUse [redacted]"]);
  expect(JSON.stringify(chat.log())).not.toContain(`${CARD}`);
});

test.each([
  [{ result: { a: "evil" } }, "not allowed"],
  [{ result: { a: ["rude"] } }, "Be kind."],
  [{ error: "rude" }, "Be kind."],
  [{ result: ["x".repeat(30), "y".repeat(30)] }, "longer than 50"],
])("the answer %j is refused, and both questions stay open", async (given, reason) => {
  const { chat, answer } = await asked();
  await expect(answer(given)).rejects.toThrow(reason);
  expect((await chat.state()).pendingCalls).toHaveLength(2);
});

test("the result of a dynamic tool that is named question is not taken for typed text", async () => {
  const kinds = [];
  const { chat } = converse([calling("question"), ({ messages }) => messages.at(-1).content], {
    tools: [simple("question", "dynamic")],
    install(agent) {
      agent.use(inputGuardrail({ maxChars: 20, redact: [/\d{13,19}/] }));
      agent.onAnswer(({ kind }) => void kinds.push(kind));
    },
  });
  const [{ id }] = (await chat.userMessage("Go")).pendingCalls;
  const result = { at: 1_800_000_000_000, text: "x".repeat(30) };
  expect(JSON.parse((await chat.answer(id, { result })).content)).toEqual(result);
  expect(kinds).toEqual(["dynamic"]);
});
