// What the offline demo model says. It is a handful of patterns, not a language model, and its replies say so.

/** A Chat Completions message, as far as the rules look at it. */
interface ChatMessage {
  role: string;
  content: string | { text?: string }[] | null;
  tool_call_id?: string;
  tool_calls?: { id: string; function: { name: string; arguments: string } }[];
}

interface DemoCall {
  name: string;
  input: Record<string, unknown>;
}

interface DemoReply {
  reasoning?: string;
  text: string;
  calls: DemoCall[];
}

const LABEL = "*Rule-based demo model, no AI.*";

const HELP = `I am a rule-based demo model that runs offline, so I only know a few patterns. Try:

- \`What is (2 + 3) * 7?\`
- \`What time is it in Asia/Tokyo?\`
- \`Remember that the launch is on Friday\`
- \`Clear my notes\`, which waits for your approval
- \`Remind me in 10 seconds to stretch\`
- \`Count to 300\`, and then cancel or reload

For a real model, set \`OPENAI_API_KEY\` or \`OPENAI_BASE_URL\`, and \`OPENAI_MODEL\`.`;

const SECONDS: Record<string, number> = { s: 1, m: 60, h: 3_600, d: 86_400 };
const MAX_COUNT = 2_000;
const MAX_READ_CHARS = 1_000;

const RULES: [pattern: RegExp, call: (match: RegExpExecArray) => DemoCall][] = [
  [
    /remind me in (\d+) ?([smhd])\w* (?:to |that |about )?(.+)/i,
    ([, amount, unit = "s", text]) => ({
      name: "set_reminder",
      input: { text, inSeconds: Number(amount) * (SECONDS[unit.toLowerCase()] ?? 1) },
    }),
  ],
  [/\b(?:remember|note)\b:? (?:that )?(.+)/i, ([, text]) => ({ name: "save_note", input: { text } })],
  [/\b(?:clear|delete|forget)\b.*\bnotes\b/i, () => ({ name: "clear_notes", input: {} })],
  [
    /[(-]*\d[\d.() ]*(?:[-+*/%^][\d.() -]*\d[\d.)]*\s*)+/,
    ([expression]) => ({ name: "calculate", input: { expression: expression.trim().replace(/\.$/, "") } }),
  ],
  [/\b(?:time|date)\b(?:.*?\b(\w+\/[\w/-]+))?/i, ([, timeZone]) => ({ name: "current_time", input: { timeZone } })],
];

const FACTS = /\s*<current facts[^>]*>[\s\S]*?<\/current facts>/g;

export function replyTo(given: ChatMessage[]): DemoReply {
  // Facts that could not join a message come as one of their own.
  const messages = given.filter((message) => message.role !== "user" || textOf(message) !== "" || hasFile(message));
  const last = messages.at(-1);
  if (last?.role === "tool") return { text: `${describeResults(messages).join("\n\n")}\n\n${LABEL}`, calls: [] };

  if (last && hasFile(last))
    return { text: `Your file has arrived, but it takes a real model to read it.\n\n${LABEL}`, calls: [] };

  const text = textOf(last).slice(0, MAX_READ_CHARS);
  if (text.startsWith("Reminder: "))
    return { text: `Here is your reminder: **${text.slice(10)}**\n\n${LABEL}`, calls: [] };
  const count = Math.min(Number(/count (?:up )?to (\d+)/i.exec(text)?.[1] ?? 0), MAX_COUNT);
  if (count > 0)
    return { text: `${Array.from({ length: count }, (_, n) => n + 1).join(", ")}.\n\n${LABEL}`, calls: [] };

  // One call for each clause that a rule matches.
  const calls = text.split(/[?;\n]|, and /).flatMap((clause) => {
    for (const [pattern, call] of RULES) {
      const match = pattern.exec(clause);
      if (match) return [call(match)];
    }
    return [];
  });
  if (calls.length === 0) return { text: HELP, calls };
  return {
    reasoning: `The message matches the rule for ${calls.map(({ name }) => name).join(" and ")}.`,
    text: "",
    calls,
  };
}

function textOf(message: ChatMessage | undefined): string {
  const content = message?.content ?? "";
  return (typeof content === "string" ? content : content.map(({ text = "" }) => text).join(" ")).replace(FACTS, "");
}

function hasFile(message: ChatMessage): boolean {
  const isBinary = Array.isArray(message.content) && message.content.some(({ text }) => text === undefined);
  return isBinary || /(?:^|\s)\[Attached[:,] /.test(textOf(message));
}

function describeResults(messages: ChatMessage[]): string[] {
  const calls = messages.findLast(({ role }) => role === "assistant")?.tool_calls ?? [];
  return calls.map(({ id, function: call }) => {
    const result = textOf(messages.findLast(({ tool_call_id }) => tool_call_id === id));
    if (result.startsWith("Error: ")) return `That did not go through. ${result.slice(7)}`;
    const sentences: Record<string, string> = {
      calculate: `\`${JSON.parse(call.arguments).expression}\` is **${result}**.`,
      current_time: `It is ${result}.`,
      save_note: "I have saved that note.",
      clear_notes: "Your notes are cleared.",
      set_reminder: "The reminder is set.",
    };
    return sentences[call.name] ?? result;
  });
}
