import { expect, test } from "vitest";
import { replyTo } from "../../src/app/demo/rules.ts";

const reply = (content: string) => replyTo([{ role: "user", content }]);

test.each([
  ["1,250 * 4", { expression: "1250 * 4" }],
  ["What is ( 2 + 3 ) * 7?", { expression: "( 2 + 3 ) * 7" }],
  ["-.5 × 1,000,000 =", { expression: "-.5 * 1000000" }],
  ["Remember milk, and eggs", { text: "milk, and eggs" }],
  ["Remember: buy 2 + 2 eggs; call home. Soon", { text: "buy 2 + 2 eggs; call home. Soon" }],
  ["Remind me in 1.5 hours to buy milk, and eggs", { text: "buy milk, and eggs", inSeconds: 5_400 }],
  ["Remind me in 2 weeks to go", { text: "go", inSeconds: 1_209_600 }],
  ["What time is it in Tokyo?", { timeZone: "Tokyo" }],
  ['<message from="a/1+1" earlier-messages-from="b"/>\nWhat is 2 + 3?', { expression: "2 + 3" }],
  ["What is 1 + 1, and what is 2 + 2? Clear my notes", { expression: "1 + 1" }, { expression: "2 + 2" }, {}],
])("%j is taken whole", (text, ...inputs) => {
  expect(reply(text).calls.map(({ input }) => input)).toEqual(inputs);
});

test.each([
  "Remind me in 2 months to renew",
  "Remind me in 1 hour 30 minutes to go",
  "1,25 * 4",
  "sqrt(4 + 5)",
  "2 + 3 apples",
  "2 + 3!",
  "What is 2027-01-02?",
  "What is 2 + 3? Tell me a joke",
  "Do not clear my notes",
  "What time is it in New York?",
  "Count to 10 by twos",
  `Remember ${"this ".repeat(300)}`,
])("%j is not understood, in whole or in part", (text) => {
  expect(reply(text)).toEqual({ text: expect.stringMatching(/^I did not understand/), calls: [] });
});
