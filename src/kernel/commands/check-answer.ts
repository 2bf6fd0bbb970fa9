// Checking one answer to a call that waits: who may give it, `onAnswer`, and whether it is what the call waits for.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { clone, toJson } from "../../common/json.ts";
import { parseParams } from "../calls/call.ts";
import type { CallAnswer } from "../definition/hooks.ts";
import { compileSchema } from "../definition/schema.ts";
import { tool as defineTool, type Tool } from "../definition/tool.ts";
import { AnswerInput } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import { findCall, type State } from "../log/state.ts";
import type { Phase } from "../phase/phase.ts";
import type { Runtime } from "../runtime.ts";
import type { Caller } from "./command.ts";

type Tools = ReadonlyMap<string, Tool>;

/**
 * Today's tool for a call that waits, with its parameters, unless the tool is gone or no longer takes them. For a
 * question or a sign-in, that is the tool whose handler asked.
 */
export async function toolAsCalled(
  state: State,
  phase: Phase,
  tools: Tools,
  { toolCall: shown }: Pick<Desc<"ToolCallPending">, "toolCall">,
): Promise<{ tool: Tool; params: Record<string, unknown> } | undefined> {
  const own = findCall(state, shown.id);
  const call = own?.prompt ? findCall(state, own.parent ?? "") : own;
  const { name, arguments: text } = (call !== own && call?.started) || shown;
  // Only the outer handler has an unlisted tool, so the log holds what an answer needs of it.
  const schema = call?.unlisted?.editable;
  const tool = call?.unlisted
    ? defineTool({ name, description: "", handler: "dynamic", schema, editable: schema !== undefined })
    : tools.get(name);
  const params = tool && (await parseParams(phase, tool, text)).params;
  return tool && params && { tool, params };
}

/** The answer as `onAnswer` leaves it, or why it is refused. */
export async function checkAnswer(
  { agent, host, files, log }: Runtime,
  phase: Phase,
  tools: Tools,
  { toolCall, kind, schema }: Desc<"ToolCallPending">,
  given: CallAnswer,
  { user, isAdmin }: Caller,
): Promise<CallAnswer | TurnlogError> {
  const isOwn = [host.owner, phase.user.id].includes(user.id);
  // Only the server knows that a user has signed in. The user may decline.
  if (kind === "signIn")
    return given.approved === undefined && (isAdmin || (isOwn && given.error !== undefined))
      ? { error: given.error }
      : new TurnlogError("forbidden", "This call goes on by itself once the user has signed in at its `url`.");
  const { tool, params } = (await toolAsCalled(log.state, phase, tools, { toolCall })) ?? {};
  if (!tool || !params) {
    // The user who asked and the owner may still refuse the call. `onAnswer` does not run here, so their text is dropped.
    if (isOwn && kind === "approval" && given.approved === false) return { approved: false };
    if (isOwn && kind !== "approval" && given.error !== undefined) return { error: "The user declined." };
    return new TurnlogError(
      "conflict",
      `The agent no longer has the tool ${kind === "question" ? "that asked this question" : `"${toolCall.name}" as it was called`}. The user who asked can refuse the call, or cancel the turn.`,
    );
  }
  const mayAnswer = (checked: unknown): Promise<boolean> =>
    phase.run(`\`canAnswer\` of "${tool.name}"`, () => (tool.canAnswer ? tool.canAnswer(user, checked) : isOwn));
  const forbidden = (): TurnlogError =>
    new TurnlogError(
      "forbidden",
      "This user may not answer this call. Unless its tool has `canAnswer`, only the user who asked, or the owner, may.",
    );
  if (!(await mayAnswer(params))) return forbidden();
  const seen = await refusalOr(() => given.attachments && files.check(given.attachments, user));
  if (seen instanceof TurnlogError) return seen;
  const left = await phase.hook(
    "answer",
    { answer: clone({ ...given, attachments: seen }), toolCall: { ...toolCall }, kind, by: clone(user) },
    (returned, fields) => {
      fields.answer = returned;
    },
  );
  const { id: _id, ...answered } = agent.hooks.has("answer")
    ? AnswerInput.parse(toJson(left.answer))
    : { id: "", ...left.answer };
  if ((kind === "approval") !== (answered.approved !== undefined)) {
    const expected = kind === "approval" ? "an approval: send `approved`" : "a result: send `result` or `error`";
    return new TurnlogError("invalid_request", `This call waits for ${expected}.`);
  }
  if (schema && answered.error === undefined) {
    const checked = await compileSchema(schema, "A question").check(answered.result);
    if (!checked.ok) return new TurnlogError("invalid_request", `result: ${checked.problem}`);
  }
  const { attachments } = answered;
  if (attachments)
    return refusalOr(async () => ({
      ...answered,
      attachments: await files.move(files.check(attachments, user), user, {
        before: seen,
        arrival: phase.scope.life,
      }),
    }));
  if (!answered.params) return answered;
  if (!tool.editable) return new TurnlogError("invalid_request", `params: the tool "${tool.name}" is not editable.`);
  const edited = await parseParams(phase, tool, JSON.stringify(answered.params));
  if (!edited.params) return new TurnlogError("invalid_request", `params: ${edited.problem}`);
  return (await mayAnswer(edited.params)) ? answered : forbidden();
}
