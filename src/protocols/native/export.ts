// Exports logs as JSON Lines. The object writes one page at a time at the client's pace, and the Worker only forwards
// bytes.

import { sleep } from "../../common/async.ts";
import { describeCause, report } from "../../common/error.ts";
import { MAX_PAGE_ITEMS } from "../../common/limits.ts";
import { copyStream } from "../../common/streams.ts";
import type { ErrorInfo } from "../../kernel/events/values.ts";
import type { ListedConversation } from "../../kernel/log/messages.ts";
import type { ConversationPort } from "../port.ts";
import { type Action, type IndexPage, LIMIT, PRIVATE, parameter } from "../route.ts";
import { readable } from "./listing.ts";
import type { ExportOp, NativeRequest, NativeRoute } from "./ops.ts";
import { ExportQuery } from "./schemas.ts";

const HEADERS = {
  "Content-Type": "application/x-ndjson",
  "Cache-Control": "no-store, no-transform",
  "X-Content-Type-Options": "nosniff",
};
const HAS_CHILDREN = "Turnlog-Has-Children";
const LIST_PAGE = 100;
/** This line is not JSON, so a program that reads a saved, incomplete export fails when it gets here. */
const ERROR_LINE = "\nERROR: the export broke off here, and is not whole.";
/** Breaking a connection drops the bytes that are still in transit, so the error line gets this long to arrive. */
const BREAK_DELAY_MS = 1_000;

export const EXPORT_ROUTES: NativeRoute[] = [
  {
    method: "GET",
    path: "/chat/:id/export",
    operationId: "export",
    summary: "Stream the whole log",
    parameters: [PRIVATE],
    lines: "an AgentEvent",
    read: exportOne,
  },
  {
    method: "GET",
    path: "/export",
    operationId: "exportAll",
    summary: "Stream the logs of all the owner's conversations that the user may read",
    needsIndex: true,
    parameters: [PRIVATE, LIMIT, parameter("from", "Continues an export from the line that has this `cursor`.")],
    lines:
      "`{ conversation, cursor? }` with an entry of the list or a sub-agent's `id` and `parent`, or one of its events, which has its `conversationId`. With `limit`, the last line is `{ more, cursor? }`",
    read: exportAll,
  },
];

export async function serveExport(conversation: ConversationPort, request: ExportOp): Promise<Response> {
  const { conversationId, parent, cursor } = request;
  const { state } = conversation;
  // Skip a child that is not this parent's: a fork's log names its source's children, and a child may not have started
  // yet.
  if (parent !== undefined && state.lineage?.parent !== parent) return new Response(null, { status: 204 });
  const query = { private: request.private, limit: MAX_PAGE_ITEMS };
  const first = await conversation.run("events", query, undefined);
  async function* pages(page = first): AsyncGenerator<string> {
    if (parent !== undefined) yield lineOf({ conversation: { id: conversationId, parent }, cursor });
    for (;;) {
      if (page.events.length > 0) yield page.events.map((event) => lineOf({ conversationId, ...event })).join("");
      if (!page.more) return;
      conversation.assertOpen();
      page = await conversation.run("events", { ...query, after: page.cursor }, undefined);
    }
  }
  return conversation.respond(pages(), state.hasChildren ? { ...HEADERS, [HAS_CHILDREN]: "1" } : HEADERS);
}

function lineOf(value: object): string {
  return `${JSON.stringify(value)}\n`;
}

function exportOne(request: NativeRequest): Action {
  const op: ExportOp = { op: "export", private: request.private };
  const run = async (): Promise<Response> => {
    const response = await request.remote().fetch(op);
    return response.ok ? concatenate(request, [response], "Ask for it again.") : response;
  };
  return { needs: request.needs("read"), isLimited: true, run };
}

/**
 * A listed conversation, or one of its direct sub-agents with their descendants. An export can be continued at any
 * section.
 */
interface Section {
  /** The conversation's position in the list and, for a sub-agent, its number after a dot. */
  cursor: string;
  parts: AsyncIterable<Response> | Response[];
}

