// Validates a caller's input: first its depth and size, then its schema and its ids.

import type * as z from "zod";
import { describeCount, describeLimit } from "../../common/amounts.ts";
import { describeIssues, TurnlogError } from "../../common/error.ts";
import { countNodes, isRecord, nestsDeeperThan, toJson, toJsonText } from "../../common/json.ts";
import {
  HTTP_LIMITS,
  type HttpLimits,
  MAX_ADDRESS_CHARS,
  MAX_ANSWER_NODES,
  MAX_ATTACHMENTS,
  MAX_META_CHARS,
  MAX_META_NODES,
  MAX_NAME_CHARS,
} from "../../common/limits.ts";
import { isInline } from "./values.ts";

type InputLimits = Pick<HttpLimits, "maxIdChars" | "maxJsonDepth">;

export function checkId(field: string, id: string, maxChars: number = HTTP_LIMITS.maxIdChars): string {
  if (typeof id !== "string" || id.length === 0 || id.length > maxChars || /[\p{Cc}\p{Cs}]/u.test(id)) {
    throw new TurnlogError(
      "invalid_request",
      `${field}: expected 1 to ${maxChars} characters (maxIdChars), none of them a control character.`,
    );
  }
  if (id === "." || id === "..")
    throw new TurnlogError("invalid_request", `${field}: "." and ".." cannot be ids, because no URL can name them.`);
  return id;
}

export function checkDepth(value: unknown, maxDepth: number): void {
  if (nestsDeeperThan(value, maxDepth)) {
    throw new TurnlogError(
      "invalid_request",
      `The JSON nests deeper than ${describeLimit("maxJsonDepth", maxDepth, "levels")}.`,
    );
  }
}

/** Rejects input that would take far more memory than its length suggests, before anything copies it. */
function checkSizes({ meta, body, result, params, attachments }: Record<string, unknown>): void {
  const checkLimit = (field: string, size: number, max: number, limit: string, unit: string): void => {
    if (size > max) throw new TurnlogError("too_large", `${field}: at most ${describeLimit(limit, max, unit)}.`);
  };
  for (const [field, value] of Object.entries({ meta, body })) {
    if (value === undefined) continue;
    checkLimit(field, countNodes(value), MAX_META_NODES, "MAX_META_NODES", "values");
    checkLimit(field, toJsonText(value).length, MAX_META_CHARS, "MAX_META_CHARS", "characters");
  }
  checkLimit(
    params ? "params" : "result",
    countNodes(params ?? result),
    MAX_ANSWER_NODES,
    "MAX_ANSWER_NODES",
    "values",
  );
  if (!Array.isArray(attachments)) return;
  if (attachments.length > MAX_ATTACHMENTS)
    throw new TurnlogError("invalid_request", `attachments: at most ${MAX_ATTACHMENTS} (MAX_ATTACHMENTS).`);
  for (const [index, attachment] of attachments.entries()) {
    for (const [field, text] of isRecord(attachment) ? Object.entries(attachment) : []) {
      if (typeof text !== "string" || (field === "url" && isInline(text))) continue;
      const [max, limit] =
        field === "url" ? [MAX_ADDRESS_CHARS, "MAX_ADDRESS_CHARS"] : [MAX_NAME_CHARS, "MAX_NAME_CHARS"];
      checkLimit(`attachments.${index}.${field.slice(0, MAX_NAME_CHARS)}`, text.length, max, limit, "characters");
    }
  }
}

/** Zod words a value that is out of range for a programmer, but the person who typed the value reads the message. */
function rangeMessage(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code !== "too_big" && issue.code !== "too_small") return undefined;
  const isBig = issue.code === "too_big";
  const bound = describeCount(Number(isBig ? issue.maximum : issue.minimum));
  const unit = issue.origin === "string" ? " characters" : issue.origin === "array" ? " items" : "";
  if (unit && !isBig && bound === "1") return "cannot be empty";
  const [inclusive, exclusive] = isBig ? ["at most", "less than"] : ["at least", "more than"];
  return `must ${unit ? "have" : "be"} ${issue.inclusive === false ? exclusive : inclusive} ${bound}${unit}`;
}

/** Validates a value against `schema`, with no size or depth checks. Fields of unknown type are not traversed. */
export function parsePart<T>(schema: z.ZodType<T>, value: unknown): T {
  const { success, data, error } = schema.safeParse(value, { error: rangeMessage });
  if (!success) throw new TurnlogError("invalid_request", describeIssues(error).slice(0, 1_000));
  return data;
}

/**
 * Validates a parsed JSON body. Many clients send `null` for a field that they mean to omit, so null fields are
 * dropped. The exception is `result`, where null is a real value unless the body has another kind of answer.
 */
export function parseInput<Input>(schema: z.ZodType<Input>, value: unknown, limits: InputLimits = HTTP_LIMITS): Input {
  if (!isRecord(value))
    throw new TurnlogError("invalid_request", 'The body must be a JSON object, such as {"content": "Hello"}.');
  checkDepth(value, limits.maxJsonDepth);
  const fields = checkedFields(value);
  if (isRecord(fields.answers)) {
    const answers = Object.entries(fields.answers);
    fields.answers = Object.fromEntries(answers.map(([id, each]) => [id, isRecord(each) ? checkedFields(each) : each]));
  }
  const data = parsePart(schema, fields);
  for (const field of ["id", "turn", "call", "messageId"]) {
    if (typeof value[field] === "string") checkId(field, value[field], limits.maxIdChars);
  }
  return data;
}

function checkedFields(value: Record<string, unknown>): Record<string, unknown> {
  checkSizes(value);
  const hasOtherAnswer = value.approved != null || value.error != null || value.progress != null;
  return Object.fromEntries(
    Object.entries(value).filter(([key, field]) => field !== null || (key === "result" && !hasOtherAnswer)),
  );
}

/** Validates input from code as if it had been sent as JSON. */
export function parseValue<Input>(schema: z.ZodType<Input>, value: object): Input {
  return parseInput(schema, toJson(value));
}

/** Gives the input an id if it has none, so that a transport can resend the command without it running twice. */
export function withId<Fields extends { id?: string | null }>(input: Fields): Fields & { id: string } {
  return { ...input, id: input.id ?? crypto.randomUUID() };
}
