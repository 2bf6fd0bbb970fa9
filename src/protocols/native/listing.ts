// The routes that use the owner's index. They reach only conversations that the user could also reach by id.

import { sleep } from "../../common/async.ts";
import { ignoring, TurnlogError } from "../../common/error.ts";
import { DEFAULT_PAGE_ITEMS, MAX_ERASED } from "../../common/limits.ts";
import type { ConversationList, ListedConversation } from "../../kernel/log/messages.ts";
import { jsonResponse } from "../port.ts";
import { type Action, BEFORE, LIMIT, parameter } from "../route.ts";
import { bodyOf, checksOf, type NativeRequest, type NativeRoute } from "./ops.ts";
import { ListQuery } from "./schemas.ts";

/** How many times the index is read to fill one page when `authorize` hides some of the entries. */
const MAX_LIST_READS = 10;
const MAX_CONCURRENT = 20;
/** A conversation that is older than the index adds its entry a moment after it is written to. */
const ENTRY_WAITS_MS = [0, 50, 200, 750, 2_000];

export const LISTING_ROUTES: NativeRoute[] = [
  {
    method: "GET",
    path: "/chat",
    operationId: "list",
    summary: "List conversations",
    needsIndex: true,
    parameters: [
      LIMIT,
      BEFORE,
      parameter("order", "`updated` puts the latest activity first.", { schema: { enum: ["created", "updated"] } }),
      parameter("id", "Only this conversation."),
    ],
    json: "ConversationList",
    read: list,
  },
  {
    method: "PATCH",
    path: "/chat/:id",
    operationId: "rename",
    summary: "Rename",
    needsIndex: true,
    body: "RenameInput",
    json: "Conversation",
    read: rename,
  },
  {
    method: "DELETE",
    path: "/chat",
    operationId: "eraseAll",
    summary: "Erase the owner's conversations, as far as the user may",
    needsIndex: true,
    json: "ErasedAll",
    parameters: [BEFORE],
    read: eraseAll,
  },
];

/** Runs `work` for every item, a few at a time. A failure is thrown only after all the other items have run. */
async function mapInBatches<Item, Result>(items: Item[], work: (item: Item) => Promise<Result>): Promise<Result[]> {
  const outcomes: PromiseSettledResult<Result>[] = [];
  for (let start = 0; start < items.length; start += MAX_CONCURRENT)
    outcomes.push(...(await Promise.allSettled(items.slice(start, start + MAX_CONCURRENT).map(work))));
  return outcomes.map((outcome) => {
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  });
}

/** The entries that `authorize` lets the user read. */
export async function readable(
  { conversations }: NativeRequest,
  entries: ListedConversation[],
): Promise<ListedConversation[]> {
  const verdicts = await mapInBatches(entries, ({ id }) =>
    conversations.allows({ action: "read", conversationId: id }),
  );
  return entries.filter((_entry, index) => verdicts[index] !== false);
}

function list(request: NativeRequest): Action {
  const { limit = DEFAULT_PAGE_ITEMS, order, id, before } = request.query(ListQuery, "before", "order", "id");
  const one = async (conversationId: string): Promise<ConversationList> => {
    const entry = await request.conversations.entry(conversationId);
    return { conversations: await readable(request, entry ? [entry] : []) };
  };
  const many = async (): Promise<ConversationList> => {
    const shown: ConversationList = { conversations: [], before };
    for (let reads = 0; reads < MAX_LIST_READS; reads++) {
      const page = await request.conversations.list(limit - shown.conversations.length, shown.before, order);
      shown.conversations.push(...(await readable(request, page.conversations)));
      shown.before = page.before;
      if (page.before === undefined || shown.conversations.length === limit) break;
    }
    return shown;
  };
  return { needs: [{ action: "list" }], run: async () => jsonResponse(await (id === undefined ? many() : one(id))) };
}

/** Sets the title like `PUT /chat/:id/title`, and also makes sure that the index has the new title before replying. */
function rename(request: NativeRequest): Action {
  const id = request.param("id");
  const input = bodyOf(request, "setTitle");
  const run = async (): Promise<Response> => {
    let renamed = await request.conversations.rename(id, input.title);
    const settingTitle = request.remote().command({ verb: "setTitle", input, user: request.user });
    if (!(await settingTitle.catch(ignoring("not_found"))))
      throw new TurnlogError("not_found", "id: there is no such conversation.");
    for (const waitMs of ENTRY_WAITS_MS) {
      renamed ??= await sleep(waitMs).then(() => request.conversations.rename(id, input.title));
      if (renamed) return jsonResponse(renamed);
    }
    throw new TurnlogError("unavailable", "The conversation is not listed yet. Send the request again.");
  };
  return { ...checksOf(request, "setTitle", input), run };
}

function eraseAll(request: NativeRequest): Action {
  const { conversations, user } = request;
  const query = request.query(ListQuery, "before");
  const erase = async ({ id }: ListedConversation): Promise<boolean> => {
    const authorized = await conversations.allows({ action: "erase", conversationId: id });
    if (authorized === false) return false;
    const erasing = request.remote(id).command({ verb: "erase", input: { authorized }, user });
    return (await erasing.catch(ignoring("forbidden"))) !== undefined;
  };
  const run = async (): Promise<Response> => {
    const page = await conversations.list(MAX_ERASED, query.before);
    const erased = (await mapInBatches(page.conversations, erase)).filter(Boolean).length;
    // If some conversations were kept, the next request needs a cursor to skip them.
    const hasKept = erased < page.conversations.length || query.before !== undefined;
    return jsonResponse({ erased, more: page.before !== undefined, before: hasKept ? page.before : undefined });
  };
  return { needs: [{ action: "list" }], run };
}
