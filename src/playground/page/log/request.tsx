// What the model was sent for one reply, beside the request before it.
import type { VNode } from "preact";
import type { Chat, PastRequest } from "turnlog/client";
import { Dialog, Icon, Problem } from "../controls.tsx";
import { formatBrief, formatFile, formatValue } from "../format.ts";
import { useLoaded } from "../hooks.ts";

type Mark = "changed" | "new" | undefined;
type SentMessage = PastRequest["messages"][number];

const CHANGES = {
  model: "The model changed",
  tool: "The tools changed",
  instructions: "The instructions changed",
  pruning: "The history was pruned",
  rewind: "The history was rewound",
  hook: "A hook edited this request or the one before",
};

interface Props {
  chat: Chat;
  seq: number;
  /** The `seq` of the previous reply, if that reply is in the timeline. */
  beforeSeq: number | undefined;
  onClose(): void;
}

export function RequestDialog({ chat, seq, beforeSeq, onClose }: Props): VNode {
  const { value, problem, reload } = useLoaded(
    () => Promise.all([chat.readRequest(seq), beforeSeq === undefined ? undefined : chat.readRequest(beforeSeq)]),
    [seq],
  );
  return (
    <Dialog title={`What the model was sent for reply ${seq}`} onClose={onClose}>
      <Problem text={problem} onRetry={reload} />
      {value ? <Sent request={value[0]} before={value[1]} /> : !problem && <p>Reading the log…</p>}
    </Dialog>
  );
}

function Sent({ request, before }: { request: PastRequest; before: PastRequest | undefined }): VNode {
  const { model, messages, tools, exact, changed } = request;
  const earlier = before?.messages.map((message) => JSON.stringify(message));
  const breaksAt = earlier?.findIndex((text, at) => text !== JSON.stringify(messages[at]));
  function markOf(message: SentMessage, at: number): Mark {
    if (message.role === "system" && changed?.kind === "instructions") return "changed";
    if (changed && at === breaksAt) return "changed";
    return earlier && !earlier.includes(JSON.stringify(message)) ? "new" : undefined;
  }
  const subject = changed?.name ? ` (${changed.name})` : "";
  const where = changed?.event ? ` at event ${changed.event.seq}` : "";
  return (
    <div class="request">
      <p>
        <code>{model}</code>{" "}
        {changed ? (
          <mark>{`${CHANGES[changed.kind]}${subject}${where}, so the provider's cache ends there.`}</mark>
        ) : (
          "Nothing that was sent before has changed."
        )}{" "}
        {!exact && "A hook edited this request: below is what that hook was given."}
      </p>
      <h3>Messages</h3>
      {messages.map((message, at) => (
        <Part
          key={at}
          label={message.role}
          text={textOf(message)}
          mark={markOf(message, at)}
          was={at === breaksAt && before?.messages[at] ? textOf(before.messages[at]) : undefined}
        />
      ))}
      {tools.length > 0 && <h3>Tools</h3>}
      {tools.map(({ name, description, parameters }) => (
        <Part
          key={name}
          label={name}
          text={`${description}\n${formatValue(parameters)}`}
          mark={name === changed?.name ? "changed" : undefined}
        />
      ))}
    </div>
  );
}

function textOf(message: SentMessage): string {
  const calls = message.role === "assistant" ? message.toolCalls.map((call) => `${call.name}(${call.arguments})`) : [];
  const files = ("attachments" in message && message.attachments) || [];
  const names = files.map((file) => `[${formatFile(file)}]`);
  return [message.content, ...calls, ...names].filter(Boolean).join("\n");
}

function Part({ label, text, mark, was }: { label: string; text: string; mark: Mark; was?: string }): VNode {
  return (
    <details class={mark} open={mark === "changed"}>
      <summary>
        <Icon name="chevron" /> <b>{label}</b> <span>{formatBrief(text)}</span> {mark && <mark>{mark}</mark>}
      </summary>
      {mark === "changed" && was !== undefined && (
        <pre>
          <del>{was}</del>
        </pre>
      )}
      <pre>{text}</pre>
    </details>
  );
}
