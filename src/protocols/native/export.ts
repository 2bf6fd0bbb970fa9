// Logs as JSON Lines. The object writes a page at a time at the client's pace, and the Worker only passes bytes on.

import { sleep } from "../../common/async.ts";
import { describeCause, report } from "../../common/error.ts";
import { MAX_PAGE_ITEMS } from "../../common/limits.ts";
import type { Transport } from "../../conversation/commands.ts";
import type { ErrorInfo } from "../../events/values.ts";
import type { ConversationList } from "../../log/messages.ts";
import type { EventPage } from "../../log/pages.ts";
import type { ConversationPort } from "../port.ts";
import { type Action, PRIVATE } from "../route.ts";
import { readable } from "./listing.ts";
import type { ExportOp, NativeRequest, NativeRoute } from "./ops.ts";

const HEADERS = {
  "Content-Type": "application/x-ndjson",
  "Cache-Control": "no-store, no-transform",
  "X-Content-Type-Options": "nosniff",
};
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
  const query = { private: request.private, limit: MAX_PAGE_ITEMS };
  /** With an `id`, every line has it, and the logs of the conversation's sub-agents follow. */
  async function* lines(run: Transport, first: EventPage, id: string | undefined): AsyncGenerator<string> {
    const children: string[] = [];
    for (let page = first; ; page = await run("events", { ...query, after: page.cursor }, undefined)) {
      if (page.events.length > 0) yield page.events.map((event) => lineOf({ conversationId: id, ...event })).join("");
      for (const { desc } of page.events)
        if (desc.type === "ToolCallSuspended" && desc.child) children.push(desc.child);
      if (!page.more) break;
      conversation.assertOpen();
    }
    for (const child of id === undefined ? [] : children) {
      const inChild = conversation.other(child);
      // A fork names the children of its source.
      if ((await inChild("state", { limit: 1 }, undefined)).parent !== id) continue;
      yield lineOf({ conversation: { id: child, parent: id } });
      yield* lines(inChild, await inChild("events", query, undefined), child);
    }
  }
  const first = await conversation.run("events", query, undefined);
  return conversation.respond(lines(conversation.run, first, request.conversationId), HEADERS);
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
  async function* parts(page: ConversationList): AsyncGenerator<Response> {
    for (;;) {
      for (const conversation of await readable(request, page.conversations)) {
        yield new Response(lineOf({ conversation }));
        yield request.remote(conversation.id).fetch({ ...op, conversationId: conversation.id });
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
