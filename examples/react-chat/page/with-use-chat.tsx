import { useChat } from "@ai-sdk/react";
import {
  type DynamicToolUIPart,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  type ToolUIPart,
  type UIMessage,
} from "ai";
import { Fragment, type ReactNode } from "react";
import { type CallState, callOf } from "turnlog/client";
import { turnlogTransport, useTurnlogChat } from "turnlog/react";
import { Approval, Call } from "./calls.tsx";
import { Action, Composer, Status } from "./parts.tsx";
import { Waiting } from "./waiting.tsx";

type ShopMessage = UIMessage<unknown, { unavailable: { server: string; message: string } }>;

const transport = turnlogTransport();

/** The state of a call that the client's view does not have. A part does not say how a background call ended. */
function stateOf({ state, toolMetadata }: ToolUIPart | DynamicToolUIPart): CallState {
  if (state === "output-available" && !toolMetadata?.background) return "done";
  if (state === "output-denied") return "denied";
  if (state === "output-error") return "failed";
  if (state === "approval-requested") return "waiting";
  return state === "output-available" ? "unknown" : "notStarted";
}

export function WithUseChat({ id }: { id: string }): ReactNode {
  const chat = useTurnlogChat(
    useChat<ShopMessage>({ id, transport, sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses }),
    transport,
  );

  // The client's view has each call's outcome, so it goes back as far as the messages do.
  const loadOlder = (): unknown => Promise.all([chat.loadOlder(), chat.conversation.loadOlder()]);

  function show({ id, role, parts }: ShopMessage): ReactNode {
    return parts.map((part, index) => {
      const key = `${id} ${index}`;
      if (part.type === "text")
        return (
          <p key={key} className={role}>
            {part.text}
          </p>
        );
      if (part.type === "file") return <img key={key} src={part.url} alt={part.filename} />;
      if (part.type === "data-unavailable")
        return (
          <p key={key} className="note">
            {part.data.message}
          </p>
        );
      // `Waiting` draws the calls inside other calls.
      if (!isToolUIPart(part) || part.toolMetadata?.parent) return null;
      const name = getToolName(part);
      const { state = stateOf(part), calls } = callOf(chat.conversation, part.toolCallId) ?? {};
      const answer = (approved: boolean): unknown =>
        part.approval && chat.addToolApprovalResponse({ id: part.approval.id, approved });
      return (
        <Fragment key={key}>
          <Call name={name} state={state} calls={calls} />
          {part.state === "approval-requested" && state === "waiting" && (
            <Approval what={`${name} ${JSON.stringify(part.input)}`} answer={answer} />
          )}
        </Fragment>
      );
    });
  }

  return (
    <>
      {chat.hasOlder && <Action run={loadOlder}>Older messages</Action>}
      {chat.messages.flatMap(show)}
      <Waiting calls={chat.conversation.pendingCalls.filter(({ parent }) => parent)} chat={chat.conversation} />
      {chat.error && <p role="alert">{chat.error.message}</p>}
      <Status conversation={chat.conversation} />
      <Composer
        chat={chat}
        send={(text, files) => chat.sendMessage({ text, files })}
        isRunning={chat.status === "submitted" || chat.status === "streaming"}
      />
    </>
  );
}
