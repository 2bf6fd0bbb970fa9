import { useChat } from "@ai-sdk/react";
import { getToolName, isToolUIPart, lastAssistantMessageIsCompleteWithApprovalResponses, type UIMessage } from "ai";
import type { ReactNode } from "react";
import { turnlogTransport, useTurnlogChat } from "turnlog/react";
import { Approval, Composer, Status } from "./parts.tsx";

const transport = turnlogTransport();

export function WithUseChat({ id }: { id: string }): ReactNode {
  const chat = useTurnlogChat(
    useChat({ id, transport, sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses }),
    transport,
  );

  function show({ id, role, parts }: UIMessage): ReactNode {
    return parts.map((part, index) => {
      const key = `${id} ${index}`;
      if (part.type === "text")
        return (
          <p key={key} className={role}>
            {part.text}
          </p>
        );
      if (part.type === "file") return <img key={key} src={part.url} alt={part.filename} />;
      if (!isToolUIPart(part)) return null;
      if (part.state !== "approval-requested")
        return (
          <p key={key} className="note">
            Used {getToolName(part)}
          </p>
        );
      const answer = (approved: boolean): unknown => chat.addToolApprovalResponse({ id: part.approval.id, approved });
      return <Approval key={key} what={`${getToolName(part)} ${JSON.stringify(part.input)}`} answer={answer} />;
    });
  }

  return (
    <>
      {chat.hasOlder && (
        <button type="button" onClick={() => chat.loadOlder()}>
          Older messages
        </button>
      )}
      {chat.messages.flatMap(show)}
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
