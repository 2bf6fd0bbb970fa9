// Repairs a call's result. The official client refuses a whole result for one flaw, although the call has run.

import { isSpecType } from "@modelcontextprotocol/client";
import { isRecord } from "../common/json.ts";

type Fields = Record<string, unknown>;

/** Drops the fields that are `null`, as many servers write an unset field, and replaces each block that is not valid. */
export function repairResult(given: Fields): Fields {
  const result = withoutNulls(given);
  return Array.isArray(result.content) ? { ...result, content: result.content.map(repairBlock) } : result;
}

function repairBlock(given: unknown): object {
  const block = isRecord(given) ? withoutNulls(given) : {};
  for (const key of ["resource", "annotations"]) if (isRecord(block[key])) block[key] = withoutNulls(block[key]);
  return isSpecType.ContentBlock(block) ? block : { type: "text", text: "[content that could not be read]" };
}

function withoutNulls(fields: Fields): Fields {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
}
