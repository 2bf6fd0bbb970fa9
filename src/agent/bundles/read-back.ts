import * as z from "zod";
import { cutToChars, cutWithMark, everyMatchOf } from "../../common/text.ts";
import type { Context } from "../../kernel/definition/context.ts";
import { type Tool, ToolError, tool } from "../../kernel/definition/tool.ts";
import { type Attachment, attachmentsOf, isStored } from "../../kernel/events/values.ts";
import type { Bundle } from "../agent.ts";
import { textOf } from "./file-text.ts";

const MAX_READ_CHARS = 20_000;
/** One read takes about a tenth of the model's context, so its result is not cut, and survives the next pruning. */
const CHARS_PER_BUDGET_TOKEN = 0.3;
const MAX_HITS = 20;
const AROUND_HIT_CHARS = 100;
/** How much text one search looks through, from the newest back. */
const MAX_SEARCHED_CHARS = 64 * 1024 * 1024;
const MAX_SAME_READS = 2;
const OWN_TOOL_NAMES = ["search_back", "read_back"];

/** A result or a file of the conversation. */
interface Item {
  id: string;
  title: string;
  file?: Attachment;
  /** Resolves to undefined for a file that is not text. */
  text(): Promise<string | undefined>;
}

function* itemsOf(context: Context, fromSeq?: number): Generator<Item> {
  for (const { seq, message } of context.history(fromSeq)) {
    if (message.role === "tool" && OWN_TOOL_NAMES.includes(message.name)) continue;
    if (message.role === "tool")
      yield { id: `${seq}`, title: `result of ${message.name}`, text: async () => message.content };
    for (const [index, file] of attachmentsOf(message).entries()) {
      const text = (): Promise<string | undefined> => textOf(context, file);
      if (isStored(file) && file.forModel !== false)
        yield { id: `${seq}.${index + 1}`, title: `file ${JSON.stringify(file.name ?? file.mediaType)}`, file, text };
    }
  }
}

const maxResultChars = ({ budget }: Context): number =>
  Math.min(MAX_READ_CHARS, Math.ceil(budget * CHARS_PER_BUDGET_TOKEN));

function tools(): Tool[] {
  const search = tool({
    name: "search_back",
    description:
      "Search the earlier tool results and files of this conversation, also those that were cut or removed to save space. Gives ids and offsets for read_back. With no query, lists them.",
    readOnly: true,
    schema: z.object({
      query: z.string().max(200).optional().describe("Exact text, in any case"),
      id: z.string().optional().describe("Only this one"),
    }),
    async handler({ query, id }, context) {
      const pattern = query ? everyMatchOf(query, "iu") : undefined;
      const lines: string[] = [];
      let chars = 0;
      for (const item of id === undefined ? itemsOf(context) : [find(context, id)]) {
        const text = await item.text();
        const head = `id ${item.id}: ${item.title}${text === undefined ? "" : `, ${text.length} characters`}`;
        if (!pattern) lines.push(`${head}: ${JSON.stringify(cutToChars(text ?? "", AROUND_HIT_CHARS))}`);
        for (const { index } of (pattern && text?.matchAll(pattern)) || []) {
          const around = text?.slice(
            Math.max(0, index - AROUND_HIT_CHARS),
            index + AROUND_HIT_CHARS + (query?.length ?? 0),
          );
          if (lines.push(`${head}, at offset ${index}: ${JSON.stringify(around)}`) >= MAX_HITS) break;
        }
        chars += text?.length ?? 0;
        if (lines.length >= MAX_HITS || chars > MAX_SEARCHED_CHARS) {
          lines.unshift("These are the newest, and there may be more.");
          break;
        }
      }
      return cutWithMark(lines.join("\n") || "Nothing was found.", maxResultChars(context));
    },
  });
  const read = tool({
    name: "read_back",
    description:
      "Read part of an earlier tool result or file, or see an earlier image again, by its id from search_back.",
    readOnly: true,
    schema: z.object({ id: z.string(), offset: z.int().min(0).default(0), length: z.int().min(1).optional() }),
    async handler({ id, offset, length = Infinity }, context) {
      const item = find(context, id);
      const head = `[id ${id} from ${offset}`;
      if (timesRead(context, head) >= MAX_SAME_READS)
        throw new ToolError(
          "You have read this twice in this turn, and it cannot all stay in view. Answer with what you have.",
        );
      const text = await item.text();
      if (text === undefined && item.file) await context.attach(item.file);
      const part = text?.slice(offset, offset + Math.min(length, maxResultChars(context))) ?? "The file is attached.";
      return `${head}${text === undefined ? " " : ` to ${offset + part.length} of ${text.length}`}]\n${part}`;
    },
  });
  return [search, read];
}

function find(context: Context, id: string): Item {
  const seq = Number.parseInt(id, 10);
  for (const item of seq > 0 ? itemsOf(context, seq) : []) {
    if (item.id === id) return item;
    if (Number.parseInt(item.id, 10) < seq) break;
  }
  throw new ToolError("Nothing has that id. Use one from search_back.");
}

function timesRead(context: Context, head: string): number {
  let times = 0;
  for (const { message } of context.history()) {
    if (message.role === "user") break;
    if (message.role === "tool" && message.name === "read_back" && message.content.startsWith(`${head} `)) times++;
  }
  return times;
}

/** The tools are built once, on first use, because compiling their schemas takes time. */
let shared: Tool[] | undefined;

/**
 * Gives the model tools with which it searches and reads results and files that were cut or pruned.
 *
 * @example
 * agent.use(readBack());
 */
export function readBack(): Bundle {
  const made = shared ?? tools();
  shared = made;
  return (agent) => agent.addTools(made);
}
