// The routes that need the owner's index.
import * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import { MAX_PAGE_ITEMS } from "../../common/limits.ts";
import type { IndexBinding } from "../object/conversation-index.ts";
import { checkBinding, withRetries } from "../stub.ts";
import { jsonResponse } from "../wire.ts";
import type { Call } from "./call.ts";
import { type Route, route } from "./route.ts";

const DEFAULT_PAGE = 50;
/** One request erases this many, which is well within a Worker's subrequests on any plan. */
const MAX_ERASED = 500;
const ERASED_AT_ONCE = 20;

const ListQuery = z.strictObject({
  limit: z.int().min(1).max(MAX_PAGE_ITEMS).optional(),
  before: z
    .string()
    .regex(/^\d{1,15}$/, "expected the `before` of the previous page")
    .optional(),
});

export const RenameInput = z.strictObject({
  title: z
    .string()
    .trim()
    .min(1)
    .max(200)
    .regex(/^\P{Cc}*$/u, "expected one line of text"),
});

function inIndex<Env extends object, T>(
  call: Call<Env>,
  ask: (index: ReturnType<IndexBinding["getByName"]>) => Promise<T>,
): Promise<T> {
  if (!call.options.index) throw new TurnlogError("not_found", "This route needs an index: give createApp an `index`.");
  const binding = checkBinding(call.options.index(call.c.env));
  return withRetries(() => ask(binding.getByName(call.owner)));
}

export const INDEX_ROUTES: Route[] = [
  route("GET", "/chat", async (call) => {
    const { limit = DEFAULT_PAGE, before } = call.query(ListQuery, "before");
    return jsonResponse(
      await inIndex(call, (index) => index.list(limit, before === undefined ? undefined : Number(before))),
    );
  }),

  route("PATCH", "/chat/:id", async (call) => {
    const id = call.param("id");
    const { title } = await call.body(RenameInput);
    const renamed = await inIndex(call, (index) => index.rename(id, title));
    if (!renamed) throw new TurnlogError("not_found", "id: there is no such conversation.");
    return jsonResponse(renamed);
  }),

  route("DELETE", "/chat", async (call) => {
    const { conversations, before } = await inIndex(call, (index) => index.list(MAX_ERASED));
    const failures: unknown[] = [];
    for (let start = 0; start < conversations.length; start += ERASED_AT_ONCE) {
      const batch = conversations.slice(start, start + ERASED_AT_ONCE);
      // One that cannot be erased must not keep the others.
      const erasures = batch.map(({ id }) => call.remote(id).command({ verb: "erase", input: {}, user: call.user }));
      for (const outcome of await Promise.allSettled(erasures))
        if (outcome.status === "rejected") failures.push(outcome.reason);
    }
    if (failures.length > 0) throw failures[0];
    return jsonResponse({ erased: conversations.length, more: before !== undefined });
  }),
];
