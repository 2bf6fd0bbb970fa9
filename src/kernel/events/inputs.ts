// What callers send. `Agent`, server code and HTTP all check their input against these schemas.

import * as z from "zod";
import { LATEST_AT, MAX_CALLS, MAX_NAME_CHARS, MAX_PAGE_ITEMS } from "../../common/limits.ts";
import { Attachment, JsonValue, Payload } from "./values.ts";

/** The year 1973. A time before it, or after `LATEST_AT`, is most likely in another unit. */
const EARLIEST_AT = 1e11;

const Id = z.string();
const NAME_TOO_LONG = `must have at most ${MAX_NAME_CHARS} characters (MAX_NAME_CHARS)`;
const Name = z.string().trim().max(MAX_NAME_CHARS, NAME_TOO_LONG);

const AT_FORMS =
  "expected epoch milliseconds (not seconds, and not a delay), or an ISO time with its offset, such as 2030-01-31T09:00:00Z";

/** ISO 8601 with an offset, also as Python, Postgres and Java print it: with a space, or without the offset's colon. */
const TIME = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:Z|([+-]\d\d):?(\d\d)?)$/i;
const IsoDate = z.iso.date();

export const At = z
  .union([z.number(), z.string()], { error: AT_FORMS })
  .refine((at) => epochMs(at) >= EARLIEST_AT && epochMs(at) <= LATEST_AT, AT_FORMS);

/** NaN for text that is not a time. */
export function epochMs(at: number | string): number {
  if (typeof at === "number") return Math.ceil(at);
  const [, date, time, hours = "+00", minutes = "00"] = TIME.exec(at.trim()) ?? [];
  // `Date.parse` would take 31 February for a day in March.
  return IsoDate.safeParse(date).success ? Date.parse(`${date}T${time}${hours}:${minutes}`) : Number.NaN;
}

const Content = z.string({
  error: ({ input }) => (input === undefined ? 'missing; send the text as {"content": "…"}' : "expected a string"),
});

/** Browsers give `""` for a type that they do not know, and people write `image/jpg`, which providers refuse. */
const MediaType = z
  .string()
  .trim()
  .toLowerCase()
  .overwrite((type) => (type === "image/jpg" ? "image/jpeg" : type))
  .regex(/^([\w.+-]+\/[\w.+-]+(;[ -~]*)?)?$/, "expected a media type, such as image/png");

export const FileInput = z.strictObject({
  mediaType: MediaType.max(MAX_NAME_CHARS),
  name: z.string().max(MAX_NAME_CHARS, NAME_TOO_LONG).optional(),
});

const payload = {
  content: Content,
  attachments: z
    .array(
      z.strictObject({
        ...Attachment.shape,
        mediaType: MediaType,
        url: z
          .string()
          .regex(
            /^(https?:\/\/|data:|\/.*\/files\/)/,
            "expected an https: address, a data: URL or the `url` of an upload",
          ),
      }),
    )
    .optional(),
  meta: Payload.shape.meta,
};

export const Attachments = payload.attachments;

/** What starts a turn. `body` is for the agent alone, as `context.turn.body`: no client and no model sees it. */
const turn = { id: Id.optional(), body: Payload.shape.meta };

const NOT_BLANK = { path: ["content"], error: "must not be blank, unless there are attachments" };

export function saysSomething({ content, attachments }: Partial<Payload>): boolean {
  return content === undefined || /\S/.test(content) || Boolean(attachments?.length);
}

export const MessageInput = z
  .strictObject({ ...payload, ...turn, at: At.optional(), cron: Name.optional(), timeZone: Name.optional() })
  .refine(saysSomething, NOT_BLANK)
  .refine(({ at, cron }) => at === undefined || cron === undefined, { path: ["cron"], error: "goes in place of `at`" })
  .refine(({ cron, timeZone }) => cron !== undefined || timeZone === undefined, {
    path: ["timeZone"],
    error: "goes only with `cron`",
  });
/** A user's message. Sending the same `id` again runs nothing new. `at` makes it wait for that time, and `cron` recur. */
export type MessageInput = z.infer<typeof MessageInput>;

/** A message as code passes it. `meta` is stored as its JSON. */
export type MessageLike = Omit<MessageInput, "meta" | "body"> & { meta?: object; body?: object };

