// What the model was sent in one request, beside the request before it.
import type { ComponentChildren, VNode } from "preact";
import type { Chat, PastRequest } from "turnlog/client";
import { Dialog, Icon, Problem } from "../controls.tsx";
import { formatBrief, formatFile, formatValue } from "../format.ts";
import { useLoaded } from "../hooks.ts";
import { type Span, SUMMARY } from "./timeline.ts";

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

const SUMMARY_NOTE =
  "was given these messages, and the earlier summary if there was one. It adds its own instructions.";

interface Props {
  chat: Chat;
  span: Span & { seq: number };
  /** The `seq` of the previous reply, if that reply is in the timeline. */
  beforeSeq: number | undefined;
  onClose(): void;
}

export function RequestDialog({ chat, span, beforeSeq, onClose }: Props): VNode {
  const { seq, hasReply } = span;
  const isSummary = span.id === SUMMARY;
  const { value, problem, reload } = useLoaded(
    () => Promise.all([chat.readRequest(seq), beforeSeq && !isSummary ? chat.readRequest(beforeSeq) : undefined]),
    [seq],
  );
  const subject = hasReply ? `reply ${seq}` : isSummary ? "a summary" : "a request that got no reply";
  return (
    <Dialog title={`What the model was sent for ${subject}`} onClose={onClose}>
      <Problem text={problem} onRetry={reload} />
      {value ? (
        <Sent request={value[0]} before={value[1]}>
          {isSummary ? SUMMARY_NOTE : <Comparison request={value[0]} hasReply={hasReply} />}
        </Sent>
      ) : (
        !problem && <p>Reading the log…</p>
      )}
    </Dialog>
  );
}

function Comparison({ request: { exact, changed }, hasReply }: { request: PastRequest; hasReply?: boolean }): VNode {
  const subject = changed?.name ? ` (${changed.name})` : "";
  const where = changed?.event ? ` at event ${changed.event.seq}` : "";
  const caveat = hasReply
    ? "A hook edited this request: below is what that hook was given."
    : "A hook's edit of this request is not shown. If the request was cut off, its own pruning is not shown either.";
  return (
    <>
      {changed ? (
        <mark>{`${CHANGES[changed.kind]}${subject}${where}, so the provider's cache ends there.`}</mark>
      ) : (
        "Nothing that was sent before has changed."
      )}{" "}
      {!exact && caveat}
    </>
  );
}

function Sent(props: { request: PastRequest; before: PastRequest | undefined; children: ComponentChildren }): VNode {
  const { request, before, children } = props;
  const { model, messages, tools, changed } = request;
  const earlier = before?.messages.map((message) => JSON.stringify(message));
  const breaksAt = earlier?.findIndex((text, at) => text !== JSON.stringify(messages[at]));
  function markOf(message: SentMessage, at: number): Mark {
    if (message.role === "system" && changed?.kind === "instructions") return "changed";
    if (changed && at === breaksAt) return "changed";
    return earlier && !earlier.includes(JSON.stringify(message)) ? "new" : undefined;
  }
  return (
    <div class="request">
      <p>
        <code>{model}</code> {children}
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
