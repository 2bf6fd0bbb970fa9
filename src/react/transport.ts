import { ClientError } from "../client/http.ts";
import { type TransportOptions, type UiRequest, type UiSend, UiSession } from "./ui-session.ts";

/** A `ChatTransport` of the AI SDK, which `turnlogTransport` makes. */
export interface TurnlogTransport {
  readonly options: TransportOptions;
  readonly resumeStreamIsReplay: true;
  sendMessages<Chunk>(request: UiSend): Promise<ReadableStream<Chunk>>;
  reconnectToStream<Chunk>(request: UiRequest): Promise<ReadableStream<Chunk> | null>;
}

/** The sessions that hooks own, by transport and conversation. A page may create a new transport at each render. */
const held = new WeakMap<TurnlogTransport, Map<string, UiSession>>();

/**
 * Connects `useChat` to an app. It uploads a message's files, sends only what is new, and tries again when the network fails.
 *
 * @example
 * const transport = turnlogTransport({ headers: { Authorization: `Bearer ${token}` } });
 * const chat = useTurnlogChat(useChat({ id, transport }), transport);
 */
export function turnlogTransport(options: TransportOptions = {}): TurnlogTransport {
  const sessions = new Map<string, UiSession>();
  /** The session of a `useChat` that is used without `useTurnlogChat`. */
  let own: UiSession | undefined;
  function sessionOf({ chatId }: UiRequest): UiSession {
    if (own?.chat.id !== chatId) own = new UiSession(options, chatId);
    return sessions.get(chatId) ?? own;
  }
  const transport: TurnlogTransport = {
    options,
    resumeStreamIsReplay: true,
    async sendMessages<Chunk>(request: UiSend) {
      const stream = await sessionOf(request).send<Chunk>(request);
      if (!stream) throw new ClientError("bad_response", "The response is empty. Check `url`.");
      return stream;
    },
    reconnectToStream: (request) => sessionOf(request).resume(request),
  };
  held.set(transport, sessions);
  return transport;
}

/** Makes the transport use `session` for its conversation, until the returned function is called. */
export function registerSession(transport: TurnlogTransport, session: UiSession): () => void {
  const sessions = held.get(transport);
  if (!sessions) throw new TypeError("useTurnlogChat takes the result of useChat, and then a turnlogTransport().");
  sessions.set(session.chat.id, session);
  return () => void sessions.delete(session.chat.id);
}
