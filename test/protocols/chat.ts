// A stock `useChat`, without React.
import {
  AbstractChat,
  type ChatInit,
  type ChatState,
  DefaultChatTransport,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  type UIMessage,
  validateUIMessages,
} from "ai";
import { expect } from "vitest";
import { headers, until, type useServer } from "./support.ts";

/** The class behind `useChat`, with its state in a plain object. */
export class Chat extends AbstractChat<UIMessage> {}

export const plain = (value: unknown) => JSON.parse(JSON.stringify(value));
export const tools = (chat: Chat) => chat.lastMessage?.parts.filter(isToolUIPart) ?? [];
export const told = (message?: UIMessage) =>
  message?.parts.flatMap((part) =>
    part.type === "step-start"
      ? []
      : "text" in part
        ? part.text
        : "state" in part
          ? `${part.type} ${part.state}`
          : part.type,
  );
export const shows = (chat: Chat, ...parts: string[]) => until(() => expect(told(chat.lastMessage)).toEqual(parts));
export const approve = (chat: Chat, index = 0, approved = true, reason?: string) =>
  chat.addToolApprovalResponse({ id: tools(chat)[index].approval?.id ?? "", approved, reason });
export const user = (id: string, text: string) => ({ id, role: "user", parts: [{ type: "text", text }] });

export function chatsOf(server: ReturnType<typeof useServer>) {
  function open({ messages = [], after, ...init }: ChatInit<UIMessage> & { after?: string } = {}) {
    const state: ChatState<UIMessage> = {
      status: "ready",
      error: undefined,
      messages,
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
      snapshot: (thing) => structuredClone(thing),
    };
    const api = server.url("/ai-sdk");
    return new Chat({
      state,
      transport: new DefaultChatTransport({
        api,
        headers,
        prepareReconnectToStreamRequest: after
          ? ({ id }) => ({ api: `${api}/${id}/stream?after=${after}` })
          : undefined,
      }),
      sendAutomaticallyWhen: (options) =>
        lastAssistantMessageIsCompleteWithToolCalls(options) ||
        lastAssistantMessageIsCompleteWithApprovalResponses(options),
      ...init,
    });
  }

  const history = async (id: string, query = "") =>
    JSON.parse(await (await server.get(`/ai-sdk/${id}${query}`)).text());
  const stop = async (chat: Chat, messageId = chat.lastMessage?.id) =>
    (await server.post(`/ai-sdk/${chat.id}/stop`, { messageId })).json();

  /** The client has ended with these parts, and holds just what the server would give it after a reload. */
  async function settles(chat: Chat, ...parts: string[]) {
    await until(() => expect([chat.error, chat.status, told(chat.lastMessage)]).toEqual([undefined, "ready", parts]));
    const { messages } = await history(chat.id);
    expect(plain(chat.messages)).toEqual(messages);
    await validateUIMessages({ messages });
    await server.native(chat.id).log();
  }

  return { open, history, stop, settles };
}