export const SteerInput = z
  .strictObject({ type: z.literal("UserMessage"), ...payload, ...turn })
  .refine(saysSomething, NOT_BLANK);
export const NoticeInput = z
  .strictObject({ type: z.literal("Diagnostics"), content: Content, id: Id.optional() })
  .refine(saysSomething, NOT_BLANK);
export const QueuedInput = z.discriminatedUnion("type", [SteerInput, NoticeInput]);
export const ExternalInput = z.discriminatedUnion(
  "type",
  [SteerInput, NoticeInput, z.strictObject({ type: z.literal("Cancelled") })],
  {
    error: "expected UserMessage, Diagnostics or Cancelled",
  },
);
export type ExternalInput = z.infer<typeof ExternalInput>;

export const StepInput = z.strictObject(turn);
/** `id` is the new turn's. */
export type StepInput = z.infer<typeof StepInput>;

export const RegenerateInput = z
  .strictObject({ ...payload, content: Content.optional(), ...turn, messageId: Id.optional() })
  .refine(saysSomething, NOT_BLANK)
  .refine(({ content, attachments, meta }) => content !== undefined || !(attachments || meta), {
    path: ["content"],
    error: "missing; an edit needs the message's whole text",
  });
/** `messageId` is the message to answer again (default: the last), `content` edits it, and `id` is the new turn's. */
export type RegenerateInput = z.infer<typeof RegenerateInput>;

const Answer = z
  .strictObject({
    approved: z.boolean().optional(),
    comment: z.string().optional(),
    params: z.record(z.string(), JsonValue).optional(),
    result: JsonValue.optional(),
    error: z.string().optional(),
    progress: JsonValue.optional(),
    attachments: payload.attachments,
  })
  .refine(
    ({ approved, result, error, progress }) =>
      [approved, result, error, progress].filter((field) => field !== undefined).length === 1,
    "send exactly one of `approved`, `result` and `error`, or a suspended call's `progress`",
  )
  .refine(({ result, attachments }) => result !== undefined || !attachments, {
    path: ["attachments"],
    error: "go only with `result`",
  })
  .refine(({ approved, params }) => approved || !params, { path: ["params"], error: "goes only with `approved: true`" })
  .refine(({ approved, comment }) => approved !== undefined || !comment, {
    path: ["comment"],
    error: "goes only with `approved`",
  });

export const AnswerInput = Answer.safeExtend(turn);
/** `approved` for an approval; `result` or `error` for a dynamic or a suspended call. `id` is that of the turn that goes on. */
export type AnswerInput = z.infer<typeof AnswerInput>;

export const CallAnswerInput = AnswerInput.safeExtend({ toolCallId: z.string() });

export const AnswersInput = z.strictObject({
  ...turn,
  answers: z
    .record(
      Id,
      Answer.refine(({ progress }) => progress === undefined, { path: ["progress"], error: "is no answer" }),
    )
    .refine(
      (answers) => Object.keys(answers).length > 0 && Object.keys(answers).length <= MAX_CALLS,
      `expected 1 to ${MAX_CALLS} answers (MAX_CALLS)`,
    ),
});
/** The answers to several calls that wait, by each call's id. `id` is that of the turn that goes on. */
export type AnswersInput = z.infer<typeof AnswersInput>;

export const CancelInput = z
  .strictObject({ turn: Id.optional(), call: Id.optional() })
  .refine(({ turn, call }) => turn === undefined || call === undefined, "send `turn` or `call`, not both");
/** With neither: the running turn and the messages that wait, but no schedule and no background call. */
export type CancelInput = z.infer<typeof CancelInput>;

const Cursor = z.union([z.string(), z.number()]);
const page = { limit: z.int().min(1).max(MAX_PAGE_ITEMS).optional(), private: z.boolean().optional() };

export const StateQuery = z.strictObject({ ...page, before: Cursor.optional() });
/** `before` comes from the page before. `private` adds private stores and notices. */
export type StateQuery = z.infer<typeof StateQuery>;

export const EventsQuery = z.strictObject({ ...page, after: Cursor.optional(), turn: Id.optional() });
/** `after` is a cursor. `private` adds private events and fields. */
export type EventsQuery = z.infer<typeof EventsQuery>;
