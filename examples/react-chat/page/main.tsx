import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { WithConversation } from "./with-conversation.tsx";
import { WithUseChat } from "./with-use-chat.tsx";

const query = new URLSearchParams(location.search);
const id = query.get("id") ?? "shop";
const Chat = query.get("hook") === "useChat" ? WithUseChat : WithConversation;

createRoot(document.querySelector("main") ?? document.body).render(
  <StrictMode>
    <nav>
      {["useConversation", "useChat"].map((hook) => (
        <a key={hook} href={`?${new URLSearchParams({ id, hook })}`}>
          {hook}
        </a>
      ))}
    </nav>
    <Chat id={id} />
  </StrictMode>,
);
