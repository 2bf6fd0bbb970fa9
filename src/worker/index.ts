// The parts that need Cloudflare Workers.
export type { HttpLimits } from "../common/limits.ts";
export type { ConversationList, ListedConversation } from "../log/messages.ts";
export { type ConversationHandle, conversation } from "./conversation.ts";
export { createApp } from "./http/app.ts";
export { type JwtAuthOptions, jwtAuth } from "./http/jwt-auth.ts";
export type { AppContext, AppOptions, Auth } from "./http/options.ts";
export { tokenAuth } from "./http/token-auth.ts";
export { ConversationIndex, type IndexBinding } from "./object/conversation-index.ts";
export { ConversationObject } from "./object/conversation-object.ts";
export type { ConversationBinding } from "./stub.ts";
export type { ConversationInfo } from "./wire.ts";
