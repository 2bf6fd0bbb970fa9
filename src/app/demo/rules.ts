// The replies of the offline demo model. It is a few patterns and not a language model, and its replies say so.
import { describeScriptResult } from "./scripts.ts";
import { type DemoCall, understand } from "./understand.ts";

/** The fields of a Chat Completions message that the rules read. */
export interface ChatMessage {
  role: string;
  content: string | { text?: string }[] | null;
  tool_call_id?: string;
  tool_calls?: { id: string; function: { name: string; arguments: string } }[];
}

interface DemoReply {
  reasoning?: string;
  text: string;
  calls: DemoCall[];
}

const QUOTED_LINES = 6;
const QUOTED_CHARS = 160;

const LABEL = "*Rule-based demo model, no AI.*";

/** Example messages that work with both the demo's rules and a real model. */
export const SUGGESTIONS = [
  { label: "Call tools", content: "What is (2 + 3) * 7? What time is it in Asia/Tokyo?" },
  { label: "Write to a store", content: "Remember that the launch is on Friday" },
  { label: "Approve a call", content: "Clear my notes" },
  { label: "Run a job", content: "Start a timer for 10 seconds" },
  { label: "Call a sub-agent", content: "Ask the helper to work out 1,250 * 4" },
  { label: "Run a script", content: "Summarize a sample CSV" },
  { label: "Approve several calls", content: "Save the notes milk, eggs and tea in a script, then delete each one" },
  { label: "Answer a question", content: "Help me set a reminder" },
  { label: "Reload in mid-reply", content: "Count to 300" },
];

const EXAMPLES = [...SUGGESTIONS.map(({ content }) => content), "Remind me in 10 seconds to stretch"];
const HELP = `I am a rule-based demo model that runs offline, so I only know a few patterns. Try:

${EXAMPLES.map((example) => `- \`${example}\``).join("\n")}

Or attach a CSV, and say \`Summarize the file\` or \`Sum the amount column\`.

For a real model, set \`OPENAI_API_KEY\` or \`OPENAI_BASE_URL\`, and \`OPENAI_MODEL\`.`;

/** Matches what turnlog adds to a user's message: facts, notices and the line that names the author. */
const ADDED =
  /<current facts[^>]*>[\s\S]*?<\/current facts>|<notice from[^>]*>[\s\S]*?<\/notice>|^<message from=.*\/>$/gm;
/** Starts the user message in which turnlog sends the files that tool calls have attached. */
const FILES_OF_RESULTS = "(These files are the output of the tool calls above.";
const ATTACHED = /(?:^|\s)\[Attached[:,] /;
const JOB_ENDED = /^\[The background call .* has ended\..*\]\n(.*)$/gm;

export function replyTo(given: ChatMessage[]): DemoReply {
  // Skip user messages that hold only facts. turnlog sends one when it cannot add the facts to an existing message.
  const messages = given.filter((message) => message.role !== "user" || textOf(message) !== "" || hasFile(message));
  const last = messages.at(-1);
  if (last?.role === "tool" || textOf(last).startsWith(FILES_OF_RESULTS)) return textReply(describeResults(messages));

  const [written = ""] = textOf(last).split(ATTACHED, 1);
  const outcomes = [...written.matchAll(JOB_ENDED)].map(([, outcome = ""]) => outcome);
  const text = written.replace(JOB_ENDED, "").trim();
  const intents = understand(text);
  if (last && hasFile(last) && !intents) return textReply(describeFiles(last));
  if (text === "" && outcomes.length > 0) return textReply(outcomes);
  if (text === "(Continue.)") return textReply(["It takes a real model to go on from here."]);
  const reminder = /^Reminder: (.*)/s.exec(text)?.[1];
  if (reminder) return textReply([...outcomes, `Here is your reminder: **${reminder}**`]);
  if (!intents) {
    const isGreeting = /^(hello|hi|hey|help)\W*$/i.test(text);
    return { text: [...outcomes, isGreeting ? HELP : `I did not understand that. ${HELP}`].join("\n\n"), calls: [] };
  }
  const words = [...outcomes, ...intents.filter((intent) => typeof intent === "string")];
  const calls = intents.filter((intent) => typeof intent !== "string");
  if (calls.length === 0) return textReply(words);
  const reasoning = `The message matches the rule for ${calls.map(({ name }) => name).join(" and ")}.`;
  return { reasoning, text: words.join("\n\n"), calls };
}

function textReply(paragraphs: string[]): DemoReply {
  return { text: [...paragraphs, LABEL].join("\n\n"), calls: [] };
}

function textOf(message: ChatMessage | undefined): string {
  const content = message?.content ?? "";
  const text = typeof content === "string" ? content : content.map(({ text = "" }) => text).join(" ");
  return text.replace(ADDED, "").trim();
}

function hasFile(message: ChatMessage): boolean {
  return hasBinaryFile(message) || ATTACHED.test(textOf(message));
}

function hasBinaryFile({ content }: ChatMessage): boolean {
  return Array.isArray(content) && content.some(({ text }) => text === undefined);
}

/** Quotes the start of each file that arrived as text, which shows what a real model would read. */
function describeFiles(message: ChatMessage): string[] {
  const files = textOf(message).split("[Attached: ").slice(1);
  const quotes = files.map((file) => {
    const lines = file
      .replace("]\n", "\n")
      .split(/[\r\n]/)
      .filter(Boolean);
    // An indented block is code in Markdown, whatever the file's name and text hold.
    const quoted = lines.slice(0, 1 + QUOTED_LINES).map((line) => `    ${line.slice(0, QUOTED_CHARS)}`);
    return `This is the name of your file, and the start of what I was given:\n\n${quoted.join("\n")}`;
  });
  const isAllQuoted = quotes.length > 0 && !hasBinaryFile(message);
  if (!isAllQuoted) return [...quotes, "Your file has arrived, but it takes a real model to read it."];
  return [...quotes, "If it is a table, say `Summarize the file`, and I will write a script that reads all of it."];
}

function describeResults(messages: ChatMessage[]): string[] {
  const calls = messages.findLast(({ tool_calls }) => tool_calls)?.tool_calls ?? [];
  return calls.map(({ id, function: call }) => {
    const result = textOf(messages.findLast(({ tool_call_id }) => tool_call_id === id));
    if (result.startsWith("Error: ")) return result.replace("Error:", "That did not go through.");
    if (call.name === "run_script") return describeScriptResult(result);
    const sentences: Record<string, string> = {
      calculate: `\`${JSON.parse(call.arguments).expression}\` is **${result}**.`,
      current_time: `It is ${result}.`,
      save_note: "I have saved that note.",
      clear_notes: "Your notes are cleared.",
      set_reminder: "The reminder is set.",
      plan_reminder: "The reminder is set.",
      start_timer: "The timer is running. You can go on meanwhile.",
      ask_helper: `The helper says: ${result.replace(LABEL, "").trim()}`,
    };
    return sentences[call.name] ?? result;
  });
}
