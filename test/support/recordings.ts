import { readFileSync } from "node:fs";
import { join } from "node:path";

/** The folder of real providers' streams. They are other projects' test data, so they are kept outside this one. */
const RECORDINGS = process.env.RECORDINGS ?? "../shared/streams";

const read = (file: string) => readFileSync(join(RECORDINGS, file), "utf8");

interface Expected {
  content: string;
  reasoning?: string;
  toolCalls: { name: string; arguments: string }[];
  usage?: { inputTokens: number; outputTokens: number };
  error?: string;
}

/** What each file's responses come to. */
export const EXPECTED: Record<string, Expected[]> = JSON.parse(read("expected.json"));

/** The response bodies in a file. A file of bare chunks may hold several. */
export function bodiesOf(file: string): string[] {
  if (file.endsWith(".sse")) return [read(file)];
  const isChat = file.startsWith("chat-completions/");
  const bodies: string[] = [];
  let lastId;
  for (const line of read(file).split("\n").filter(Boolean)) {
    const { id, type } = JSON.parse(line);
    const startsAnother = EXPECTED[file]?.length > 1 && (isChat ? id !== lastId : type === "response.created");
    if (startsAnother || bodies.length === 0) bodies.push("");
    bodies[bodies.length - 1] += `data: ${line}\n\n`;
    lastId = id;
  }
  return isChat ? bodies.map((body) => `${body}data: [DONE]\n\n`) : bodies;
}
