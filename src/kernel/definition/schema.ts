import { Validator } from "@cfworker/json-schema";
import * as z from "zod";
import { describeIssues, MAX_PROBLEMS, TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";

/** A plain JSON Schema (draft 2020-12, or the draft that its `$schema` names). */
export type JsonSchema = Record<string, unknown>;

export type Checked = { ok: true; value: unknown } | { ok: false; problem: string };

/**
 * A schema in the two forms that an agent needs: JSON Schema for the model, and a validator for what the model sends.
 */
export interface CompiledSchema {
  json: JsonSchema;
  check(value: unknown): Promise<Checked>;
}

/** An agent is created on every wake, but its schemas are usually module constants, so they are compiled only once. */
const compiled = new WeakMap<object, CompiledSchema>();

/** Compiles a zod schema or a JSON Schema. `subject` names the schema's owner in errors, such as `Tool "add"`. */
export function compileSchema(schema: z.ZodType | JsonSchema, subject: string): CompiledSchema {
  const result = compiled.get(schema) ?? (schema instanceof z.ZodType ? fromZod(schema, subject) : fromJson(schema));
  compiled.set(schema, result);
  return result;
}

function fromZod(schema: z.ZodType, subject: string): CompiledSchema {
  try {
    const { $schema: _draft, ...json } = z.toJSONSchema(schema, { io: "input" });
    return {
      json,
      async check(value) {
        const { success, data, error } = await schema.safeParseAsync(value);
        return success ? { ok: true, value: data } : { ok: false, problem: describeIssues(error) };
      },
    };
  } catch (error) {
    throw new TurnlogError(
      "misconfigured",
      `${subject} has a schema with no JSON Schema form (${error instanceof Error ? error.message : error}): use JSON types only, such as z.iso.datetime() in place of z.date().`,
    );
  }
}

function fromJson({ $schema, ...json }: JsonSchema): CompiledSchema {
  const draft = /draft-0([467])/.exec(`${$schema}`)?.[1];
  let validator: Validator | undefined;
  return {
    json,
    async check(value) {
      // The validator modifies the schema that it is given, so it gets a copy.
      validator ??= new Validator(clone(json), draft === "4" ? "4" : draft ? "7" : "2020-12");
      const { valid, errors } = validator.validate(value);
      if (valid) return { ok: true, value };
      const problems = errors
        // These two only say that a property or an item has a problem, which the next error describes.
        .filter(({ keyword }) => keyword !== "properties" && keyword !== "items")
        .slice(-MAX_PROBLEMS)
        .map(({ instanceLocation, error }) => {
          // `decodeURI` would throw for a name that has half of a surrogate pair.
          const pointer = decodeURI(instanceLocation.replace(/%ED%[AB].%../g, "?"));
          const path = pointer.slice("#/".length).replaceAll("/", ".");
          return (path ? `${path}: ${error}` : error).replace(/\.$/, "");
        });
      return { ok: false, problem: problems.join("; ") };
    },
  };
}
