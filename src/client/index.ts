// The client, for browsers and any other runtime with `fetch`. It loads no framework and no zod.
export type { Json } from "../common/json.ts";
export { isStopping } from "../kernel/events/event.ts";
export type { AgentEvent, Desc, EventDesc, StoredEvent } from "../kernel/events/schema.ts";
export type { Attachment, ErrorInfo, ProviderCall, Source, ToolCall, Usage } from "../kernel/events/values.ts";
export type { PendingCall, RunningCall, SuspendedCall } from "../kernel/log/calls.ts";
export type {
  CallOutcome,
  ConversationList,
  Ending,
  ListedConversation,
  Message,
  Pruning,
  QueuedMessage,
  Removal,
  Retry,
  UnavailableServer,
  Withdrawn,
} from "../kernel/log/messages.ts";
export type { EventPage } from "../kernel/log/pages.ts";
export type { PastRequest } from "../kernel/log/requests.ts";
export type { Receipt } from "../kernel/log/result.ts";
export type { Status } from "../kernel/log/state.ts";
export { type CallEntry, type CallSources, type CallState, callOf, callsOf } from "./calls.ts";
export type { Answer, Chat, OutgoingMessage, TurnOptions, UploadOptions } from "./chat.ts";
export { type Client, type ClientUser, createClient } from "./client.ts";
export { createFileUrl } from "./file-url.ts";
export { ClientError, type ClientOptions, createId } from "./http.ts";
export {
  type Activity,
  type Connection,
  type HistoryEntry,
  hasMessage,
  historyOf,
  type Reply,
  type SendingMessage,
  type View,
} from "./view.ts";
