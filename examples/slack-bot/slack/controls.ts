// The buttons and the form of a call that waits for a person.
import type { AnyMessageBlock } from "slack-edge";
import type { Json, PendingCall } from "turnlog";
import * as z from "zod";

export const BUTTONS = {
  approval: ["Approve", "Deny"],
  question: ["Answer", "Decline"],
  signIn: ["Sign in", "Decline"],
  dynamic: ["Decline"],
} as const;

const Field = z.object({ type: z.unknown().optional(), enum: z.array(z.unknown()).optional() });

/** The fields of a question's form. A schema that is not an object has the one field `answer`. */
function fieldsOf({ schema }: PendingCall): [string, z.infer<typeof Field>][] {
  return schema ? Object.entries(z.record(z.string(), Field).parse(schema.properties ?? { answer: schema })) : [];
}

export function controlsOf(call: PendingCall): AnyMessageBlock[] {
  const plain = (text: string) => ({ type: "plain_text", text }) as const;
  const inputs = fieldsOf(call).map(([name, { type, enum: choices }]): AnyMessageBlock => {
    const label = plain(`${name} (${choices?.join(", ") ?? (type === "boolean" ? "true, false" : (type ?? "JSON"))})`);
    return { type: "input", block_id: name, label, element: { type: "plain_text_input", action_id: "field" } };
  });
  const elements = BUTTONS[call.kind].map(
    (label) => ({ type: "button", action_id: label, value: call.id, text: plain(label) }) as const,
  );
  return [...inputs, { type: "actions", elements }];
}

export const FormState = z.object({
  values: z.record(z.string(), z.record(z.string(), z.object({ value: z.string().nullish() }))),
});

/** What the user has typed into a question's form. The conversation checks it against the schema. */
export function resultOf(call: PendingCall, typed: z.infer<typeof FormState> | undefined): Json {
  const result: Record<string, Json> = {};
  for (const [name, { type }] of fieldsOf(call)) {
    const text = typed?.values[name]?.field?.value;
    try {
      if (text) result[name] = type === "string" ? text : JSON.parse(text);
    } catch {
      result[name] = text ?? null;
    }
  }
  return call.schema?.properties ? result : (result.answer ?? null);
}