function exportAll(request: NativeRequest): Action {
  const { limit, from } = request.query(ExportQuery, "from");
  const [fromPosition, fromChild = 0] = from?.split(".").map(Number) ?? [];
  const op: ExportOp = { op: "export", private: request.private };

  async function childrenOf(id: string): Promise<string[]> {
    return (await request.remote(id).command({ verb: "children", input: {}, user: undefined })).children;
  }
  /** Yields a conversation's log, and returns whether the conversation has sub-agents. */
  async function* logOf(
    conversationId: string,
    child?: Pick<ExportOp, "parent" | "cursor">,
  ): AsyncGenerator<Response, boolean> {
    const response = await request.remote(conversationId).fetch({ ...op, conversationId, ...child });
    yield response;
    return response.headers.has(HAS_CHILDREN);
  }
  async function* logsOfSubtree(id: string, parent: string, cursor?: string): AsyncGenerator<Response> {
    if (yield* logOf(id, { parent, cursor })) for (const child of await childrenOf(id)) yield* logsOfSubtree(child, id);
  }
  /** Each section's parts must be read before the next section is asked for. */
  async function* sectionsOf(conversation: ListedConversation, position: number): AsyncGenerator<Section> {
    const { id } = conversation;
    const firstChild = position === fromPosition ? fromChild : 0;
    let hasChildren = firstChild > 0;
    async function* own(): AsyncGenerator<Response> {
      yield new Response(lineOf({ conversation, cursor: `${position}` }));
      hasChildren = yield* logOf(id);
    }
    if (firstChild === 0) yield { cursor: `${position}`, parts: own() };
    for (const [index, child] of (hasChildren ? await childrenOf(id) : []).entries()) {
      const cursor = `${position}.${index + 1}`;
      if (index + 1 >= firstChild) yield { cursor, parts: logsOfSubtree(child, id, cursor) };
    }
  }
  async function* sections(page: IndexPage): AsyncGenerator<Section> {
    for (;;) {
      const allowed = new Set(await readable(request, page.conversations));
      for (const [index, conversation] of page.conversations.entries()) {
        const position = page.positions[index] ?? 0;
        // A conversation that the user may not read also counts towards `limit`, because `authorize` may cost a
        // subrequest.
        if (allowed.has(conversation)) yield* sectionsOf(conversation, position);
        else yield { cursor: `${position}`, parts: [] };
      }
      if (page.before === undefined) return;
      page = await request.conversations.list(LIST_PAGE, page.before);
    }
  }
  async function* parts(first: IndexPage): AsyncGenerator<Response> {
    let count = 0;
    for await (const section of sections(first)) {
      if (count++ === limit) return yield new Response(lineOf({ more: true, cursor: section.cursor }));
      yield* section.parts;
    }
    if (limit !== undefined) yield new Response(lineOf({ more: false }));
  }
  const run = async (): Promise<Response> => {
    const before = fromPosition === undefined ? undefined : `${fromPosition + 1}`;
    const advice = "Drop all from the last line that has a `cursor`, and ask again with that as `from`.";
    return concatenate(request, parts(await request.conversations.list(LIST_PAGE, before)), advice);
  };
  return { needs: [{ action: "list" }], isLimited: true, run };
}

/**
 * Concatenates responses into one. If a part fails or the credentials expire, the last line says so and the connection
 * is broken.
 */
function concatenate(
  { http, expiry }: NativeRequest,
  parts: Iterable<Response> | AsyncIterable<Response>,
  advice: string,
): Response {
  const { readable: body, writable } = new IdentityTransformStream();
  const pipe = async (): Promise<void> => {
    for await (const part of parts) {
      if (!part.ok) throw new Error((await part.json<{ error: ErrorInfo }>()).error.message);
      if (part.body) await copyStream(part.body, writable, expiry);
    }
    await writable.close();
  };
  const abortWithError = async (error: unknown): Promise<void> => {
    const writer = writable.getWriter();
    // This write fails if the client has disconnected, and then there is nothing to report.
    await writer.write(new TextEncoder().encode(`${ERROR_LINE} ${advice}\n`));
    report("export_failed", { path: http.path, cause: describeCause(error) });
    await sleep(BREAK_DELAY_MS);
    await writer.abort("The export broke off.");
  };
  pipe().catch((error: unknown) => abortWithError(error).catch(() => {}));
  return new Response(body, { headers: HEADERS });
}
