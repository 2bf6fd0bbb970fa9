// turnlog's own wire format: commands as JSON, and a cursor and an event in each frame.
import type { AgentEvent } from "../../kernel/events/schema.ts";
import { parseCursor } from "../../kernel/log/feed.ts";
import { type ConversationPort, type Encoder, jsonResponse } from "../port.ts";
import type { Protocol } from "../route.ts";
import { EXPORT_ROUTES, serveExport } from "./export.ts";
import { FILE_ROUTES, serveFile } from "./files.ts";
import { LISTING_ROUTES } from "./listing.ts";
import { MANAGING_ROUTES } from "./managing.ts";
import type { NativeOp } from "./ops.ts";
import { READING_ROUTES } from "./reading.ts";
import { REDACTION_ROUTE, type RedactionSchema, redactionSchemas } from "./redaction.ts";
import { type NativeSchema, nativeSchemas } from "./schemas.ts";
import { TURN_ROUTES } from "./turns.ts";

export const native: Protocol<NativeOp, NativeSchema | RedactionSchema> = {
  routes: [
    TURN_ROUTES,
    READING_ROUTES,
    MANAGING_ROUTES,
    REDACTION_ROUTE,
    FILE_ROUTES,
    LISTING_ROUTES,
    EXPORT_ROUTES,
  ].flat(),
  schemas: () => ({ ...nativeSchemas(), ...redactionSchemas() }),
  ops: ["command", "turn", "follow", "file", "export", "root"],
  async serve(conversation, request) {
    switch (request.op) {
      case "command": {
        const { verb, input, user } = request;
        if (verb === "result" && "turn" in input && input.turn !== undefined)
          return conversation.result(input.turn, request);
        return jsonResponse(await conversation.run(verb, input, user));
      }
      case "turn":
        return serveTurn(conversation, request);
      case "file":
        return serveFile(conversation, request);
      case "export":
        return serveExport(conversation, request);
      case "root":
        return jsonResponse({ root: conversation.state.lineage?.root });
      case "follow":
        await conversation.catchUp();
        await conversation.durable();
        return conversation.follow({ ...request, encoder: nativeEncoder(conversation, request.private) });
    }
  },
};

async function serveTurn(
  conversation: ConversationPort,
  request: Extract<NativeOp, { op: "turn" }>,
): Promise<Response> {
  const { verb, input, user, reply, after, limits, mayPark, mustPark } = request;
  if (reply === "receipt") return jsonResponse(await conversation.run(verb, input, user), 202);
  // A bad cursor is refused before anything is stored.
  if (after !== undefined) parseCursor(after, conversation.state, "Last-Event-ID");
  return conversation.asSender(limits, async () => {
    const receipt = await conversation.run(verb, input, user);
    if (receipt.pendingCalls || receipt.startedNoTurn) return jsonResponse(receipt, 202);
    if (reply === "result") return conversation.result(receipt.turn, { mayPark, mustPark, user });
    return { turn: receipt.turn, encoder: nativeEncoder(conversation, request.private), after, limits, mayPark };
  });
}

/** Followers that keep up are handed the same objects, so an event is serialized once for all of them. */
const publicTexts = new WeakMap<AgentEvent, string>();
const privateTexts = new WeakMap<AgentEvent, string>();

export function nativeEncoder(
  conversation: Pick<ConversationPort, "publicEvent" | "linked">,
  withPrivate = false,
): Encoder {
  const texts = withPrivate ? privateTexts : publicTexts;
  return {
    frame({ event: stored, cursor }) {
      // Followers may have come by different paths, so an event with files to link is made anew for each.
      const desc = conversation.linked(stored.desc);
      const event = desc === stored.desc ? stored : { ...stored, desc };
      // JSON has no raw line break, so no text can end its frame or start another.
      const text = texts.get(event) ?? JSON.stringify(withPrivate ? event : conversation.publicEvent(event)) ?? "";
      texts.set(event, text);
      return text && `id: ${cursor}\ndata: ${text}\n\n`;
    },
  };
}
