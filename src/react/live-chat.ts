import { useEffect, useInsertionEffect, useMemo, useState, useSyncExternalStore } from "react";
import type { Chat } from "../client/chat.ts";
import { ClientError } from "../client/http.ts";
import type { View } from "../client/view.ts";
import { useSession } from "./conversation.ts";
import { Mirror, NOT_LOADED, type UiChat } from "./mirror.ts";
import { registerSession, type TurnlogTransport } from "./transport.ts";
import type { UiMessage } from "./ui-messages.ts";
import { UiSession } from "./ui-session.ts";

/** What `useTurnlogChat` adds to the result of `useChat`. */
export interface TurnlogChat {
  /** Whether the history has arrived. */
  loaded: boolean;
  /** Whether `loadOlder` may find more messages. */
  hasOlder: boolean;
  /** Loads the previous page of messages into `messages`. */
  loadOlder(limit?: number): Promise<void>;
  /** Ends the reply on the server too. */
  stop(): Promise<void>;
  /** Whether `retry` has something to do. */
  canRetry: boolean;
  /** Resends a message that did not arrive, or else continues from the last finished step. No tool runs again. */
  retry(options?: { body?: object }): Promise<void>;
  /** The commands, and the state that `useChat` lacks, such as jobs, the queue and the connection. */
  conversation: Omit<View, "reply"> & Chat;
}

/**
 * Loads the history into a `useChat`, and keeps it up to date through reloads, restarts and turns that began elsewhere.
 *
 * @example
 * const transport = turnlogTransport();
 * const { messages, sendMessage, stop, retry } = useTurnlogChat(useChat({ id, transport }), transport);
 */
export function useTurnlogChat<Message extends UiMessage, Ui extends UiChat<Message>>(
  ui: Ui & { messages: Message[] },
  transport: TurnlogTransport,
): Ui & TurnlogChat {
  const session = useSession(ui.id, transport.options, (current) => new UiSession(current, ui.id));
  const mirror = useMemo(() => new Mirror<Message>(session, ui), [session]);
  useInsertionEffect(() => {
    mirror.ui = ui;
    session.noteLateAnswers(ui.messages.at(-1));
    return registerSession(transport, session);
  });
  const { view, loaded, before, readError } = useSyncExternalStore(
    mirror.subscribe,
    mirror.getSnapshot,
    () => NOT_LOADED,
  );

  useEffect(() => {
    // The delay lets `sendAutomaticallyWhen` go first, because its request has the options of the page's answer.
    const timer = setTimeout(() => mirror.sendAnswers(mirror.ui.messages));
    return () => clearTimeout(timer);
  }, [mirror, ui.messages, ui.status, view]);
  useEffect(() => () => mirror.sendLastAnswers(), [mirror]);

  const { failure, canRetry } = view;
  const [cleared, setCleared] = useState<View["failure"]>();
  const failed = useMemo(
    () => (failure && failure !== cleared ? new ClientError(failure.code, failure.message) : undefined),
    [failure, cleared],
  );
  const isRunning = view.turn !== undefined;
  // `useChat` knows only about its own requests. While it has none to report on, the status comes from the view.
  const isUiQuiet = ui.status === "ready" || (ui.status === "error" && !session.unsent && isRunning);
  const refusal = !loaded || view.connection === "closed" ? (view.error ?? readError) : undefined;
  const viewError = refusal ?? (isRunning ? undefined : failed);
  const viewStatus = viewError ? "error" : isRunning ? "streaming" : "ready";
  // A page's "Try again" calls `regenerate()`, which would run the failed turn's tools a second time.
  const regenerate: UiChat["regenerate"] = (options) =>
    failure && canRetry && options?.messageId === undefined ? mirror.retry(options) : ui.regenerate(options);
  return {
    ...ui,
    status: isUiQuiet ? viewStatus : ui.status,
    error: isUiQuiet ? viewError : ui.error,
    regenerate,
    loaded,
    clearError() {
      setCleared(failure);
      ui.clearError();
    },
    hasOlder: before !== undefined,
    loadOlder: mirror.loadOlder,
    stop: mirror.stop,
    canRetry: session.openRequests === 0 && (canRetry || session.unsent !== undefined),
    retry: mirror.retry,
    conversation: useMemo(() => ({ ...view, ...session.chat }), [view, session]),
  };
}
