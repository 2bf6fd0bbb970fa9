"use client";

// React hooks. They depend only on `react`: the caller imports the AI SDK's `useChat`.
export { type Conversation, useConversation } from "./conversation.ts";
export { useFileUrl } from "./file-url.ts";
export { type TurnlogChat, useTurnlogChat } from "./live-chat.ts";
export { type TurnlogTransport, turnlogTransport } from "./transport.ts";
export type { TransportOptions } from "./ui-session.ts";
