import * as z from "zod";
import { RedactInput } from "../../kernel/events/redaction.ts";
import type { Route } from "../route.ts";
import { command, type NativeOp } from "./ops.ts";

export type RedactionSchema = "RedactInput" | "Redaction";

export function redactionSchemas(): Record<RedactionSchema, z.ZodType> {
  return { RedactInput, Redaction: z.object({ found: z.boolean() }) };
}

export const REDACTION_ROUTE: Route<NativeOp, RedactionSchema> = {
  method: "POST",
  path: "/chat/:id/redact",
  operationId: "redact",
  summary: "Remove a message's content (its author or an admin), or every occurrence of a text (admins only)",
  body: "RedactInput",
  json: "Redaction",
  read: (request) => command(request, "redact"),
};
