import type { MaybePromise } from "../../common/async.ts";
import type { Context, UserMessage } from "../../definition/context.ts";
import type { Bundle } from "../agent.ts";

/** What `inputGuardrail` takes. */
export interface InputGuardrailOptions {
  /** A longer message is refused before any pattern runs. */
  maxChars?: number;
  /** A message that matches one of these is refused. */
  block?: readonly RegExp[];
  /** Every match of these is replaced, before anything is stored. */
  redact?: readonly RegExp[];
  /** Default: `[redacted]`. */
  replacement?: string;
  /** Sees the redacted message, and refuses it by giving the reason. If it throws, the turn fails. */
  check?(message: UserMessage, context: Context): MaybePromise<string | undefined>;
}

/**
 * Refuses or redacts the text of users' messages before it reaches the log or the model.
 *
 * @example
 * agent.use(inputGuardrail({ maxChars: 4_000, redact: [/\b\d(?:[ -]?\d){12,18}\b/] }));
 */
export function inputGuardrail(options: InputGuardrailOptions): Bundle {
  const { maxChars = Infinity, block = [], redact = [], replacement = "[redacted]", check } = options;
  const everywhere = (pattern: RegExp): RegExp => new RegExp(pattern, `${pattern.flags.replace(/[gy]/g, "")}g`);
  const blocked = block.map(everywhere);
  const redacted = redact.map(everywhere);
  return (agent) => {
    agent.onUserMessage(async ({ message, context }) => {
      if (message.content.length > maxChars) context.stopSync(`The message is longer than ${maxChars} characters.`);
      // Full-width letters and invisible characters read the same to a model, so they must to a pattern.
      const plain = message.content.normalize("NFKC").replace(/\p{Cf}/gu, "");
      if (blocked.some((pattern) => plain.search(pattern) >= 0 || message.content.search(pattern) >= 0)) {
        context.stopSync("The message is not allowed.");
      }
      const clean = (text: string): string =>
        redacted.reduce((left, pattern) => left.replace(pattern, () => replacement), text);
      const cleaned = clean(plain);
      // A message is normalised only if it has something to redact.
      message.content = cleaned === plain ? clean(message.content) : cleaned;
      const reason = await check?.(message, context);
      if (reason) context.stopSync(reason);
    });
  };
}
