import { agentTool, store, type Tool, ToolError, tool } from "turnlog";
import * as z from "zod";
import { evaluate } from "./arithmetic.ts";

const MAX_NOTES = 50;
const YEAR_SECONDS = 365 * 24 * 60 * 60;
const UNIT_SECONDS = { seconds: 1, minutes: 60, hours: 3_600 };

export const notes = store({
  name: "notes",
  schema: z.array(z.string()).max(MAX_NOTES),
  initial: [],
  public: true,
  rewind: true,
});

const calculate = tool({
  name: "calculate",
  description: "Work out an arithmetic expression with + - * / % ^ and parentheses.",
  readOnly: true,
  schema: z.object({ expression: z.string().max(500) }),
  handler: ({ expression }) => evaluate(expression),
});

const currentTime = tool({
  name: "current_time",
  description: "The date and time now.",
  readOnly: true,
  schema: z.object({ timeZone: z.string().default("UTC").describe("An IANA name, such as Europe/Lisbon") }),
  handler({ timeZone }) {
    try {
      return new Date().toLocaleString("en-GB", { timeZone, dateStyle: "full", timeStyle: "long" });
    } catch {
      throw new ToolError(`"${timeZone}" is not an IANA time zone, such as Europe/Lisbon.`);
    }
  },
});

const saveNote = tool({
  name: "save_note",
  description: "Keep a short note for the rest of this conversation.",
  // The tool's only effect is a store write, which is committed together with the result.
  idempotent: true,
  schema: z.object({ text: z.string().min(1).max(300) }),
  handler({ text }, context) {
    const saved = context.getStore(notes);
    if (saved.get().length >= MAX_NOTES) throw new ToolError(`There are already ${MAX_NOTES} notes. Clear them first.`);
    saved.update((all) => [...all, text]);
    return { notes: saved.get().length };
  },
});

const deleteNote = tool({
  name: "delete_note",
  description: "Delete the note that has this text. The user is asked to approve.",
  idempotent: true,
  needsApproval: true,
  schema: z.object({ text: z.string() }),
  handler({ text }, context) {
    const saved = context.getStore(notes);
    if (!saved.get().includes(text)) throw new ToolError("No note has that text.");
    saved.update((all) => all.filter((note) => note !== text));
    return { deleted: text };
  },
});

const clearNotes = tool({
  name: "clear_notes",
  description: "Delete all the notes. The user is asked to approve.",
  idempotent: true,
  needsApproval: true,
  handler(_, context) {
    const saved = context.getStore(notes);
    const deleted = saved.get().length;
    saved.set([]);
    return { deleted };
  },
});

const setReminder = tool({
  name: "set_reminder",
  description: "Have a reminder sent to this conversation later.",
  idempotent: true,
  schema: z.object({ text: z.string().min(1).max(300), inSeconds: z.number().min(1).max(YEAR_SECONDS) }),
  async handler({ text, inSeconds }, context) {
    // Otherwise a model could keep itself running, and spending money, with no user present.
    if (context.turn.message?.meta?.reminder) throw new ToolError("A reminder cannot set another reminder.");
    const at = Date.now() + inSeconds * 1_000;
    await context.schedule({ content: `Reminder: ${text}`, meta: { reminder: true }, at });
    return { at: new Date(at).toISOString() };
  },
});

const planReminder = tool({
  name: "plan_reminder",
  description: "Ask the user what to be reminded of and when, and set that reminder. Use it if the user said neither.",
  // The handler runs again from the top when the user has answered.
  idempotent: true,
  async handler(_, context) {
    const { text, amount, unit } = await context.ask({
      message: "What should I remind you of, and when?",
      schema: z.object({
        text: z.string().min(1).max(300).meta({ title: "Remind me to" }),
        amount: z.int().min(1).max(1_000).default(10).meta({ title: "In" }),
        unit: z.enum(["seconds", "minutes", "hours"]).default("seconds").meta({ title: "Unit" }),
      }),
    });
    return context.call(setReminder, { text, inSeconds: amount * UNIT_SECONDS[unit] });
  },
});

/** The name of the sub-agent. */
export const HELPER = "helper";

const askHelper = agentTool({
  name: "ask_helper",
  description: "Hand a task to a helper, which has a conversation of its own and can do sums and tell the time.",
  agent: HELPER,
});

export const helperTools: Tool[] = [calculate, currentTime];
export const tools: Tool[] = [...helperTools, saveNote, deleteNote, clearNotes, setReminder, planReminder, askHelper];
