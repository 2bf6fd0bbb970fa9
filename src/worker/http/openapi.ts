// The OpenAPI document. It is built when it is asked for, so it costs nothing at start-up.
import * as z from "zod";
import { MAX_PAGE_ITEMS } from "../../common/limits.ts";
import { jsonResponse } from "../wire.ts";
import { namedSchemas, type SchemaName } from "./openapi-schemas.ts";
import { type Route, route } from "./route.ts";

const PATH = "/openapi.json";

const TEXT = { type: "string" };
const PARAMETERS = {
  limit: ["query", "Items in a page.", { type: "integer", minimum: 1, maximum: MAX_PAGE_ITEMS }],
  before: ["query", "The `before` of the previous page.", TEXT],
  after: ["query", "The cursor to go on from.", TEXT],
  turn: ["query", "Only this turn.", TEXT],
  private: ["query", "Adds private events and fields. Admins only.", { enum: ["1", "true"] }],
  "Last-Event-ID": ["header", "As `after`, which it overrides.", TEXT],
  Prefer: ["header", "`respond-async` gives 202 at once.", TEXT],
} as const;

interface Reply {
  body?: SchemaName;
  parameters?: (keyof typeof PARAMETERS)[];
  /** The JSON of a 200, and of a 202. */
  json?: SchemaName;
  accepted?: SchemaName;
  /** What each frame of a 200 stream holds. */
  stream?: string;
  /** When the reply is 204. */
  empty?: string;
}

function operations(): Record<string, [id: string, summary: string, Reply]> {
  const events = "an AgentEvent, with its cursor as `id`";
  const chunks = "a chunk of the AI SDK's UI message stream";
  const turn = (body: SchemaName): Reply => ({
    body,
    parameters: ["Prefer", "Last-Event-ID", "after", "private"],
    json: "TurnResult",
    accepted: "Receipt",
    stream: events,
  });
  return {
    "POST /chat": ["start", "Run a turn in a new conversation, named in Location", turn("MessageInput")],
    "GET /chat": ["list", "List conversations", { parameters: ["limit", "before"], json: "ConversationList" }],
    "DELETE /chat": ["eraseAll", "Erase the owner's conversations", { json: "ErasedAll" }],
    "POST /chat/:id": ["send", "Run a turn", turn("MessageInput")],
    "GET /chat/:id": [
      "getState",
      "Read the state and the newest messages",
      { parameters: ["limit", "before", "private"], json: "ConversationState" },
    ],
    "PATCH /chat/:id": ["rename", "Rename", { body: "RenameInput", json: "Conversation" }],
    "DELETE /chat/:id": ["erase", "Erase", { json: "Erased" }],
    "POST /chat/:id/step": ["step", "Go on with no new message", turn("StepInput")],
    "POST /chat/:id/regenerate": ["regenerate", "Answer again, or edit", turn("RegenerateInput")],
    "POST /chat/:id/calls/:toolCallId": ["answer", "Answer a waiting call", turn("AnswerInput")],
    "POST /chat/:id/cancel": ["cancel", "Cancel", { body: "CancelInput", json: "Cancelled" }],
    "GET /chat/:id/events": [
      "getEvents",
      "Follow the log, or read a page of it",
      {
        parameters: ["after", "Last-Event-ID", "turn", "limit", "private"],
        json: "EventPage",
        stream: events,
        empty: "The cursor is past the end of `turn`.",
      },
    ],
    "POST /chat/:id/events": ["sendEvent", "Steer, notify or cancel", { body: "ExternalInput", accepted: "Accepted" }],
    "GET /chat/:id/stores/:name": ["getStore", "Read a store", { json: "Value" }],
    "PUT /chat/:id/stores/:name": ["setStore", "Write a store (admins only)", { body: "Value", json: "Value" }],
    "POST /ai-sdk": ["aiSdkSend", "Run a turn for useChat", { body: "AiSdkInput", stream: chunks }],
    "GET /ai-sdk/:id": ["aiSdkHistory", "Read UIMessages", { parameters: ["limit", "before"], json: "UiHistory" }],
    "GET /ai-sdk/:id/stream": [
      "aiSdkResume",
      "Replay and follow the newest reply",
      { parameters: ["after"], stream: chunks, empty: "There is nothing to resume." },
    ],
    "POST /ai-sdk/:id/stop": ["aiSdkStop", "Cancel one reply", { body: "StopInput", json: "Cancelled" }],
    "POST /ag-ui": ["agUiRun", "Run a turn for an AG-UI client", { body: "AgUiInput", stream: "an AG-UI event" }],
    [`GET ${PATH}`]: ["getOpenApi", "This document", { json: "Value" }],
  };
}

