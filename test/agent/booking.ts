import * as z from "zod";
import { store, tool } from "../../src/index.ts";
import { internalsOf } from "../../src/kernel/calls/internals.ts";

/** The tools that wrote format-2-nested.json. Each nested call that runs is added to `ran`. */
export function bookingTools(ran: string[]) {
  const define = (name: string, options: object) =>
    tool({ name, description: "", handler: (params) => ran.push(name) && params, ...options });
  const pay = define("pay", { needsApproval: true, editable: true });
  const book = define("book", {
    idempotent: true,
    async handler(_, context) {
      const reference = await internalsOf(context).record("reference", () => crypto.randomUUID());
      await context.call("seats", { flight: 7 });
      const seat = await context.ask({ message: "Which seat?", schema: z.string() });
      return context.call(pay, { seat, reference });
    },
  });
  return [book, define("seats", { readOnly: true })];
}

export const notes = store({ name: "notes", initial: [] });

/** The tools that wrote format-3-rerun.json. A deploy raised `count` from 2 to 3 between the handler's two payments. */
export function notingTools(count: number) {
  const pay = tool({ name: "pay", description: "", needsApproval: true, handler: () => "paid" });
  const note = tool({
    name: "note",
    description: "",
    idempotent: true,
    async handler(_, { getStore, call }) {
      for (let at = 0; at < count; at++) getStore(notes).update((ids) => [...ids, crypto.randomUUID()]);
      return [await call(pay), await call(pay)];
    },
  });
  return [note, pay];
}
