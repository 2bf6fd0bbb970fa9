// Logs as JSON Lines. The object writes a page at a time at the client's pace, and the Worker only passes bytes on.

import { sleep } from "../../common/async.ts";
import { describeCause, report } from "../../common/error.ts";
import { MAX_PAGE_ITEMS } from "../../common/limits.ts";
import type { ErrorInfo } from "../../events/values.ts";
import type { ConversationList } from "../../log/messages.ts";
import type { ConversationPort } from "../port.ts";
import { type Action, PRIVATE } from "../route.ts";
import { readable } from "./listing.ts";
import type { ExportOp, NativeRequest, NativeRoute } from "./ops.ts";

const HEADERS = {
  "Content-Type": "application/x-ndjson",
  "Cache-Control": "no-store, no-transform",
  "X-Content-Type-Options": "nosniff",
};
const HAS_CHILDREN = "Turnlog-Has-Children";
const LIST_PAGE = 100;
/** It is no JSON, so a program that reads a file which was saved all the same fails at it. */
const BROKEN = "\nERROR: the export broke off here, and is not whole. Ask for it again.\n";
/** Breaking a connection drops what is still on its way. */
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
    parameters: [PRIVATE],
    lines:
      "`{ conversation }` with an entry of the list or a sub-agent's `id` and `parent`, or one of its events, which has its `conversationId`",
    read: exportAll,
  },
];

export async function serveExport(conversation: ConversationPort, request: ExportOp): Promise<Response> {
  const { conversationId, parent } = request;
  const { state } = conversation;
  // A fork names the children of its source, and a child may not have begun.
  if (parent !== undefined && state.lineage?.parent !== parent) return new Response(null, { status: 204 });
  const query = { private: request.private, limit: MAX_PAGE_ITEMS };
  const first = await conversation.run("events", query, undefined);
  async function* pages(page = first): AsyncGenerator<string> {
    if (parent !== undefined) yield lineOf({ conversation: { id: conversationId, parent } });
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
    return response.ok ? joined(request, [response]) : response;
  };
  return { needs: request.needs("read"), isLimited: true, run };
}

function exportAll(request: NativeRequest): Action {
  const op: ExportOp = { op: "export", private: request.private };
  async function* family(conversationId: string, parent?: string): AsyncGenerator<Response> {
    const remote = request.remote(conversationId);
    const response = await remote.fetch({ ...op, conversationId, parent });
    yield response;
    if (!response.headers.has(HAS_CHILDREN)) return;
    const { children } = await remote.command({ verb: "children", input: {}, user: undefined });
    for (const child of children) yield* family(child, conversationId);
  }
  async function* parts(page: ConversationList): AsyncGenerator<Response> {
    for (;;) {
      for (const conversation of await readable(request, page.conversations)) {
        yield new Response(lineOf({ conversation }));
        yield* family(conversation.id);
      }
      if (page.before === undefined) return;
      page = await request.conversations.list(LIST_PAGE, page.before);
    }
  }
  const run = async (): Promise<Response> => joined(request, parts(await request.conversations.list(LIST_PAGE)));
  return { needs: [{ action: "list" }], isLimited: true, run };
}

/** One response of many. If a part fails, its last line says so and the connection is broken. */
function joined({ http }: NativeRequest, parts: Iterable<Response> | AsyncIterable<Response>): Response {
  const { readable: body, writable } = new IdentityTransformStream();
  const pipe = async (): Promise<void> => {
    for await (const part of parts) {
      if (!part.ok) throw new Error((await part.json<{ error: ErrorInfo }>()).error.message);
      await part.body?.pipeTo(writable, { preventClose: true, preventAbort: true });
    }
    await writable.close();
  };
  const breakOff = async (error: unknown): Promise<void> => {
    const writer = writable.getWriter();
    // This fails if it is the client that has gone.
    await writer.write(new TextEncoder().encode(BROKEN));
    report("export_failed", { path: http.path, cause: describeCause(error) });
    await sleep(BREAK_DELAY_MS);
    await writer.abort("The export broke off.");
  };
  pipe().catch((error: unknown) => breakOff(error).catch(() => {}));
  return new Response(body, { headers: HEADERS });
}