const refTo = (name: string): string => `#/components/schemas/${name}`;
const jsonOf = (name: SchemaName | undefined): object | undefined =>
  name && { "application/json": { schema: { $ref: refTo(name) } } };

function documentAt(serverUrl: string, hasIndex: boolean): object {
  const named = namedSchemas();
  const registry = z.registry<{ id: string }>();
  for (const [id, schema] of Object.entries(named)) registry.add(schema, { id });
  // As inputs, objects stay open to new fields unless they are strict.
  const { schemas } = z.toJSONSchema(registry, { uri: refTo, io: "input", unrepresentable: "any" });
  for (const schema of Object.values(schemas)) Object.assign(schema, { $id: undefined, $schema: undefined });

  const paths: Record<string, object> = {};
  for (const [key, [operationId, summary, reply]] of Object.entries(operations())) {
    if (!hasIndex && ["list", "eraseAll", "rename"].includes(operationId)) continue;
    const [method = "", pattern = ""] = key.split(" ");
    const { body, parameters = [], json, accepted, stream, empty } = reply;
    const frames = stream && {
      "text/event-stream": { schema: { ...TEXT, description: `Each \`data\` is ${stream}.` } },
    };
    const description = json && stream ? "A stream, or JSON if Accept names only that." : "OK";
    const operation = {
      operationId,
      summary,
      parameters: [
        ...[...pattern.matchAll(/:(\w+)/g)].map(([, name]) => ({ name, in: "path", required: true, schema: TEXT })),
        ...parameters.map((name) => {
          const [place, description, schema] = PARAMETERS[name];
          return { name, in: place, description, schema };
        }),
      ],
      requestBody: body && { required: body === "Value" || !named[body].safeParse({}).success, content: jsonOf(body) },
      responses: {
        200: (json || stream) && { description, content: { ...frames, ...jsonOf(json) } },
        202: accepted && { description: "Stored.", content: jsonOf(accepted) },
        204: empty && { description: empty },
        default: { description: "Refused or failed.", content: jsonOf("Error") },
      },
    };
    const path = pattern.replace(/:(\w+)/g, "{$1}");
    paths[path] = { ...paths[path], [method.toLowerCase()]: operation };
  }

  const securitySchemes = {
    bearer: { type: "http", scheme: "bearer", description: "Or whatever else the app's `auth` reads." },
    user: { type: "apiKey", in: "header", name: "X-User-Id", description: "The owner, with `tokenAuth`." },
  };
  return {
    openapi: "3.1.0",
    info: { title: "turnlog", version: "1" },
    servers: [{ url: serverUrl }],
    security: [{ bearer: [] }, { bearer: [], user: [] }],
    paths,
    components: { schemas, securitySchemes },
  };
}

/** The server's address is the request's own, less this route, so it is right wherever the app is mounted. */
export const OPENAPI_ROUTE: Route = route("GET", PATH, async ({ c, options }) => {
  const { pathname } = new URL(c.req.url);
  return jsonResponse(documentAt(pathname.slice(0, pathname.lastIndexOf("/")) || "/", options.index !== undefined));
});
