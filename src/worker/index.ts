// The parts that need Cloudflare Workers.
export type { HttpLimits } from "../common/limits.ts";
export type { ConversationList, ListedConversation } from "../log/messages.ts";
export type { Access } from "../protocols/route.ts";
export { createApp } from "./http/app.ts";
export type { AppContext, Auth, Authenticated } from "./http/auth.ts";
export { type JwtAuthOptions, jwtAuth, tokenAuth } from "./http/auth.ts";
export type { Authorize } from "./http/authorize.ts";
export type { AppOptions } from "./http/middleware.ts";
export { ConversationIndex, type IndexBinding } from "./object/conversation-index.ts";
export { ConversationObject } from "./object/conversation-object.ts";
export type { ConversationBinding } from "./remote.ts";
export { type ConversationHandle, conversation } from "./remote.ts";
export { type LedgerBinding, readSpend, type SpendCapOptions, spendCap } from "./spend/cap.ts";
export { type Spend, SpendLedger } from "./spend/ledger.ts";
export { type Placement, setPlacement } from "./stubs.ts";
export type { ConversationInfo } from "./wire.ts";
