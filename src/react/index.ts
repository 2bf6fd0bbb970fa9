"use client";

// React hooks. They need `react` alone: the AI SDK's `useChat` is the caller's to bring.
export { type Conversation, useConversation } from "./conversation.ts";
export { useFileUrl } from "./file-url.ts";
export { type TurnlogChat, useTurnlogChat } from "./live-chat.ts";
export { type TurnlogTransport, turnlogTransport } from "./transport.ts";
export type { TransportOptions } from "./ui-session.ts";
