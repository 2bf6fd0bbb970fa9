// Puts a server's questions to the user, and converts the answers to what the server expects.

import { type ElicitResult, specTypeSchemas } from "@modelcontextprotocol/client";
import * as z from "zod";
import { describeCount } from "../common/amounts.ts";
import { type Json, toJson, toJsonText } from "../common/json.ts";
import { MCP_LIMITS } from "../common/limits.ts";
import type { ToolContext } from "../kernel/definition/context.ts";
import { ToolError } from "../kernel/definition/tool.ts";

type Value = NonNullable<ElicitResult["content"]>[string];

/** One question. It has no `fields` if the user is only to visit the address at the end of its message. */
export type ServerQuestion = {
  key: string;
  message: string;
  fields: Record<string, Record<string, Json>> | null;
  required: string[];
};

/** The parts of a request for input that are the same in every revision. */
const Elicitation = z.object({
  method: z.literal("elicitation/create"),
  params: z.union([
    z.object({ mode: z.literal("url"), message: z.string(), url: z.string() }),
    z.object({
      mode: z.literal("form").optional(),
      message: z.string(),
      requestedSchema: z.object({
        properties: z.record(z.string(), z.unknown()),
        required: z.array(z.string()).optional(),
      }),
    }),
  ]),
});

export type Answers = Record<string, ElicitResult>;

/** Converts a server's requests for input, by their keys. Throws a `ToolError` if one cannot be put to a user. */
export function questionsOf(requests: Record<string, unknown>, requestState?: string): ServerQuestion[] {
  const { maxQuestions, maxQuestionChars } = MCP_LIMITS;
  const entries = Object.entries(requests);
  if (entries.length > maxQuestions) refuse(`it asked over ${maxQuestions} questions at once`);
  if (toJsonText([requests, requestState]).length > maxQuestionChars)
    refuse(`its question is over ${describeCount(maxQuestionChars)} characters`);
  return entries.map(([key, request]) => {
    const params = Elicitation.safeParse(request).data?.params;
    if (!params) refuse("it asked for input of a kind that this agent cannot give");
    if (params.mode === "url") {
      const url = URL.parse(params.url);
      if (url?.protocol !== "https:") refuse("it asked the user to visit an address that is not https");
      return { key, message: `${params.message}\n${url.href}`, fields: null, required: [] };
    }
    const { properties, required = [] } = params.requestedSchema;
    const fields = Object.fromEntries(Object.entries(properties).map(([name, field]) => [name, fieldOf(field)]));
    return { key, message: params.message, fields, required: required.filter((name) => Object.hasOwn(fields, name)) };
  });
}

/** Keeps only the keywords that the specification allows. Another, such as `pattern`, could take any time to check. */
function fieldOf(given: unknown): Record<string, Json> {
  const parsed = specTypeSchemas.PrimitiveSchemaDefinition["~standard"].validate(given);
  if (parsed.issues) refuse("its question has a field that is not valid");
  return Object.fromEntries(Object.entries(parsed.value).map(([keyword, value]) => [keyword, toJson(value)]));
}

function refuse(reason: string): never {
  throw new ToolError(`The tool's server did not finish the call: ${reason}.`);
}

/** Asks all the questions in one round. An answer with `error` declines its question, and a timeout cancels it. */
export async function askAll(context: ToolContext, questions: ServerQuestion[], timeout?: number): Promise<Answers> {
  const ask = async ({ message, fields, required }: ServerQuestion): Promise<ElicitResult> => {
    const schema = { type: "object", properties: fields ?? {}, ...(required.length > 0 && { required }) };
    try {
      const given = await context.ask<Record<string, Value>>({ message, schema, timeout });
      return fields ? { action: "accept", content: contentOf(fields, given) } : { action: "accept" };
    } catch (error) {
      if (!(error instanceof ToolError) || !["failed", "timeout"].includes(error.code)) throw error;
      return { action: error.code === "timeout" ? "cancel" : "decline" };
    }
  };
  return Object.fromEntries(await Promise.all(questions.map(async (question) => [question.key, await ask(question)])));
}

/** The server gets only the fields that it asked for, with its own defaults for those that were left out. */
function contentOf(fields: Record<string, { default?: Json }>, given: Record<string, Value>): Record<string, Value> {
  const defaults = Object.entries(fields).flatMap(([name, field]) =>
    "default" in field ? [[name, field.default]] : [],
  );
  return Object.fromEntries([...defaults, ...Object.entries(given).filter(([name]) => Object.hasOwn(fields, name))]);
}
