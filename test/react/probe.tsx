// Both hooks, with everything made anew at each render, and their results on `window` for a test to drive.
import { useChat } from "@ai-sdk/react";
import { lastAssistantMessageIsCompleteWithApprovalResponses, lastAssistantMessageIsCompleteWithToolCalls } from "ai";
import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { turnlogTransport, useConversation, useFileUrl, useTurnlogChat } from "turnlog/react";

const query = new URLSearchParams(location.search);
window.seen = [];

function Probe() {
  const [{ id, user }, setProps] = useState({ id: query.get("id"), user: query.get("user") ?? "user" });
  const headers = { "X-User-Id": user };
  const transport = turnlogTransport({ headers, retryMs: 10, body: { plan: "pro" } });
  const ui = useChat({
    id,
    transport,
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithToolCalls(state) || lastAssistantMessageIsCompleteWithApprovalResponses(state),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      window.seen.push(toolName);
      void ui.addToolOutput({ tool: toolName, toolCallId, output: "Lisbon" });
    },
  });
  Object.assign(window, { chat: useTurnlogChat(ui, transport), native: useConversation(id, { headers }), setProps });
  return window.native.messages
    .flatMap(({ attachments = [] }) => attachments)
    .map((file) => <Picture key={file.url} chat={window.native} file={file} />);
}

function Picture({ chat, file }) {
  return <img src={useFileUrl(chat, file).url} alt={file.name} />;
}

createRoot(document.querySelector("main")).render(
  <StrictMode>
    <Probe />
  </StrictMode>,
);
