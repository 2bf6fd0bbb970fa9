// The entry point for everything that needs Cloudflare Workers.
export type { HttpLimits } from "../common/limits.ts";
export { ConversationIndex, type IndexBinding } from "../hosts/cloudflare/object/conversation-index.ts";
export { ConversationObject } from "../hosts/cloudflare/object/conversation-object.ts";
export type { ConversationBinding } from "../hosts/cloudflare/remote.ts";
export { type ConversationHandle, conversation } from "../hosts/cloudflare/remote.ts";
export { type LedgerBinding, readSpend, type SpendCapOptions, spendCap } from "../hosts/cloudflare/spend/cap.ts";
export { type Spend, SpendLedger } from "../hosts/cloudflare/spend/ledger.ts";
export { type Placement, setPlacement } from "../hosts/cloudflare/stubs.ts";
export type { ConversationInfo } from "../hosts/cloudflare/wire.ts";
export type { ConversationList, ListedConversation } from "../kernel/log/messages.ts";
export type { Access } from "../protocols/route.ts";
export { createApp } from "./app.ts";
export type { AppContext, Auth, Authenticated } from "./auth.ts";
export { type JwtAuthOptions, jwtAuth, tokenAuth } from "./auth.ts";
export type { Authorize } from "./authorize.ts";
export { type ImageResizer, images } from "./images/index.ts";
export type { AppOptions } from "./middleware.ts";
